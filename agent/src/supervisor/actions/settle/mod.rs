//! `settle`: notes what is wrong with a node before a stage's steps, and watches it for anything new after them.

mod memory;

use std::time::{Duration, Instant};

use dialhome_shared::metrics::Cause;
use dialhome_shared::step::Verdict;
use dialhome_shared::text;
use dialhome_shared::units::Span;

use crate::os::units::{self, Unit, Watch};
use crate::os::{clock, systemd};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, succeeded};
use crate::telemetry;
use memory::Memory;
pub use memory::expect_reboot;

/// Counters catch what happens between two looks, so a long watch can look seldom.
const LOOKS: u32 = 30;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub fn note_health(context: &mut Context, plan: &str) -> Result<Verdict, Verdict> {
    let state = &context.attempt.state;
    let mut memory = Memory::load(state, plan);
    let troubled = look(context)?.into_iter().filter(Unit::is_in_trouble);
    // What broke during a try that never passed still counts. Else the same bad plan would pass the second time.
    memory.excused = troubled
        .map(|unit| unit.name)
        .filter(|name| memory.open_job.is_empty() || memory.excused.contains(name))
        .collect();
    memory.open_job = context.attempt.job.to_string();
    memory.save(state, plan)?;
    Ok(match &memory.excused[..] {
        [] => succeeded(false, ""),
        names => succeeded(
            false,
            format!(
                "already in trouble, and not watched: {}",
                text::some_names(names)
            ),
        ),
    })
}

pub fn watch(context: &mut Context, plan: &str, time: Span) -> Result<Verdict, Verdict> {
    let state = &context.attempt.state;
    let mut memory = Memory::load(state, plan);
    // Before a retry, which is another job, the operator may have rebooted it.
    let job = context.attempt.job.to_string();
    let is_unasked = memory.open_job == job
        && memory.boot != clock::boot_id()
        && !memory::was_reboot_asked_for(state);
    memory.open_job = job;
    memory.save(state, plan)?;
    if is_unasked {
        context.executor.cause = Some(Cause::Rebooted);
        return Err(failed(
            "the machine has rebooted since the stage began, and no step had asked it to",
        ));
    }

    let oom_kills = telemetry::oom_kills();
    let began = Instant::now();
    let mut watch = Watch::default();
    let pause = (time.duration() / LOOKS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    loop {
        let left = time.duration().saturating_sub(began.elapsed());
        let mut units = look(context)?;
        units.retain(|unit| !memory.excused.contains(&unit.name));
        let troubled = watch.troubled(units, left.is_zero());
        if let Some(first) = troubled.first() {
            let _ = context.tool(
                &[
                    "journalctl",
                    "--no-pager",
                    "--lines=15",
                    "--unit",
                    &first.name,
                ],
                Sink::Spool,
            );
            context.executor.cause = Some(if first.has_failed {
                Cause::UnitFailed
            } else {
                Cause::UnitRestarting
            });
            return Err(failed(text::some_names(
                &troubled.iter().map(Unit::describe).collect::<Vec<_>>(),
            )));
        }
        if telemetry::oom_kills() > oom_kills {
            context.executor.cause = Some(Cause::KilledForMemory);
            return Err(failed(
                "the kernel killed a process for lack of memory; `journalctl --dmesg` on the node names it",
            ));
        }
        if left.is_zero() {
            break;
        }
        context.executor.pause(pause.min(left))?;
    }
    memory.open_job.clear();
    memory.save(state, plan)?;
    let unwatched = if systemd::is_running() {
        ""
    } else {
        "; it has no systemd, so no units were watched"
    };
    Ok(succeeded(false, format!("healthy for {time}{unwatched}")))
}

fn look(context: &mut Context) -> Result<Vec<Unit>, Verdict> {
    if !systemd::is_running() {
        return Ok(Vec::new());
    }
    let failed = context.run_tool(units::LIST_FAILED, Sink::Quiet)?;
    let services = context.run_tool(units::SHOW_SERVICES, Sink::Quiet)?;
    Ok(units::parse(&failed, &services, systemd::monotonic_now()))
}
