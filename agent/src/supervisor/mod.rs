//! The supervisor: a process of its own for each attempt at a step, so that the step outlives the agent.

mod actions;
mod attempt_spec;
mod changes;
mod diagnosis;
mod executor;
mod launch;
mod login;
mod measurements;
mod on_unreachable;
mod output;
mod threads;
mod users;
mod verdict;

use std::io::{self, BufRead};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dialhome_shared::metrics::Cause;
use dialhome_shared::step::{Measurements, Status, Verdict};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;

use crate::os::clock;
use crate::state::attempt_file::AttemptFile;
use crate::state::{StateDir, disk_reserve, spool, wakeup};
use crate::telemetry::Sampler;
use crate::work::AttemptResult;
pub use attempt_spec::AttemptSpec;
use executor::Executor;
pub use launch::Launcher;
use output::StepOutput;
pub use users::QueryRunner;

/// How many times, a second apart, a result is offered to a disk that refuses it.
const RECORD_TRIES: u32 = 24 * 3600;
/// How long a result waits for a stalled agent before the supervisor syncs it.
const CONFIRMATION_TIMEOUT_MS: u16 = 100;

pub fn main() -> ExitCode {
    supervise().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn supervise() -> Result<()> {
    // Its own process session keeps the agent's Ctrl-C away. As a subreaper it stays the ancestor of
    // every process that the step starts, however that one detaches.
    nix::unistd::setsid()?;
    prctl::set_child_subreaper(true)?;
    prctl::set_name(c"dialhome-step")?;

    let mut json = Vec::new();
    io::stdin().lock().read_until(b'\n', &mut json)?;
    let attempt: AttemptSpec = serde_json::from_slice(&json)?;
    drop(json);
    // Not sooner: a signal that came while this waited for its attempt would end a step that it was not meant for.
    let signals = executor::catch_signals()?;
    let Some(claim) = AttemptFile::new(&attempt.folder(), attempt.number).claim(true)? else {
        return Ok(());
    };

    let spool = spool::Writer::new(
        attempt.state.clone(),
        attempt.folder(),
        attempt.output,
        attempt.output_start,
    );
    let mut executor = Executor::new(
        signals,
        StepOutput::new(spool, &attempt.step),
        attempt.step.policy,
    );
    executor.is_last_try = attempt.ordinal > attempt.step.policy.retries;
    let sampler = Sampler::start();
    let (mut verdict, acted, launcher) = match attempt.checks_link_after.clone() {
        Some(verdict) => (verdict, true, None),
        None => actions::perform(&attempt, &mut executor),
    };
    let link = on_unreachable::check(&attempt, &mut executor, &mut verdict, acted);
    let output = &mut executor.output;
    output.flush();
    output.send_product(&mut verdict);
    verdict.changed &= !attempt.step.policy.read_only;
    verdict.message = Verdict::new(verdict.status, output.masked(&verdict.message)).message;
    if let Some(cause) = &output.spool.dropped {
        let note = format!("some output was cut on the node: {cause}");
        let message = if verdict.message.is_empty() {
            note
        } else {
            format!("{}; {note}", verdict.message)
        };
        verdict.message = Verdict::new(verdict.status, message).message;
    }

    let usage = measurements::usage();
    let ended_ms = clock::uptime_ms();
    let machine_state = verdict.status.is_failure().then(|| {
        let mut state = measurements::machine_state(sampler, executor.cause);
        // What the agent has seen happen needs no inspector, and a machine that shuts down has no time for one.
        let is_open = matches!(executor.cause, None | Some(Cause::ServiceFailed))
            && verdict.status != Status::Interrupted;
        state.inspection = (is_open && executor.is_last_try).then(|| {
            diagnosis::inspect(
                &attempt,
                &mut executor,
                launcher.as_ref(),
                &verdict,
                state.duration_ms,
            )
        });
        state
    });
    verdict.measurements = Some(Box::new(Measurements {
        usage,
        machine_state,
    }));
    let output = &mut executor.output;
    let result = AttemptResult {
        verdict,
        output_end: output.spool.offset(),
        ended_ms,
        acted,
        link,
    };
    // Output that cannot be synced shows as cut; it must not cost the result.
    let _ = output.spool.sync();
    retry_write(&attempt.state, || claim.publish(&result));
    wakeup::notify_agent(&attempt.state.wakeup_fifo());
    if !agent_confirms() {
        let _ = attempt.state.sync_step_folder(&attempt.folder());
        retry_write(&attempt.state, || claim.record(&result));
    }
    drop(claim);
    executor.drain_daemon_pipes();
    Ok(())
}

fn retry_write(state: &StateDir, write: impl Fn() -> io::Result<()>) {
    for _ in 0..RECORD_TRIES {
        if disk_reserve::for_records(state, &write).is_ok() {
            return;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// The agent writes a byte once the journal has the result. It closes the pipe if that must wait, or if it dies.
fn agent_confirms() -> bool {
    let stdin = io::stdin();
    let mut sources = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    poll(&mut sources, CONFIRMATION_TIMEOUT_MS) == Ok(1)
        && nix::unistd::read(&stdin, &mut [0]) == Ok(1)
}
