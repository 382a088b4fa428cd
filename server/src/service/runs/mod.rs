//! Issuing and cancelling runs.

mod issue;
mod only;
mod plans;
mod products;
mod progress;
mod results;
mod retire;
mod retry;
mod targets;
mod waiting;

use std::sync::Arc;

use dialhome_shared::api::{self, DEFAULT_START_WITHIN, NewRun, RunKind};
use dialhome_shared::id::Sha256;
use dialhome_shared::limits::Limits;
use dialhome_shared::units::Span;
use dialhome_shared::wire;

use super::audit::AuditEvent;
use super::caller::Caller;
use super::database::{Database, Transaction};
use super::error::{Error, Result};
use super::random::new_id;
use super::rendering::Renderer;
use super::{lookup, rollout};
use crate::domain::rollout::CANCELLED_AT_ONCE;
use crate::domain::run::{Run, RunOptions, Stage};
use crate::store::runs::Request;
use crate::store::{Db, jobs, runs};

pub use progress::NodeFilter;

pub struct Runs {
    database: Arc<Database>,
    renderer: Arc<Renderer>,
    limits: Limits,
    downloads: products::AuditedDownloads,
    waiting: waiting::WaitingNodes,
}

impl Runs {
    pub(super) fn new(database: Arc<Database>, renderer: Arc<Renderer>, limits: Limits) -> Self {
        Self {
            database,
            renderer,
            limits,
            downloads: Default::default(),
            waiting: Default::default(),
        }
    }

    pub async fn create_run(
        &self,
        caller: &Caller,
        new: NewRun,
        key: Option<String>,
    ) -> Result<api::Run> {
        let request = request(caller, key, &new);
        let prepared = self.prepare(caller, new, false).await?;
        let mut db = self.database.write().await?;
        // A repeated request gets its run even if the fleet has changed since.
        if let Some(run) = already_made(&mut db, &request).await? {
            return db.commit().await.map(|()| run);
        }
        let warnings = prepared.warnings()?;
        let id = self.store(&mut db, caller, prepared, &request).await?;
        Ok(api::Run {
            warnings,
            ..start(db, &id).await?
        })
    }

    pub async fn cancel_run(&self, caller: &Caller, id: &str) -> Result<api::Run> {
        let mut db = self.database.write().await?;
        let mut change = db.change_run(id).await?;
        if change.run.status.is_final() {
            return Err(Error::Conflict(format!(
                "{id} has already ended as {}",
                change.run.status
            )));
        }
        AuditEvent::new("run.cancel", &change.run.name)
            .in_run(id)
            .record(&mut db, caller)
            .await?;
        change.cancel(jobs::open_from(&mut db, id, 0, CANCELLED_AT_ONCE).await?);
        let mut run = db.apply(change).await?;
        db.commit().await?;
        // The answer says that no more will start. After a crash, the run is due and moves on by itself.
        while run.uncancelled_from.is_some() {
            let mut db = self.database.write().await?;
            run = rollout::advance(&mut db, id).await?;
            db.commit().await?;
        }
        tracing::info!(run = run.id, "run cancelled");
        Ok(run.view())
    }
}

/// Makes a new run's first moves, and commits.
pub(super) async fn start(mut db: Transaction<'_>, id: &str) -> Result<api::Run> {
    let run = rollout::advance(&mut db, id).await?;
    db.commit().await?;
    tracing::info!(run = run.id, nodes = run.nodes, "run stored");
    Ok(run.view())
}

fn new_run(
    name: String,
    kind: RunKind,
    stages: Vec<Stage>,
    start_within: Option<Span>,
) -> Result<Run> {
    let options = RunOptions {
        start_within: start_deadline(start_within)?,
        ..RunOptions::default()
    };
    Ok(Run::new(
        new_id(dialhome_shared::name::RUN_ID_PREFIX)?,
        name,
        kind,
        stages,
        options,
    ))
}

fn start_deadline(given: Option<Span>) -> Result<Span> {
    if given == Some(Span(0)) {
        return Err(Error::BadRequest(
            "the start deadline must be above zero; to leave out offline nodes, use --online"
                .to_owned(),
        ));
    }
    Ok(given.unwrap_or(DEFAULT_START_WITHIN))
}

/// An idempotency key is one operator's own.
pub(super) fn request(
    caller: &Caller,
    key: Option<String>,
    body: &impl serde::Serialize,
) -> Request {
    let key = key.map(|key| format!("{} {key}", caller.operator.key_hash));
    Request {
        key,
        hash: Sha256::of(wire::to_json(body).as_bytes()),
        operator: Some(caller.operator.name.clone()),
    }
}

async fn already_made(db: &mut Db, request: &Request) -> Result<Option<api::Run>> {
    let Some(key) = &request.key else {
        return Ok(None);
    };
    match runs::with_key(db, key).await? {
        Some((id, hash)) if hash != request.hash => Err(Error::Conflict(format!(
            "this idempotency key already created {id} for a different request; use a new key"
        ))),
        Some((id, _)) => Ok(Some(lookup::run(db, &id).await?.view())),
        None => Ok(None),
    }
}
