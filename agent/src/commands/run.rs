//! `dialhome-agent run`: starts the agent's parts and waits for a signal.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::journal::Journal;
use crate::link::Link;
use crate::runner;
use crate::settings::{Flags, Settings};
use crate::state::wakeup::Wakeup;
use crate::state::{StateDir, disk_reserve};
use crate::telemetry::Telemetry;

const GOODBYE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);

pub fn run(flags: Flags, settings: Settings) -> Result<()> {
    // Reporting a failed write to a full or closed log would itself fail.
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    log.with_target(false)
        .with_max_level(tracing::Level::INFO)
        .init();
    // Only root may lower it; -1000 would exempt the agent even if it were the one leaking.
    let _ = std::fs::write("/proc/self/oom_score_adj", "-999");

    let state = StateDir::create(&flags.state_dir())?;
    let _only_agent = state.lock()?;
    disk_reserve::refill(&state, settings.reserve());
    let wakeup = Arc::new(Wakeup::default());
    if let Err(error) = wakeup.listen(&state.wakeup_fifo()) {
        tracing::warn!(
            "cannot use {}: {error}; results will be noticed up to a second late",
            state.wakeup_fifo().display()
        );
    }
    let journal = Arc::new(Journal::open(state.clone(), Arc::clone(&wakeup))?);
    journal.lock().step_env = settings.step_env();
    runner::start(Arc::clone(&journal)).context("cannot start the runner")?;
    let telemetry =
        Telemetry::start(&settings, Arc::clone(&journal)).context("cannot start sampling")?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let link = Link::new(flags, settings, journal, telemetry);
        let stopping = link.stopping.clone();
        let mut link = Box::pin(link.run());
        tokio::select! {
            failed = &mut link => return failed,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!(
            "stopping; running steps continue, and the next start collects their results"
        );
        stopping.send_replace(());
        tokio::select! {
            biased;
            () = stopping.closed() => {}
            _ = tokio::time::timeout(GOODBYE_TIMEOUT, link) => {}
        }
        Ok(())
    });
    runtime.shutdown_background();
    result
}
