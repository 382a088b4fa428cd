//! Seeded rollouts, with the promises of batches and halts checked after every event.

use dialhome_shared::units::Share;

use super::*;

fn random_run(random: &mut fastrand::Rng) -> Run {
    let stage = |_| {
        let batch = [None, Some(Share::Count(random.u32(1..4))), Some(Share::Percent(random.u8(1..=100)))]
            [random.usize(..3)];
        let plan = plan::Stage {
            batch,
            max_failures: Share::Count(random.u32(..3)),
            ..plan::Stage::new("all".parse().unwrap(), 0..1)
        };
        Stage { plan, progress: Progress { nodes: random.u32(..8), ..Progress::default() } }
    };
    let terms = RunOptions {
        start_within: Span(1),
        only_online: false,
        repick: false,
        pass_through: false,
        issued_at: Time(0),
        generated: BTreeMap::new(),
        scope: None,
    };
    Run {
        id: String::new(),
        name: String::new(),
        kind: RunKind::Plan,
        terms,
        status: Status::Running,
        result: None,
        message: String::new(),
        standing: false,
        halted: false,
        nodes: 0,
        stages: (0..3).map(stage).collect(),
        created_at: Time(0),
        finished_at: None,
        retry_of: None,
    }
}

fn end_withheld(run: &mut Run, status: Status) {
    for stage in &mut run.stages {
        (0..stage.progress.withheld).for_each(|_| stage.count(&Job::default(), status, false));
    }
}

#[test]
fn no_rollout_passes_its_batch_starts_after_a_halt_or_claims_what_it_did_not_do() {
    let mut seen = BTreeMap::new();
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut run, mut succeeded) = (random_run(&mut random), 0);
        let status = loop {
            let may_start = run.status == Status::Running
                && run.stages.iter().all(|Stage { plan, progress }| {
                    progress.failed <= plan.max_failures.of(0) && progress.active == 0
                });
            match run.next() {
                Move::Open(index) => {
                    assert!(may_start && !run.stages.iter().any(Stage::is_busy), "seed {seed}");
                    let progress = &mut run.stages[index as usize].progress;
                    (progress.is_open, progress.withheld) = (true, progress.nodes);
                }
                Move::Release { stage, count } => {
                    let Stage { plan, progress } = &mut run.stages[stage as usize];
                    progress.active = count.min(progress.withheld);
                    progress.withheld -= progress.active;
                    assert!(
                        may_start
                            && plan
                                .batch
                                .is_none_or(|batch| progress.active <= batch.of(progress.nodes).max(1)),
                        "seed {seed}"
                    );
                }
                Move::Halt(_) => {
                    run.halted = true;
                    end_withheld(&mut run, Status::Skipped);
                }
                Move::Wait if random.u8(..40) == 0 => {
                    run.status = Status::Cancelling;
                    end_withheld(&mut run, Status::Cancelled);
                }
                Move::Wait => {
                    let status = if random.u8(..8) == 0 { Status::Failed } else { Status::Succeeded };
                    let stage = run.stages.iter_mut().find(|stage| stage.progress.active > 0).unwrap();
                    stage.count(&Job { released_at: Some(Time(0)), ..Job::default() }, status, false);
                    succeeded += u32::from(status.is_good());
                }
                Move::Finish(status) | Move::Conclude(status) => break status,
            }
        };
        let is_all_done = run.stages.iter().all(|stage| stage.progress.is_open)
            && succeeded == run.stages.iter().map(|stage| stage.progress.nodes).sum::<u32>();
        assert_eq!(status == Status::Succeeded, is_all_done, "seed {seed}");
        *seen.entry((status, run.halted)).or_insert(0) += 1;
    }
    assert!(seen.len() >= 4, "{seen:?}");
}
