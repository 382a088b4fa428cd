//! Whom a run waits for, as its feed says with every answer.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dialhome_shared::api::RunKind;
use dialhome_shared::api::Waiting;

use crate::domain::run::Run;
use crate::lock;
use crate::service::error::Result;
use crate::service::stuck_jobs;
use crate::store::Db;

const MAX_WAITING: usize = 50;
/// Finding them reads every open job, so what is found for a large run stands for a time in proportion.
const LARGE_RUN: u32 = 1000;
const KEPT_FOR_A_NODE: Duration = Duration::from_micros(100);

/// By run, with the time until which each stands.
#[derive(Default)]
pub struct WaitingNodes(Mutex<HashMap<String, (Instant, Vec<Waiting>)>>);

impl WaitingNodes {
    pub async fn of(&self, db: &mut Db, run: &Run) -> Result<Vec<Waiting>> {
        if run.status.is_final() {
            return Ok(Vec::new());
        }
        let now = Instant::now();
        lock(&self.0).retain(|_, (until, _)| now < *until);
        if let Some((_, waiting)) = lock(&self.0).get(&run.id) {
            return Ok(waiting.clone());
        }
        let stuck = stuck_jobs::find(db, &run.id, MAX_WAITING)
            .await?
            .into_iter();
        let waiting: Vec<Waiting> = stuck
            // A dry run is about to pass over a node that is away.
            .filter(|stuck| run.kind != RunKind::DryRun || stuck.node.online || stuck.is_offered)
            .map(|stuck| Waiting {
                node: stuck.node_name,
                reason: stuck.reason,
            })
            .collect();
        if run.nodes >= LARGE_RUN {
            lock(&self.0).insert(
                run.id.clone(),
                (now + KEPT_FOR_A_NODE * run.nodes, waiting.clone()),
            );
        }
        Ok(waiting)
    }
}
