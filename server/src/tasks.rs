//! The server's background tasks. One that fails or panics is logged and goes on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::service::{
    Error, FleetChanges, MARK_CLOCK_EVERY, Result, Retention, Services, mark_clock,
};
use crate::{clock, lock};

/// For deadlines, and in case a signal was lost with its server. A signal is acted on at once.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const DEADLINES_EVERY: Duration = Duration::from_millis(500);
const ABSENT_NODES_EVERY: Duration = Duration::from_secs(2);
const CLEAN_UP_EVERY: Duration = Duration::from_secs(10);
const PRUNE_EVERY: Duration = Duration::from_secs(600);

pub async fn start(services: &Arc<Services>) {
    if services.database.store.is_shared() {
        report(
            services,
            "tell other servers of this one",
            services.peers.beat(&mut Default::default()).await,
        );
        keep_running("beating", services, beat);
        keep_running("publishing", services, publish);
        keep_running("listening", services, listen);
        keep_running("reading news", services, read_wakeups);
    }
    // First of all, as the last server's connections are gone.
    report(
        services,
        "mark nodes offline",
        services.absent_nodes.forget_dead_connections().await,
    );
    report(
        services,
        "store the time",
        mark_clock(&services.database).await,
    );
    keep_running("rounds", services, |services| {
        Arc::clone(&services.rounds).run()
    });
    keep_running("moving runs", services, move_runs);
    keep_running("watching the fleet", services, watch_fleet);
    keep_running("offline dry runs", services, show_dry_runs);
    keep_running("`run_on` steps", services, delegate_steps);
    keep_running("deadlines", services, enforce_deadlines);
    keep_running("schedules", services, fire_schedules);
    keep_running("absent nodes", services, check_absent_nodes);
    keep_running("tidying", services, clean_up);
    keep_running("marking the clock", services, keep_clock_marked);
    keep_running("pruning", services, prune);
}

/// Starts a task, and starts it again if it ever panics.
pub fn keep_running<S, F>(
    name: &'static str,
    state: &Arc<S>,
    task: impl Fn(Arc<S>) -> F + Send + 'static,
) where
    S: Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let state = Arc::clone(state);
    tokio::spawn(async move {
        loop {
            let running = tokio::spawn(task(Arc::clone(&state)));
            match running.await {
                Err(error) if error.is_panic() => {
                    tracing::error!("the task for {name} has failed, and starts again: {error}")
                }
                _ => return,
            }
            sleep(LOOK_EVERY).await;
        }
    });
}

/// A task that the server's own stop cuts short has not failed.
fn report<T>(services: &Services, task: &str, result: Result<T>) -> Option<T> {
    // No node can connect while the disk is full.
    if let Err(Error::StorageFull) = result {
        lock(&services.database.uptime).note_outage(clock::now());
    }
    if let Err(error) = &result
        && !services.database.signals.is_stopping()
    {
        tracing::error!("cannot {task}: {error}");
    }
    result.ok()
}

async fn wait_for(signal: &Notify) {
    let _ = timeout(LOOK_EVERY, signal.notified()).await;
}

async fn move_runs(services: Arc<Services>) {
    loop {
        report(
            &services,
            "move a run on",
            services.rollout.move_due_runs().await,
        );
        wait_for(&services.database.signals.run_is_due).await;
    }
}

async fn watch_fleet(services: Arc<Services>) {
    let signals = &services.database.signals;
    let mut changes = FleetChanges::Any;
    let mut timed_at = Instant::now();
    loop {
        let began = Instant::now();
        let has_time_passed = timed_at.elapsed() >= CLEAN_UP_EVERY;
        if has_time_passed {
            timed_at = began;
        }
        changes.add(signals.take_fleet_changes());
        let looked = services
            .rollout
            .watch_fleet(&changes, has_time_passed)
            .await;
        match report(&services, "look for the nodes that runs wait for", looked) {
            Some(()) => changes = FleetChanges::default(),
            None => sleep(LOOK_EVERY).await,
        }
        // However large and restless the fleet, this takes at most a fifth of the time.
        sleep((began.elapsed() * 4).min(CLEAN_UP_EVERY)).await;
        wait_for(&signals.fleet_has_changed).await;
    }
}

async fn show_dry_runs(services: Arc<Services>) {
    loop {
        let shown = services.offline_dry_runs.show_some().await;
        if report(&services, "show offline nodes' part in a dry run", shown) != Some(true) {
            wait_for(&services.database.signals.dry_run_has_jobs).await;
        }
    }
}

async fn delegate_steps(services: Arc<Services>) {
    loop {
        let began = Instant::now();
        report(
            &services,
            "move a `run_on` step on",
            services.delegator.move_jobs().await,
        );
        // It reads every job that waits, so with many it leaves half the time to others.
        sleep(began.elapsed().min(LOOK_EVERY)).await;
        wait_for(&services.database.signals.delegation_has_moved).await;
    }
}

async fn enforce_deadlines(services: Arc<Services>) {
    loop {
        if report(
            &services,
            "enforce deadlines",
            services.rollout.enforce_deadlines().await,
        ) != Some(true)
        {
            sleep(DEADLINES_EVERY).await;
        }
    }
}

async fn fire_schedules(services: Arc<Services>) {
    loop {
        report(
            &services,
            "fire a schedule",
            services.schedules.fire_due().await,
        );
        sleep(DEADLINES_EVERY).await;
    }
}

async fn check_absent_nodes(services: Arc<Services>) {
    loop {
        report(
            &services,
            "remove ephemeral nodes",
            services.absent_nodes.remove_ephemeral().await,
        );
        report(
            &services,
            "tell of silent nodes",
            services.absent_nodes.report_silent().await,
        );
        report(
            &services,
            "fail nodes that are silent under `settle`",
            services.absent_nodes.fail_unsettled().await,
        );
        sleep(ABSENT_NODES_EVERY).await;
    }
}

async fn clean_up(services: Arc<Services>) {
    loop {
        sleep(CLEAN_UP_EVERY).await;
        report(
            &services,
            "mark nodes offline",
            services.absent_nodes.forget_dead_connections().await,
        );
        report(
            &services,
            "count refusals",
            services.refusals.record_left_out_refusals().await,
        );
    }
}

async fn keep_clock_marked(services: Arc<Services>) {
    loop {
        let marked_at = Instant::now();
        let ahead = clock::ahead();
        while marked_at.elapsed() < MARK_CLOCK_EVERY.duration() && ahead == clock::ahead() {
            sleep(DEADLINES_EVERY).await;
        }
        report(
            &services,
            "store the time",
            mark_clock(&services.database).await,
        );
    }
}

async fn prune(services: Arc<Services>) {
    let Retention { detail, runs, .. } = services.pruner.retention;
    loop {
        report(&services, "delete old data", services.pruner.prune().await);
        report(
            &services,
            "delete what no inventory lists",
            services.inventory.prune().await,
        );
        sleep((detail.min(runs).duration() / 4).min(PRUNE_EVERY)).await;
    }
}

async fn beat(services: Arc<Services>) {
    let mut beats = Default::default();
    while !services.database.signals.is_stopping() {
        if report(
            &services,
            "tell other servers of this one",
            services.peers.beat(&mut beats).await,
        ) == Some(true)
        {
            // It may not have acted on the last changes that it made to the fleet.
            services.database.signals.note_fleet(FleetChanges::Any);
            report(
                &services,
                "mark nodes offline",
                services.absent_nodes.forget_dead_connections().await,
            );
        }
        sleep(LOOK_EVERY).await;
    }
}

async fn publish(services: Arc<Services>) {
    loop {
        services.database.signals.news_to_publish.notified().await;
        report(
            &services,
            "wake other servers",
            services.peers.publish().await,
        );
    }
}

async fn listen(services: Arc<Services>) {
    loop {
        let _ = services.peers.listen().await;
        sleep(LOOK_EVERY).await;
    }
}

async fn read_wakeups(services: Arc<Services>) {
    let Some(mut failovers) = services.database.store.failovers() else {
        return;
    };
    let mut last = 0;
    loop {
        report(
            &services,
            "hear from other servers",
            services.peers.read_wakeups(&mut last).await,
        );
        tokio::select! {
            biased;
            // The new primary may lack what nodes were told is stored. Only a new connection has them send it again.
            Ok(()) = failovers.changed() => {
                last = 0;
                services.connections.end_all();
                services.database.signals.note_fleet(FleetChanges::Any);
            }
            () = wait_for(&services.database.signals.news_heard) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_started_again() {
        let state = Arc::new((AtomicU32::new(0), Notify::new()));
        keep_running("a test", &state, async |state| {
            assert!(
                state.0.fetch_add(1, Ordering::Relaxed) > 0,
                "the first start fails on purpose"
            );
            state.1.notify_one();
        });
        timeout(Duration::from_secs(60), state.1.notified())
            .await
            .unwrap();
        assert_eq!(state.0.load(Ordering::Relaxed), 2);
    }
}
