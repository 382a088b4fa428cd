//! Work that the clock starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::clock;
use crate::service::{MARK_CLOCK_EVERY, Result, Retention, Service};

/// For deadlines; a change in the fleet is looked at at once.
const LOOK_AT_FLEET: Duration = Duration::from_secs(1);

const LOOK_FOR_DRY_RUNS: Duration = Duration::from_millis(250);
const PRUNE_EVERY: Duration = Duration::from_secs(600);
const BEAT: Duration = Duration::from_secs(1);

pub async fn start(service: Arc<Service>) {
    if service.is_shared() {
        keep_company(&service).await;
    }
    // First of all, as the last server's connections are gone.
    report(&service, "mark nodes offline", service.forget_dead_sessions().await);
    report(&service, "store the time", service.mark_clock().await);
    let watcher = Arc::clone(&service);
    tokio::spawn(async move {
        loop {
            let began = Instant::now();
            report(&watcher, "look for the nodes that runs wait for", watcher.look_at_fleet().await);
            // However large and restless the fleet, this takes at most a fifth of the time.
            tokio::time::sleep(began.elapsed() * 4).await;
            let _ = tokio::time::timeout(LOOK_AT_FLEET, watcher.hub.fleet.notified()).await;
        }
    });
    let shower = Arc::clone(&service);
    tokio::spawn(async move {
        loop {
            match shower.show_offline_dry_runs().await {
                Ok(true) => continue,
                result => report(&shower, "show offline nodes' part in a dry run", result.map(drop)),
            }
            tokio::time::sleep(LOOK_FOR_DRY_RUNS).await;
        }
    });
    let pruner = Arc::clone(&service);
    tokio::spawn(async move {
        let Retention { detail, runs, .. } = pruner.settings.retention;
        loop {
            report(&pruner, "delete old data", pruner.prune().await);
            tokio::time::sleep((detail.min(runs).duration() / 4).min(PRUNE_EVERY)).await;
        }
    });
    tokio::spawn(async move {
        let mut tick = tokio::time::interval(Duration::from_millis(500));
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut marked = (Instant::now(), clock::ahead());
        for round in 0u64.. {
            tick.tick().await;
            report(&service, "enforce deadlines", service.enforce_deadlines().await);
            if round % 4 == 0 {
                report(&service, "remove ephemeral nodes", service.remove_ephemeral_nodes().await);
                report(&service, "tell of silent nodes", service.report_silent_nodes().await);
            }
            if round % 20 == 19 {
                report(&service, "mark nodes offline", service.forget_dead_sessions().await);
                report(&service, "count refusals", service.record_left_out_refusals().await);
            }
            if marked.0.elapsed() >= MARK_CLOCK_EVERY.duration() || marked.1 != clock::ahead() {
                marked = (Instant::now(), clock::ahead());
                report(&service, "store the time", service.mark_clock().await);
            }
        }
    });
}

/// The beat is also the poll behind the notices.
async fn keep_company(service: &Arc<Service>) {
    let [beating, publishing, listening] = [(); 3].map(|()| Arc::clone(service));
    let mut beats = Default::default();
    report(service, "tell other servers of this one", service.beat(&mut beats).await);
    tokio::spawn(async move {
        while !beating.hub.is_stopping() {
            report(&beating, "tell other servers of this one", beating.beat(&mut beats).await);
            tokio::time::sleep(BEAT).await;
        }
    });
    tokio::spawn(async move {
        loop {
            report(&publishing, "wake other servers", publishing.publish().await);
        }
    });
    tokio::spawn(async move {
        loop {
            let _ = listening.listen().await;
            tokio::time::sleep(BEAT).await;
        }
    });
}

/// A task that the server's own stop cuts short has not failed.
fn report(service: &Service, task: &str, result: Result<()>) {
    if let Err(error) = result
        && !service.hub.is_stopping()
    {
        tracing::error!("cannot {task}: {error}");
    }
}
