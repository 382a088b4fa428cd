//! Seeded rollouts and their retries, with the promises of batches and halts checked after every move.

use std::collections::{BTreeMap, BTreeSet};

use dialhome_shared::api::RunKind;
use dialhome_shared::id::JobId;
use dialhome_shared::plan;
use dialhome_shared::step::{Outcome, Status, Verdict};
use dialhome_shared::units::{Share, Span, Time};
use dialhome_shared::wire::Report;

use super::{CANCELLED_AT_ONCE, RetriedMember, RunChange};
use crate::domain::job::Job;
use crate::domain::job_update::JobUpdate;
use crate::domain::node::{Membership, Node};
use crate::domain::picks::PickHistory;
use crate::domain::run::{Move, Progress, Run, RunOptions, Stage};
use crate::domain::stage_selection::{Member, NodeResults};

const NOW: Time = Time(1);

/// What the database would hold.
struct Stored {
    run: Run,
    revision: u64,
    fleet: Vec<Node>,
    jobs: BTreeMap<JobId, Job>,
    members: BTreeMap<(u32, String), Member>,
    /// The jobs of the run that this one retries.
    earlier: BTreeMap<JobId, Job>,
}

impl Stored {
    fn new(nodes: u32, stages: Vec<plan::Stage>) -> Self {
        let node = |number| Node {
            membership: Membership::Member,
            online: true,
            ..Node::expected(
                format!("id{number}"),
                format!("n{number}"),
                BTreeMap::new(),
                Time(0),
            )
        };
        let stage = |plan| Stage {
            plan,
            progress: Progress::default(),
        };
        let run = Run {
            id: "run".to_owned(),
            name: String::new(),
            kind: RunKind::Plan,
            options: RunOptions {
                start_within: Span::seconds(60),
                issued_at: NOW,
                ..RunOptions::default()
            },
            status: Status::Pending,
            result: None,
            message: String::new(),
            standing: false,
            halted: false,
            uncancelled_from: None,
            nodes: 0,
            stages: stages.into_iter().map(stage).collect(),
            created_at: NOW,
            finished_at: None,
            retry_of: None,
            next_run: None,
            operator: None,
        };
        Self {
            run,
            revision: 0,
            fleet: (0..nodes).map(node).collect(),
            jobs: BTreeMap::new(),
            members: BTreeMap::new(),
            earlier: BTreeMap::new(),
        }
    }

    fn open_jobs(&self, is_wanted: impl Fn(&Job) -> bool) -> Vec<Job> {
        self.jobs
            .values()
            .filter(|job| job.ended.is_none() && is_wanted(job))
            .cloned()
            .collect()
    }

    fn active(&self) -> Vec<Job> {
        self.open_jobs(|job| job.released_at.is_some())
    }

    fn change(&mut self, decide: impl FnOnce(&Self, &mut RunChange)) {
        let mut change = RunChange::new(self.run.clone(), self.revision, NOW, 0);
        decide(self, &mut change);
        change.conclude();
        for mut job in change.new_jobs {
            job.seq = self.jobs.len() as i64 + 1;
            assert!(
                self.jobs.insert(job.id, job).is_none(),
                "a job was made twice"
            );
        }
        self.jobs.extend(
            change
                .updates
                .into_iter()
                .map(|(_, update)| (update.job.id, update.job)),
        );
        self.members.extend(
            change
                .members
                .into_iter()
                .map(|it| ((it.stage, it.node.clone()), it)),
        );
        self.run = change.run;
        self.revision = change.revision;
    }

    fn make_move(&self, change: &mut RunChange) {
        let results = NodeResults::of(&Vec::from_iter(self.members.values().cloned()));
        match self.run.next() {
            Move::Cancel(from) => self.cancel(change, from),
            Move::Halt(message) => change.halt(self.open_jobs(|_| true), message),
            Move::Release { stage, count } => {
                let withheld =
                    self.open_jobs(|job| job.stage == stage && job.released_at.is_none());
                change.release_batch(withheld.into_iter().take(count as usize).collect());
            }
            Move::Open(index) if self.run.stages[index as usize].progress.is_inherited => {
                let has_job =
                    |member: &&Member| self.jobs.values().any(|job| job.node == member.node);
                let retried = |member: &Member| RetriedMember {
                    member: member.clone(),
                    earlier_job: member.job.map(|id| self.earlier[&id].clone()),
                    is_gone: false,
                    is_retiring: false,
                };
                let undone = self.members.values().filter(|member| !has_job(member));
                change.reopen_stage(index, undone.map(retried).collect(), &results);
            }
            Move::Open(index) => {
                change.open_stage(index, &self.fleet, &results, &PickHistory::default())
            }
            other => panic!("{other:?} is left over from the last change"),
        }
    }

    fn cancel(&self, change: &mut RunChange, from: i64) {
        let mut jobs = self.open_jobs(|job| job.seq >= from);
        jobs.sort_by_key(|job| job.seq);
        jobs.truncate(CANCELLED_AT_ONCE);
        change.cancel(jobs);
    }

    /// As its node would.
    fn end(&mut self, mut job: Job, status: Status) {
        job.offered = true;
        let mut update = JobUpdate::new(job);
        while update.job.ended.is_none() {
            let outcome = match status {
                Status::Succeeded => Outcome {
                    verdict: Verdict::new(status, ""),
                    halts: false,
                    ..Outcome::halt(status, "")
                },
                _ => Outcome::halt(status, ""),
            };
            let report = Report::Finished {
                step: update.job.stored.step,
                after: 0,
                outcome,
            };
            update.apply(NOW, |job| job.report(report));
        }
        self.change(|_, change| change.update_job(update));
    }

    #[track_caller]
    fn assert_counts_agree(&self) {
        for (index, Stage { progress, .. }) in (0..).zip(&self.run.stages) {
            let open = self.open_jobs(|job| job.stage == index);
            let active = open.iter().filter(|job| job.released_at.is_some()).count() as u32;
            assert_eq!(
                (progress.active, progress.withheld),
                (active, open.len() as u32 - active)
            );
        }
    }
}

fn random_stage(random: &mut fastrand::Rng, place: u32) -> plan::Stage {
    let batches = [
        None,
        Some(Share::Count(random.u32(1..4))),
        Some(Share::Percent(random.u8(1..=100))),
    ];
    plan::Stage {
        batch: batches[random.usize(..3)],
        max_failures: Share::Count(random.u32(..3)),
        ..plan::Stage::new("all".parse().unwrap(), 2 * place..2 * place + 2)
    }
}

#[test]
fn no_rollout_passes_its_batch_starts_after_a_halt_or_claims_what_it_did_not_do() {
    let mut seen = BTreeSet::new();
    for seed in 0..1000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let nodes = random.u32(1..8);
        let mut stored = Stored::new(
            nodes,
            (0..3).map(|place| random_stage(random, place)).collect(),
        );
        while !stored.run.status.is_final() {
            let active = stored.active();
            if stored.run.is_due() {
                let failed = |stage| {
                    let jobs = stored.jobs.values().filter(|job| job.stage == stage);
                    jobs.filter(|job| job.ended == Some(Status::Failed)).count() as u32
                };
                let mut stages = (0..).zip(&stored.run.stages);
                let may_start = stored.run.status != Status::Cancelling
                    && active.is_empty()
                    && stages.all(|(index, stage)| failed(index) <= stage.plan.max_failures.of(0));
                stored.change(Stored::make_move);
                let started = stored.active();
                assert!(started == active || may_start, "seed {seed}");
                if let Some(job) = started.first() {
                    let batch = stored.run.stages[job.stage as usize]
                        .batch()
                        .unwrap_or(nodes);
                    assert!(started.len() as u32 <= batch, "seed {seed}");
                    assert!(
                        stored
                            .open_jobs(|other| other.stage != job.stage)
                            .is_empty(),
                        "seed {seed}"
                    );
                }
            } else if random.u8(..40) == 0 {
                stored.change(|stored, change| stored.cancel(change, 0));
            } else {
                let status = if random.u8(..8) == 0 {
                    Status::Failed
                } else {
                    Status::Succeeded
                };
                stored.end(
                    random.choice(active).expect("the run waits for nothing"),
                    status,
                );
            }
            stored.assert_counts_agree();
        }
        let succeeded = stored
            .jobs
            .values()
            .filter(|job| job.ended == Some(Status::Succeeded))
            .count();
        assert_eq!(
            stored.run.status == Status::Succeeded,
            succeeded as u32 == 3 * nodes,
            "seed {seed}"
        );
        assert!(stored.open_jobs(|_| true).is_empty(), "seed {seed}");
        seen.insert((stored.run.status, stored.run.halted));
    }
    assert!(seen.len() >= 4, "{seen:?}");
}

#[test]
fn a_large_retry_takes_several_moves_and_starts_no_node_before_the_last() {
    let mut stored = Stored::new(30, vec![plan::Stage::new("all".parse().unwrap(), 0..2000)]);
    stored.run.stages[0].progress.is_inherited = true;
    for (number, node) in (0..).zip(&stored.fleet) {
        let mut job = Job {
            id: JobId(number),
            total: 2000,
            ..Job::default()
        };
        job.stored.step = 1501;
        let member = Member {
            job: Some(job.id),
            ..Member::new(0, node)
        };
        stored.members.insert((0, node.id.clone()), member);
        stored.earlier.insert(job.id, job);
    }
    let mut moves = 0;
    while stored.active().is_empty() {
        assert!(stored.run.is_due());
        stored.change(Stored::make_move);
        stored.assert_counts_agree();
        moves += 1;
    }
    assert!(moves > 3, "{moves}");
    let left: Vec<_> = stored
        .active()
        .iter()
        .map(|job| (job.first_place, job.total))
        .collect();
    assert_eq!(left, [(1500, 500); 30]);
}

#[test]
fn a_large_cancel_goes_on_by_itself_and_releases_no_batch_meanwhile() {
    for nodes in [2 * CANCELLED_AT_ONCE, 2 * CANCELLED_AT_ONCE + 1] {
        let stage = plan::Stage {
            batch: Some(Share::Count(1)),
            ..plan::Stage::new("all".parse().unwrap(), 0..1)
        };
        let mut stored = Stored::new(nodes as u32, vec![stage]);
        stored.change(Stored::make_move);
        stored.change(|stored, change| stored.cancel(change, 0));
        assert_eq!(stored.open_jobs(|_| true).len(), nodes - CANCELLED_AT_ONCE);
        while stored.run.is_due() {
            stored.change(Stored::make_move);
            assert_eq!(stored.active(), []);
        }
        assert_eq!(stored.run.status, Status::Cancelled);
        assert!(
            stored
                .jobs
                .values()
                .all(|job| job.ended == Some(Status::Cancelled))
        );
    }
}
