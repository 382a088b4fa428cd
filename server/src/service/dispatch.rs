//! Stores a node's due steps as it is to get them, and puts them into messages.

use dialhome_shared::api::RunKind;
use dialhome_shared::id::Blob;
use dialhome_shared::plan::{Peer, Rendered, Scope};
use dialhome_shared::step::{Action, Content, Status, Step};
use dialhome_shared::units::Size;
use dialhome_shared::wire::{self, ToAgent};

use super::rendering::{self, Drafts};
use super::{Result, Service, blobs, now, results};
use crate::domain::dispatch::{self, STEPS_PER_ROUND, Sent, Setting};
use crate::domain::job::Job;
use crate::domain::node::Node;
use crate::store::steps::{self, Prepared};
use crate::store::{Db, jobs, runs};

/// Larger content travels as a file, under flow control.
const MAX_INLINE_BYTES: usize = 16 << 10;
/// Steps are added to a message up to this size; one large step may pass it.
const MESSAGE_BYTES: usize = 32 << 10;
/// Of a message, what is not its steps.
const ENVELOPE_BYTES: u64 = 2 << 10;

/// What is left to do after a round.
#[derive(Default)]
pub(super) struct Left {
    /// There is more to send at once.
    pub unfinished: bool,
    /// Their next steps have templates, which are never rendered in a transaction.
    pub to_render: Vec<Job>,
}

impl Service {
    pub(super) async fn dispatch(
        &self,
        db: &mut Db,
        node: &Node,
        told: &mut Sent,
        drafts: &Drafts,
        answers: &mut Vec<ToAgent>,
    ) -> Result<Left> {
        let setting = Setting {
            node_name: &node.name,
            reader_patience: self.settings.limits.reader_patience,
            server_started: self.started_at,
            now: now(),
        };
        let mut left = Left::default();
        let due = dispatch::due(jobs::queue_front(db, &node.id).await?);
        drafts.keep_only(&due);
        for mut job in due {
            let before = job.clone();
            let changes = job.offer(now());
            if job.ended.is_none() {
                self.store_due_steps(db, node, &mut job, drafts, &mut left).await?;
                // Until it has a step to send, it can still be cancelled or expire on the server alone.
                if !before.offered && job.rendered == 0 {
                    continue;
                }
                let steps = self.unsent(db, &job, told).await?;
                answers.extend(told.tell(&job, steps, &setting));
            }
            left.unfinished |= job.ended.is_some() || !told.unsent(&job).is_empty();
            if job != before {
                jobs::save(db, &job, changes, now()).await?;
            }
        }
        Ok(left)
    }

    /// Takes what has been rendered for the job, and the steps after that which have no templates.
    async fn store_due_steps(
        &self,
        db: &mut Db,
        node: &Node,
        job: &mut Job,
        drafts: &Drafts,
        left: &mut Left,
    ) -> Result<()> {
        let mut draft = drafts.take(job);
        let mut ready = draft.as_mut().map(|draft| std::mem::take(&mut draft.steps)).unwrap_or_default();
        let mut plain = Vec::new();
        let mut has_templates = false;
        let next = job.rendered + ready.len() as u32;
        for number in next..job.total {
            if number - next >= STEPS_PER_ROUND {
                left.unfinished = true;
                break;
            }
            let planned = runs::planned_step(db, &job.run, job.first_place + number).await?;
            let can_render = dispatch::can_render(job, number, &planned.reads);
            if !can_render || planned.has_templates() {
                has_templates = can_render;
                break;
            }
            plain.push(planned);
        }

        if !ready.is_empty() || !plain.is_empty() {
            let run = results::require(db, &job.run).await?.0;
            let scope =
                Scope { node: Peer { facts: node.facts.clone(), ..Peer::default() }, ..Scope::default() };
            ready.extend(plain.iter().map(|planned| rendering::render(self, planned, &scope, &run, node)));
            // Its labels may have changed while it was rendered.
            for rendered in &mut ready {
                if let Some(refusal) = rendering::out_of_scope(&run, node) {
                    *rendered = refusal;
                }
            }
            let parts: Vec<String> =
                ready.iter().flat_map(|rendered| rendered.secret_parts.clone()).collect();
            let masks =
                if run.kind == RunKind::Command { Vec::new() } else { self.masks(db, job, parts).await? };
            for mut rendered in ready {
                rendered.step.masks.clone_from(&masks);
                steps::set_rendered(db, job, job.rendered, &self.prepare(job, rendered)?).await?;
                job.rendered += 1;
            }
        }
        left.to_render.extend(has_templates.then(|| job.clone()));
        Ok(())
    }

    /// Makes a step small enough for one message, and seals it.
    fn prepare(&self, job: &Job, rendered: Rendered) -> Result<Prepared> {
        let Rendered { mut step, product, restarts, .. } = rendered;
        let (mut sealed_content, mut action) = (None, &mut step.action);
        if let Action::Preview { action: Some(real), .. } = action {
            action = real;
        }
        if let Action::File { content, .. } | Action::Script { content } = action
            && let Content::Text(text) = content
            && text.len() > MAX_INLINE_BYTES
        {
            let blob = Blob::of(text.as_bytes());
            sealed_content = Some(self.sealed(&blobs::purpose(blob.sha256), text.as_bytes())?);
            *content = Content::Blob(blob);
        }
        let (size, limit) = (Size(wire::to_json(&step).len() as u64), self.settings.limits.wire_message);
        if size.0 + ENVELOPE_BYTES > limit.0 {
            let advice = match wire::to_json(&step.masks).len() as u64 > size.0 / 2 {
                true => "most of it is masks, one for each line of the run's secrets",
                false => "move large values into a file",
            };
            let message = format!("the rendered step is {size}, and one message may be {limit}; {advice}");
            step = Step {
                policy: step.policy,
                ..Step::new(Action::Decided { status: Status::Failed, message })
            };
        }
        Ok(Prepared {
            sealed: self.sealed(&purpose(job, job.rendered), wire::to_json(&step).as_bytes())?,
            blob: step.action.blob().map(|blob| blob.sha256),
            content: sealed_content,
            product: product.zip(step.product_limit()),
            restarts,
        })
    }

    /// A rendered step, and the size of its JSON.
    async fn rendered(&self, db: &mut Db, job: &Job, number: u32) -> Result<(Step, usize)> {
        let json = self.unsealed(&purpose(job, number), &steps::rendered(db, job, number).await?)?;
        Ok((serde_json::from_slice(&json)?, json.len()))
    }

    async fn unsent(&self, db: &mut Db, job: &Job, told: &Sent) -> Result<Vec<Step>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for number in told.unsent(job) {
            let (step, size) = self.rendered(db, job, number).await?;
            bytes += size;
            if bytes > MESSAGE_BYTES && !batch.is_empty() {
                break;
            }
            batch.push(step);
        }
        Ok(batch)
    }
}

fn purpose(job: &Job, number: u32) -> String {
    format!("step {} {number}", job.id)
}
