//! Takes an offline node's part in a dry run: its steps are shown, and compared with nothing.

use std::sync::Arc;
use std::time::Instant;

use dialhome_shared::step::{Action, Outcome, Status, Stream, Verdict};
use dialhome_shared::wire::{Chunk, Report};

use super::database::Database;
use super::error::Result;
use super::rendering::{Renderer, TURN_TIME};
use crate::clock::now;
use crate::domain::job::Job;
use crate::domain::job_update::JobUpdate;
use crate::domain::round;
use crate::store::{jobs, nodes};

/// A transaction takes jobs until it has this many rows. A job is always stored whole.
const MAX_ROWS: usize = 3000;

pub struct OfflineDryRuns {
    pub database: Arc<Database>,
    pub renderer: Arc<Renderer>,
}

impl OfflineDryRuns {
    /// Says whether there may be more.
    pub async fn show_some(&self) -> Result<bool> {
        let found = jobs::offline_in_dry_runs(&mut self.database.read().await?).await?;
        // Held throughout, so that the jobs of a run share one reading of its stages.
        let _queues: Vec<_> = found
            .iter()
            .map(|job| self.renderer.queue(&job.run))
            .collect();
        let began = Instant::now();
        let mut shown = Vec::new();
        let mut rows = 0;
        for job in found {
            if let Some(update) = self.show(job.clone(), began).await? {
                rows += update.cost();
                shown.push((job, update));
            }
            if rows > MAX_ROWS || began.elapsed() > TURN_TIME || self.database.signals.is_stopping()
            {
                break;
            }
        }
        if shown.is_empty() {
            return Ok(false);
        }

        let mut db = self.database.write().await?;
        // Its node may have come back meanwhile, and been sent it.
        let stored = jobs::with_ids(&mut db, shown.iter().map(|(job, _)| job.id)).await?;
        shown.retain(|(before, _)| stored.contains(before));
        let has_stored = !shown.is_empty();
        db.update_jobs(shown.into_iter().map(|(_, update)| update).collect())
            .await?;
        db.commit().await.map(|()| has_stored)
    }

    async fn show(&self, job: Job, asked_at: Instant) -> Result<Option<JobUpdate>> {
        let Some(node) = nodes::find(&mut self.database.read().await?, &job.node).await? else {
            return Ok(None);
        };
        let queue = self.renderer.queue(&job.run);
        let mut renderer = self.renderer.for_job(&job, &queue, false, asked_at).await?;
        let refusal = round::out_of_scope(renderer.run.run.options.scope.as_ref(), &node);
        renderer.node = Some(node);

        let mut update = JobUpdate::of(job, now(), |job| job.expire(now()));
        while update.job.ended.is_none() {
            update.job.offered = true;
            let step = update.job.stored.step;
            let _slot = queue.take_slot().await?;
            let Some(rendered) = renderer.render(&update.job, step).await? else {
                return Ok(None);
            };
            let (shown, verdict) = match &refusal.as_ref().unwrap_or(&rendered).step.action {
                Action::Decided { status, message } => ("", Verdict::new(*status, message)),
                Action::Preview { shown, .. } => (
                    shown.as_str(),
                    Verdict::new(Status::Skipped, "not compared, as the node is offline"),
                ),
                _ => ("", Verdict::new(Status::Skipped, "")),
            };
            renderer
                .inputs
                .steps
                .insert(update.job.next_place(), verdict.clone());
            let end = shown.len() as u64;
            let chunk = Chunk {
                job: update.job.id,
                step,
                stream: Stream::Stdout,
                follows: 0,
                offset: 0,
                data: shown.into(),
            };
            let halts = !verdict.status.is_good();
            let outcome = Outcome {
                halts,
                output_end: end,
                ..Outcome::halt(verdict.status, verdict.message)
            };
            let time = now();
            update.apply(time, |job| job.output(chunk, time));
            update.apply(time, |job| {
                job.report(Report::Finished {
                    step,
                    after: end,
                    outcome,
                })
            });
        }
        Ok(Some(update))
    }
}
