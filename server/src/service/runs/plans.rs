//! Turns each kind of request into a checked plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use dialhome_shared::api::{NewCommand, NewPlan, NewUpgrade, SecretInfo};
use dialhome_shared::id::Blob;
use dialhome_shared::limits::Limits;
use dialhome_shared::listing::{self, Listing};
use dialhome_shared::plan::{self, Download, Files, Given, Plan, PlannedStep, Source, Stage};
use dialhome_shared::step::actions::run::Run;
use dialhome_shared::step::{Action, DEFAULT_TIMEOUT, Policy, Process, Step};
use dialhome_shared::text;
use dialhome_shared::units::{Share, Size, Span};

use super::Runs;
use crate::domain::elf;
use crate::service::caller::Caller;
use crate::service::database::Database;
use crate::service::error::{Error, Result};
use crate::service::files;
use crate::service::secrets::missing;
use crate::store::{Db, blobs, secrets};

const DEFAULT_TRIAL: Span = Span::seconds(120);
/// Beyond the trial, for copying the new agent and for rolling back.
const UPGRADE_SLACK: Span = Span::seconds(600);
const MAX_AGENT: Size = Size(256 << 20);
const ELF_HEAD_BYTES: u64 = 64 << 10;

impl Runs {
    /// The same check as `dialhome check`, off the async threads since a large plan takes a while.
    pub(super) async fn check_plan(
        &self,
        caller: &Caller,
        new: NewPlan,
        is_scheduled: bool,
    ) -> Result<Plan> {
        let queue = self.renderer.queue(&caller.operator.name);
        let slot = queue.take_slot().await?;
        let database = Arc::clone(&self.database);
        let limits = self.limits.clone();
        let caller = caller.clone();
        let check = move || {
            let _slot = slot;
            let source = Source {
                file: &new.file,
                bytes: new.text.as_bytes(),
            };
            let files = new
                .var_files
                .iter()
                .map(|given| Source {
                    file: &given.file,
                    bytes: given.text.as_bytes(),
                })
                .collect();
            let given = Given {
                vars: new.vars.clone(),
                files,
            };
            let checked = plan::check(
                source,
                Some(&given),
                &mut Uploaded {
                    database: &database,
                    limits: &limits,
                    caller: &caller,
                    new: &new,
                },
                &limits,
            );
            let mut plan = checked.map_err(Error::BadPlan)?;
            if (new.standing || is_scheduled) && plan.name.is_none() {
                let what = if is_scheduled {
                    "a schedule"
                } else {
                    "a standing plan"
                };
                return Err(Error::BadRequest(format!(
                    "{what} is identified by its name; add `name:` at the top of the plan"
                )));
            }
            let changes_plan = new.standing || new.repick || !new.picks.is_empty();
            if (new.drift || new.only.is_some()) && changes_plan {
                let what = if new.drift {
                    "a drift check"
                } else {
                    "a run with `only`"
                };
                return Err(Error::BadRequest(format!(
                    "{what} takes neither `standing` nor `repick` nor `picks`"
                )));
            }
            for stage in plan.stages.iter_mut().filter(|_| new.drift) {
                stage.protocol = stage.protocol.max(plan::DRIFT_PROTOCOL);
            }
            Ok(Plan {
                name: plan.name.or(new.file.rsplit('/').next().map(str::to_owned)),
                ..plan
            })
        };
        tokio::task::spawn_blocking(check)
            .await
            .map_err(|error| Error::Unavailable(format!("the check failed: {error}")))?
    }

    pub(super) async fn check_upgrade(&self, new: NewUpgrade) -> Result<Plan> {
        let within = new.within.unwrap_or(DEFAULT_TRIAL);
        if within == Span(0) || new.batch.is_some_and(Share::is_zero) {
            return Err(Error::BadRequest(
                "`within` and `batch` must be above zero".to_owned(),
            ));
        }
        let mut db = self.database.read().await?;
        let hashes = if new.agents.is_empty() {
            blobs::latest_agents(&mut db)
                .await?
                .iter()
                .map(|agent| agent.sha256)
                .collect()
        } else {
            new.agents
        };
        if hashes.is_empty() {
            return Err(Error::BadRequest(
                "the server has no agent binary; give one with --agent FILE".to_owned(),
            ));
        }
        let policy = Policy {
            timeout: Span(within.0 + UPGRADE_SLACK.0),
            retry_on_interrupt: true,
            ..Policy::default()
        };
        let mut steps = BTreeMap::new();
        for sha256 in hashes {
            let agent = files::stored_blob(&mut db, sha256).await?;
            let head = blobs::read(&mut db, sha256, 0, ELF_HEAD_BYTES).await?;
            let described = elf::describe(&head, sha256).filter(|_| agent.size <= MAX_AGENT.0);
            let not_one = || {
                Error::BadRequest(format!(
                    "an agent is a 64-bit Linux program of at most {MAX_AGENT}; give dialhome-agent itself, not a package"
                ))
            };
            let arch = described.ok_or_else(not_one)?.arch;
            if steps
                .insert(
                    arch.clone(),
                    Step {
                        policy,
                        ..Step::new(Action::Upgrade { agent, within })
                    },
                )
                .is_some()
            {
                return Err(Error::BadRequest(format!(
                    "two of the agents are for {arch}; give one for each architecture"
                )));
            }
        }
        let stage = Stage {
            batch: new.batch.or(Some(Share::Percent(10))),
            max_failures: new.max_failures.unwrap_or(Share::Count(0)),
            ..Stage::new(new.target, 0..1)
        };
        let name = "upgrade".to_owned();
        Ok(Plan {
            steps: vec![PlannedStep::by_arch(name.clone(), steps)],
            name: Some(name),
            stages: vec![stage],
            ..Plan::default()
        })
    }

    pub(super) fn check_command(&self, new: NewCommand) -> Result<Plan> {
        let process = Process {
            env: new.env,
            user: new.user,
            cwd: new.cwd,
            ..Process::default()
        };
        plan::check_process(&new.run, &process, &self.limits).map_err(Error::BadRequest)?;
        if new.pass_through && new.target.literal().is_none() {
            return Err(Error::BadRequest(
                "`pass_through` needs one node's name or ID as the target".to_owned(),
            ));
        }
        if [new.timeout, new.idle_timeout].contains(&Some(Span(0))) {
            return Err(Error::BadRequest("a timeout must be above zero".to_owned()));
        }
        let name = text::shorten(&new.run.to_string().replace('\n', " "), 80);
        let policy = Policy {
            timeout: new.timeout.unwrap_or(DEFAULT_TIMEOUT),
            idle_timeout: new.idle_timeout,
            ..Policy::default()
        };
        let step = PlannedStep::literal(
            name.clone(),
            Step {
                process,
                policy,
                ..Step::new(Action::Run(Run { command: new.run }))
            },
        );
        Ok(Plan {
            name: Some(name),
            stages: vec![Stage::new(new.target, 0..1)],
            steps: vec![step],
            ..Plan::default()
        })
    }
}

/// A plan's files, as uploaded before it. Used from a blocking thread.
struct Uploaded<'a> {
    database: &'a Database,
    limits: &'a Limits,
    caller: &'a Caller,
    new: &'a NewPlan,
}

impl Uploaded<'_> {
    fn query<T>(
        &self,
        query: impl AsyncFnOnce(&mut Db) -> crate::store::Result<T>,
    ) -> std::result::Result<T, String> {
        let answer = tokio::runtime::Handle::current()
            .block_on(async { query(&mut self.database.store.read().await?).await });
        answer.map_err(|error| Error::from(error).to_string())
    }
}

impl Files for Uploaded<'_> {
    fn blob(&mut self, path: &str) -> std::result::Result<Blob, String> {
        let hash = *self
            .new
            .files
            .get(path)
            .ok_or("no such file among the request's `files`")?;
        self.query(async |db| blobs::find(db, hash).await)?
            .ok_or_else(|| format!("not uploaded; PUT it to /v1/blobs/{hash} first"))
    }

    fn bytes(&mut self, path: &str) -> std::result::Result<Vec<u8>, String> {
        let blob = self.blob(path)?;
        let limit = self.limits.plan_text;
        if blob.size > limit.0 {
            return Err(format!("it is over the limit of {limit} for a template"));
        }
        self.query(async |db| blobs::read(db, blob.sha256, 0, blob.size).await)
    }

    fn download(&mut self, download: &Download) -> std::result::Result<Option<Blob>, String> {
        self.blob(&download.url).map(Some)
    }

    fn folder(&mut self, path: &str) -> Option<std::result::Result<Listing, String>> {
        let listing = self.new.folders.get(path)?;
        let lacking = self.query(async |db| {
            for file in listing.blobs().take(listing::MAX_ENTRIES) {
                if blobs::find(db, file.sha256).await? != Some(file) {
                    return Ok(Some(file.sha256));
                }
            }
            Ok(None)
        });
        Some(lacking.and_then(|hash| {
            hash.map_or(Ok(listing.clone()), |hash| {
                Err(format!(
                    "a file is not uploaded; PUT it to /v1/blobs/{hash} first"
                ))
            })
        }))
    }

    fn secret(&mut self, name: &str) -> std::result::Result<(), String> {
        let is_within = |secret: &SecretInfo| self.caller.operator.covers(secret.scope.as_ref());
        if let Some((secret, _)) = self.query(async |db| secrets::get(db, name).await)? {
            return self
                .caller
                .confine(is_within(&secret), format!("the secret `{name}`"))
                .map_err(|error| error.to_string());
        }
        let mut known = self.query(async |db| secrets::page(db, "", 1000).await)?;
        known.retain(is_within);
        Err(missing(name, &known))
    }
}
