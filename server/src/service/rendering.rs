//! Renders steps away from the writer. A template may take a good part of a second, and no write waits for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use dialhome_shared::api::RunKind;
use dialhome_shared::id::JobId;
use dialhome_shared::plan::{PlannedStep, Rendered, Scope, Vars};
use dialhome_shared::step::{Action, Status, Step};
use dialhome_shared::wire;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Connection, Error, Result, Service, results};
use crate::domain::dispatch::{self, STEPS_PER_ROUND};
use crate::domain::job::Job;
use crate::domain::node::Node;
use crate::domain::run::Run;
use crate::lock;
use crate::store::{Db, nodes, runs};

/// A job's turn ends with the step that takes it past either of these.
pub(super) const TURN_TIME: Duration = Duration::from_millis(100);
const TURN_BYTES: usize = 4 << 20;
/// Of rendered steps that wait for the writer.
const WAITING_KIB: usize = 128 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Shares the cores among runs, and bounds the memory of what has been rendered.
pub(super) struct Turns {
    cores: usize,
    at_work: Arc<Semaphore>,
    /// A run's jobs queue here first, so that a run on many nodes cannot fill the queue for the cores.
    by_run: Mutex<HashMap<String, Weak<Semaphore>>>,
    room: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            cores,
            at_work: Arc::new(Semaphore::new(cores)),
            by_run: Mutex::default(),
            room: Arc::new(Semaphore::new(WAITING_KIB)),
        }
    }
}

impl Turns {
    /// `group` is a run, or the operator whose plan is checked.
    pub async fn take(&self, group: &str) -> Result<[OwnedSemaphorePermit; 2]> {
        let own = {
            let mut by_run = lock(&self.by_run);
            by_run.retain(|_, queue| queue.strong_count() > 0);
            by_run.get(group).and_then(Weak::upgrade).unwrap_or_else(|| {
                let queue = Arc::new(Semaphore::new(self.cores));
                by_run.insert(group.to_owned(), Arc::downgrade(&queue));
                queue
            })
        };
        Ok([acquire(&own, 1).await?, acquire(&self.at_work, 1).await?])
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, count: usize) -> Result<OwnedSemaphorePermit> {
    let acquired = Arc::clone(semaphore).acquire_many_owned(count as u32).await;
    acquired.map_err(|error| Error::Unavailable(error.to_string()))
}

/// Steps that have been rendered and are yet to be stored.
pub(super) struct Draft {
    pub first: u32,
    pub steps: Vec<Rendered>,
    _room: OwnedSemaphorePermit,
}

/// Of one connection, by job. `None` while it is being rendered.
#[derive(Clone, Default)]
pub(super) struct Drafts(Arc<Mutex<BTreeMap<JobId, Option<Draft>>>>);

impl Drafts {
    /// The steps that come next in a job, if they are ready.
    pub fn take(&self, job: &Job) -> Option<Draft> {
        let mut drafts = lock(&self.0);
        let draft = drafts.get_mut(&job.id)?.take()?;
        drafts.remove(&job.id);
        Some(draft).filter(|draft| draft.first == job.rendered)
    }

    pub fn keep_only(&self, jobs: &[Job]) {
        lock(&self.0).retain(|id, _| jobs.iter().any(|job| job.id == *id));
    }
}

/// Renders the steps of one job, one after another.
pub(super) struct JobRenderer {
    run: Run,
    node: Node,
    pub scope: Scope,
}

impl JobRenderer {
    pub async fn new(db: &mut Db, job: &Job, node: Node) -> Result<Self> {
        let scope = Scope { vars: Vars::new(runs::vars(db, &job.run).await?).into(), ..Scope::default() };
        Ok(Self { run: results::require(db, &job.run).await?.0, node, scope })
    }

    /// `None` if the step waits for a result. No connection to the database is held while it renders.
    pub async fn render(&mut self, service: &Service, job: &Job, number: u32) -> Result<Option<Rendered>> {
        let mut db = service.store.read().await?;
        let planned = runs::planned_step(&mut db, &job.run, job.first_place + number).await?;
        if !dispatch::can_render(job, number, &planned.reads) {
            return Ok(None);
        }
        if let Some(refusal) = out_of_scope(&self.run, &self.node) {
            return Ok(Some(refusal));
        }
        service.fill_scope(&mut db, &mut self.scope, &planned.reads, &self.run, job, &self.node).await?;
        self.scope.owed = match planned.watches_steps() {
            true => crate::store::restarts::owed(&mut db, job, job.first_place + number).await?,
            false => Vec::new(),
        };
        drop(db);
        let render = || render(service, &planned, &self.scope, &self.run, &self.node);
        Ok(Some(tokio::task::block_in_place(render)))
    }
}

pub(super) fn render(
    service: &Service,
    planned: &PlannedStep,
    scope: &Scope,
    run: &Run,
    node: &Node,
) -> Rendered {
    match run.kind {
        RunKind::DryRun => planned.preview(scope, node.online, &service.settings.limits),
        _ => planned.render(scope, &service.settings.limits),
    }
}

/// What stands in for every step of a node that the run may no longer reach.
pub(super) fn out_of_scope(run: &Run, node: &Node) -> Option<Rendered> {
    let message = "the node has left the scope of the key that issued this run".to_owned();
    (!node.is_in(run.terms.scope.as_ref()))
        .then(|| Step::new(Action::Decided { status: Status::Failed, message }).into())
}

impl Service {
    /// Has a job's next steps rendered, and then wakes its session to store them.
    pub(super) fn start_rendering(self: &Arc<Self>, session: &Arc<Connection>, drafts: &Drafts, job: Job) {
        if lock(&drafts.0).contains_key(&job.id) {
            return;
        }
        lock(&drafts.0).insert(job.id, None);
        let (service, session, drafts) = (Arc::clone(self), Arc::clone(session), drafts.clone());
        tokio::spawn(async move {
            let mut ended = session.ended.subscribe();
            let drafted = tokio::select! {
                drafted = service.draft(&job) => drafted,
                _ = ended.wait_for(|ended| *ended) => return,
            };
            match drafted {
                Ok(draft) => _ = lock(&drafts.0).entry(job.id).and_modify(|slot| *slot = Some(draft)),
                Err(error) => {
                    tracing::error!(run = job.run, "cannot render a step, and will keep trying: {error}");
                    tokio::time::sleep(RETRY_PAUSE).await;
                    lock(&drafts.0).remove(&job.id);
                }
            }
            session.wake.notify_one();
        });
    }

    async fn draft(&self, job: &Job) -> Result<Draft> {
        let _turn = self.turns.take(&job.run).await?;
        let mut db = self.store.read().await?;
        let node = nodes::find(&mut db, &job.node).await?;
        let node = node.ok_or_else(|| Error::NotFound("the node has been removed".to_owned()))?;
        let mut renderer = JobRenderer::new(&mut db, job, node).await?;
        drop(db);

        let began = Instant::now();
        let mut steps = Vec::new();
        let mut bytes = 0;
        for number in job.rendered..job.total.min(job.rendered + STEPS_PER_ROUND) {
            let Some(rendered) = renderer.render(self, job, number).await? else { break };
            bytes += wire::to_json(&(&rendered.step, &rendered.secret_parts)).len();
            steps.push(rendered);
            if bytes > TURN_BYTES || began.elapsed() > TURN_TIME {
                break;
            }
        }
        let room = acquire(&self.turns.room, (bytes >> 10).min(WAITING_KIB)).await?;
        Ok(Draft { first: job.rendered, steps, _room: room })
    }
}
