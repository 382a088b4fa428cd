//! The restarts and reloads that nodes owe.

use std::collections::{BTreeMap, BTreeSet};

use dialhome_shared::plan::restarts::{Owed, Restart, Restarts, Verb};
use dialhome_shared::step::{Outcome, Status};

use super::row::{Row, json};
use super::{Db, Result, rows, sql};
use crate::domain::job::Job;

/// What falls to the `service` step at `place`. Another step of the same run will do its own.
pub async fn owed(db: &mut Db, job: &Job, place: u32) -> Result<Vec<Owed>> {
    let text = "SELECT * FROM owed_restarts WHERE node_id = $1 AND (run_id <> $2 OR place = $3)";
    let owed = |row: &Row| {
        let restart = Restart {
            service: row.field("service")?,
            verb: row.json("verb")?,
            place: row.field("place")?,
        };
        Ok(Owed {
            restart,
            earlier_run: Some(row.field("run_id")?).filter(|run| *run != job.run),
        })
    };
    sql!(text, job.node, job.run, place)
        .fetch_all(db)
        .await?
        .iter()
        .map(owed)
        .collect()
}

/// What the ends of steps do to the restarts that their nodes owe, in the order of those ends.
#[derive(Default)]
pub(super) struct Changes {
    /// By node, service and verb.
    settled: BTreeSet<(String, String, String)>,
    /// By those and the place; each with its run.
    owed: BTreeMap<(String, String, String, u32), String>,
}

impl Changes {
    pub fn note_end(&mut self, job: &Job, restarts: &Restarts, outcome: &Outcome) {
        if let Some((names, verb)) = restarts
            .settles
            .as_ref()
            .filter(|_| outcome.verdict.status == Status::Succeeded)
        {
            for name in names {
                for verb in [json(verb), json(&Verb::Reload)] {
                    let key = |place| (job.node.clone(), name.clone(), verb.clone(), place);
                    self.owed
                        .extract_if(key(0)..=key(u32::MAX), |_, _| true)
                        .for_each(drop);
                    self.settled.insert((job.node.clone(), name.clone(), verb));
                }
            }
        }
        if restarts.are_owed_after(outcome) {
            self.owe(job, restarts);
        }
    }

    pub fn owe(&mut self, job: &Job, restarts: &Restarts) {
        for Restart {
            service,
            verb,
            place,
        } in &restarts.owes
        {
            self.owed.insert(
                (job.node.clone(), service.clone(), json(verb), *place),
                job.run.clone(),
            );
        }
    }

    pub async fn store(self, db: &mut Db) -> Result<()> {
        let text = "DELETE FROM owed_restarts {ROWS} WHERE node_id = @node AND service = @service AND verb = @verb";
        rows!(self.settled, |(node, service, verb)| { node: node, service: service, verb: verb })
            .execute(db, text)
            .await?;
        let owed = rows!(self.owed, |((node, service, verb, place), run)| { node_id: node, service: service, verb: verb, place: place, run_id: run });
        let on_conflict = owed.replacing("node_id, service, verb, place");
        owed.insert(db, "owed_restarts", &on_conflict).await
    }
}

pub(super) async fn delete(db: &mut Db, node: &str) -> Result<()> {
    sql!("DELETE FROM owed_restarts WHERE node_id = $1", node)
        .execute(db)
        .await
        .map(drop)
}
