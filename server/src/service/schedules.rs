//! Schedules. A firing stores its run and the next time in one transaction, so it happens once however many
//! servers find it due.

use std::collections::BTreeSet;
use std::sync::Arc;

use dialhome_shared::api::{self, NewRun, NewSchedule, Page, ScheduleKind};
use dialhome_shared::text;
use dialhome_shared::units::Span;

use super::audit::{Actor, AuditEvent};
use super::caller::Caller;
use super::database::{Database, Transaction};
use super::error::{Error, Result};
use super::paging::Paging;
use super::random::new_id;
use super::runs::{self, Runs};
use super::webhook_events;
use crate::clock::{ahead, now, shown};
use crate::domain::run::Run;
use crate::domain::schedule::{Firing, Schedule, Timing};
use crate::store::{self, Db, operators, schedules};

const MAX_SCHEDULES: usize = 1000;
/// For a node that goes away as a run begins, and for a stage's `count`. Meanwhile the schedule does not fire.
const START_WITHIN: Span = Span::seconds(600);

pub struct Schedules {
    pub(super) database: Arc<Database>,
    pub(super) runs: Arc<Runs>,
}

impl Schedules {
    pub async fn create_schedule(
        &self,
        caller: &Caller,
        new: NewSchedule,
    ) -> Result<api::Schedule> {
        let NewSchedule {
            plan,
            every,
            cron,
            zone,
            start_within,
        } = new;
        let timing = Timing::new(every, cron, zone).map_err(Error::BadRequest)?;
        let (next_at, next_on_clock) = timing
            .next(None, now(), ahead())
            .map_err(Error::BadRequest)?;
        if plan.standing || plan.repick || !plan.picks.is_empty() || plan.dry_run {
            return Err(Error::BadRequest(
                "a schedule takes none of `standing`, `repick`, `picks` and `dry_run`".to_owned(),
            ));
        }
        let kind = if plan.drift {
            ScheduleKind::Drift
        } else {
            ScheduleKind::Apply
        };
        let request = NewRun {
            plan: Some(plan),
            start_within: start_within.or(Some(START_WITHIN)),
            // A drift check never waits for an offline node, and says that it could not tell.
            online: kind == ScheduleKind::Apply && start_within.is_none(),
            ..NewRun::default()
        };
        // Its nodes need not be online now.
        let trial = NewRun {
            online: false,
            ..request.clone()
        };
        let prepared = self.runs.prepare(caller, trial, true).await?;
        let mut warnings = prepared.warnings()?;
        if let Some(expiry) = caller.operator.expires_at {
            warnings.push(format!(
                "the schedule will stop at {}, when your key expires; to keep it going, make it with a key that does not expire",
                shown(expiry)
            ));
        }
        let mut schedule = Schedule {
            id: new_id("schedule_")?,
            name: prepared.run.name.clone(),
            kind,
            timing,
            operator: caller.operator.name.clone(),
            key_hash: caller.operator.key_hash,
            scope: caller.scope().cloned(),
            address: caller.address,
            created_at: now(),
            next_at: Some(next_at),
            next_on_clock,
            last_run: None,
            is_failing: false,
            message: String::new(),
        };

        let mut db = self.database.write().await?;
        let all = schedules::all(&mut db).await?;
        match all
            .iter()
            .find(|old| old.name == schedule.name && old.kind == kind)
        {
            Some(old) => {
                caller.confine(
                    caller.operator.covers(old.scope.as_ref()),
                    "the schedule of that name",
                )?;
                warnings.push(format!(
                    "it replaces the earlier schedule, {}, by {}",
                    describe(old),
                    old.operator
                ));
                // One run at a time holds across the change.
                schedule.last_run.clone_from(&old.last_run);
                schedules::delete(&mut db, &old.id).await?;
            }
            None if all.len() >= MAX_SCHEDULES => {
                return Err(Error::TooLarge(format!(
                    "there may be at most {MAX_SCHEDULES} schedules; remove one first"
                )));
            }
            None => {}
        }
        prepared.keep_files(&mut db, &schedule.id).await?;
        schedules::insert(&mut db, &schedule, &request).await?;
        AuditEvent::new("schedule.create", describe(&schedule))
            .record(&mut db, caller)
            .await?;
        db.commit().await?;
        Ok(api::Schedule {
            warnings,
            ..schedule.view()
        })
    }

    pub async fn schedules(&self, caller: &Caller) -> Result<Vec<api::Schedule>> {
        let mut db = self.database.read().await?;
        let mut views = Vec::new();
        for mut schedule in visible(&mut db, caller).await? {
            // It shows as stopped from the moment that its key has ended.
            if let (Some(_), Err(cause)) = (schedule.next_at, maker(&mut db, &schedule).await?) {
                schedule.stop(cause);
            }
            let last = last_run(&mut db, &schedule).await?;
            views.push(api::Schedule {
                last_status: last.as_ref().map(|run| run.status),
                last_differs: last.as_ref().is_some_and(Run::differs),
                last_could_not_tell: last.as_ref().is_some_and(Run::could_not_tell),
                ..schedule.view()
            });
        }
        Ok(views)
    }

    pub async fn page(&self, caller: &Caller, paging: &Paging) -> Result<Page<api::Schedule>> {
        let all = self.schedules(caller).await?.into_iter();
        let mut keyed: Vec<_> = all
            .map(|schedule| {
                (
                    format!("{} {}", schedule.name, schedule.kind.as_str()),
                    schedule,
                )
            })
            .collect();
        keyed.retain(|(key, _)| Some(key) > paging.after.as_ref());
        keyed.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(paging.page(keyed))
    }

    /// Of both kinds, unless one is given. A run that has begun goes on.
    pub async fn remove_schedules(
        &self,
        caller: &Caller,
        name: &str,
        kind: Option<ScheduleKind>,
    ) -> Result<Vec<api::Schedule>> {
        let mut db = self.database.write().await?;
        let mut all = visible(&mut db, caller).await?;
        all.retain(|schedule| kind.is_none_or(|kind| kind == schedule.kind));
        let own = caller.scope().map(|scope| format!("{name}@{scope}"));
        let is_meant =
            |schedule: &&Schedule| schedule.name == name || Some(&schedule.name) == own.as_ref();
        let mut removed = Vec::new();
        for schedule in all.iter().filter(is_meant) {
            schedules::delete(&mut db, &schedule.id).await?;
            AuditEvent::new("schedule.remove", describe(schedule))
                .record(&mut db, caller)
                .await?;
            removed.push(schedule.view());
        }
        if removed.is_empty() {
            let names = BTreeSet::from_iter(all.iter().map(|schedule| schedule.name.as_str()));
            let advice = text::suggest(name, &Vec::from_iter(names));
            return Err(Error::NotFound(format!(
                "no scheduled {} has the name `{}`; {advice}",
                kind.map_or("apply or drift", ScheduleKind::as_str),
                text::shorten(name, 80)
            )));
        }
        db.commit().await.map(|()| removed)
    }

    /// One that meets a passing failure stays due.
    pub async fn fire_due(&self) -> Result<()> {
        let due = schedules::needing_attention(&mut self.database.read().await?, now()).await?;
        let mut result = Ok(());
        for schedule in due
            .into_iter()
            .take_while(|_| !self.database.signals.is_stopping())
        {
            result = result.and(self.fire(schedule).await);
        }
        result
    }

    async fn fire(&self, mut schedule: Schedule) -> Result<()> {
        let mut db = self.database.read().await?;
        let caller = maker(&mut db, &schedule).await?.ok();
        let is_busy = open_run(&mut db, &schedule).await?.is_some();
        let request = schedules::request(&mut db, &schedule.id).await?;
        drop(db);
        let prepared = match caller.zip(request).filter(|_| !is_busy) {
            Some((caller, request)) => {
                let prepared = self.runs.prepare(&caller, request, true).await;
                Some(prepared.and_then(|prepared| prepared.warnings().map(|_| prepared)))
            }
            None => None,
        };

        let mut db = self.database.write().await?;
        if schedules::get(&mut db, &schedule.id).await?.as_ref() != Some(&schedule) {
            return Ok(());
        }
        let caller = match maker(&mut db, &schedule).await? {
            Ok(caller) => caller,
            Err(cause) => return stop(db, schedule, cause).await,
        };
        let firing = match (open_run(&mut db, &schedule).await?, prepared) {
            (Some(run), _) => Firing::PassedOver(run),
            (None, Some(Ok(prepared))) => {
                let mut request = runs::request(&caller, None, &schedule.id);
                request.operator = None;
                Firing::Issued(
                    self.runs
                        .store(&mut db, &caller, prepared, &request)
                        .await?,
                )
            }
            (None, Some(Err(error @ (Error::Unavailable(_) | Error::StorageFull)))) => {
                return Err(error);
            }
            (None, Some(Err(refusal))) => Firing::Refused(refusal.to_string()),
            // Its last run has ended meanwhile. The next look fires it.
            (None, None) => return Ok(()),
        };
        let is_issued = matches!(firing, Firing::Issued(_));
        if schedule.fire(firing, now(), ahead()) {
            report_failure(&mut db, &schedule).await?;
        }
        schedules::update(&mut db, &schedule).await?;
        match schedule.last_run.filter(|_| is_issued) {
            Some(run) => runs::start(db, &run).await.map(drop),
            None => db.commit().await,
        }
    }
}

fn describe(schedule: &Schedule) -> String {
    let when = match &schedule.timing {
        Timing::Every(every) => format!("every {every}"),
        Timing::Cron { pattern, zone } => format!("at `{pattern}` in {zone}"),
    };
    format!("{} {} {when}", schedule.kind.as_str(), schedule.name)
}

async fn visible(db: &mut Db, caller: &Caller) -> Result<Vec<Schedule>> {
    let mut all = schedules::all(db).await?;
    all.retain(|schedule| caller.operator.covers(schedule.scope.as_ref()));
    Ok(all)
}

/// The inner error says why the schedule must stop.
async fn maker(db: &mut Db, schedule: &Schedule) -> Result<std::result::Result<Caller, String>> {
    let fate = match operators::with_key(db, schedule.key_hash).await? {
        Some(operator) if operator.is_active(now()) => {
            return Ok(Ok(Caller {
                operator,
                address: schedule.address,
            }));
        }
        Some(operator) if !operator.revoked => "has expired",
        _ => "was revoked",
    };
    Ok(Err(format!(
        "the key of {}, who made it, {fate}; make it again with another key",
        schedule.operator
    )))
}

async fn last_run(db: &mut Db, schedule: &Schedule) -> Result<Option<Run>> {
    let Some(id) = &schedule.last_run else {
        return Ok(None);
    };
    Ok(store::runs::get(db, id).await?.map(|(run, _)| run))
}

async fn open_run(db: &mut Db, schedule: &Schedule) -> Result<Option<String>> {
    let last = last_run(db, schedule).await?;
    Ok(last.filter(|run| !run.status.is_final()).map(|run| run.id))
}

async fn stop(mut db: Transaction<'_>, mut schedule: Schedule, cause: String) -> Result<()> {
    let detail = format!("{}: {cause}", describe(&schedule));
    AuditEvent::new("schedule.stop", detail)
        .record_by(&mut db, Actor::Server)
        .await?;
    schedule.stop(cause);
    report_failure(&mut db, &schedule).await?;
    schedules::update(&mut db, &schedule).await?;
    db.commit().await
}

async fn report_failure(db: &mut Transaction<'_>, schedule: &Schedule) -> Result<()> {
    let name = text::harmless(&schedule.name);
    tracing::warn!(
        schedule = name,
        "a schedule cannot run: {}",
        text::harmless(&schedule.message)
    );
    db.emit(webhook_events::schedule_failed(schedule)).await
}
