//! Looks at a step's processes before they are killed: what each waits for, and whether the machine has kept it waiting.

mod explain;
mod thread;

use std::path::Path;
use std::time::Duration;

use dialhome_shared::causes::{Delays, Inspection, Observation, Problem};

use super::files::names_in;
use super::processes;
use super::scene::Scene;
use super::units::Shown;
use crate::os::process_tree::{self, MS_PER_TICK};
use explain::{Process, explain};
use thread::Wait;

const MAX_PROCESSES: usize = 100;
const MAX_THREADS: usize = 64;
/// Any process waits for a disk now and then, so that must be seen in most of several looks.
const LOOKS: usize = 5;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

pub fn look(scene: &Scene) -> Inspection {
    let supervisor = scene.request.supervisor;
    let mut delays = Delays {
        is_seen: true,
        ..Delays::default()
    };
    let family = process_tree::family(supervisor, MAX_PROCESSES);
    // A command leads a group in the supervisor's session. What has lost its parent comes to the supervisor too.
    let mut awaited = vec![supervisor];
    let mut all = Vec::new();
    for &(pid, parent) in &family {
        let field = |number| process_tree::stat_field::<i32>(pid, number);
        let is_command = field(2) == Some(pid) && field(3) == Some(supervisor);
        if awaited.contains(&parent) && (parent != supervisor || is_command) {
            awaited.push(pid);
        }
        all.extend(read(pid, supervisor, &mut delays).map(|wait| Process {
            pid,
            wait,
            is_leaf: !family.iter().any(|(_, parent)| *parent == pid),
        }));
    }
    for _ in 1..LOOKS {
        let is_held = |wait: &Wait| matches!(wait, Wait::Disk | Wait::Memory | Wait::Mount(_));
        if !all
            .iter()
            .any(|process| is_held(&process.wait) || process.wait == Wait::Running)
        {
            break;
        }
        std::thread::sleep(BETWEEN_LOOKS);
        for process in &mut all {
            let later = read(process.pid, supervisor, &mut Delays::default());
            delays.waits_for_memory |= later == Some(Wait::Memory);
            // One that gets on with its work in between is not held up.
            match later {
                Some(later) if is_held(&process.wait) && !is_held(&later) => {
                    process.wait = Wait::Running
                }
                _ => {}
            }
        }
    }
    delays.is_idle = all.iter().all(|process| process.wait != Wait::Running);
    delays.waits_for_disk = all
        .iter()
        .any(|process| process.wait == Wait::Disk && awaited.contains(&process.pid));
    delays.waits_for_memory |= all.iter().any(|process| process.wait == Wait::Memory);

    // What a daemon does for the step, as dirmngr does for gpg, holds the step up too.
    let idle = all
        .iter()
        .filter(|process| process.is_leaf && matches!(process.wait, Wait::Read(_) | Wait::Event));
    let servers: Vec<i32> = idle
        .take(4)
        .flat_map(|process| explain::servers_of(scene, process.pid).into_iter().take(2))
        .collect();
    for pid in servers.into_iter().filter(|pid| *pid != 1) {
        let wait = read(pid, 0, &mut Delays::default())
            .filter(|_| all.iter().all(|process| process.pid != pid));
        all.extend(wait.map(|wait| Process {
            pid,
            wait,
            is_leaf: true,
        }));
    }

    let mut found = Inspection {
        delays: Some(delays),
        ..Inspection::default()
    };
    describe(scene, &all, &awaited, &mut found);
    if awaited
        .iter()
        .any(|pid| processes::program(*pid) == "systemctl")
    {
        follow_jobs(scene, &mut found);
    }
    found
}

/// The wait that speaks for a process. Of the supervisor, only the threads that do an action's work count.
fn read(pid: i32, supervisor: i32, delays: &mut Delays) -> Option<Wait> {
    let mut threads = names_in(Path::new(&format!("/proc/{pid}/task")));
    threads.retain(|thread| pid != supervisor || *thread != pid.to_string());
    let waits = threads.iter().take(MAX_THREADS).filter_map(|thread| {
        let folder = format!("/proc/{pid}/task/{thread}");
        delays.cpu_wait_ms = delays.cpu_wait_ms.max(thread::cpu_wait_ms(&folder));
        thread::wait_of(&folder)
    });
    let wait = waits.min()?;
    let ticks = |number| process_tree::stat_field::<u64>(pid, number).unwrap_or(0);
    delays.cpu_ms += (ticks(11) + ticks(12)) * MS_PER_TICK;
    delays.major_faults += ticks(9);
    Some(wait)
}

/// `awaited` are those that the step has not left behind in the background.
fn describe(scene: &Scene, all: &[Process], awaited: &[i32], found: &mut Inspection) {
    let explained: Vec<_> = all
        .iter()
        .map(|process| explain(scene, process, awaited))
        .collect();
    let mut is_at_work = false;
    for (process, (_, observation)) in all.iter().zip(&explained) {
        let is_busy = matches!(process.wait, Wait::Running | Wait::Sleep | Wait::Disk);
        is_at_work |=
            is_busy && process.is_leaf && observation.is_none() && awaited.contains(&process.pid);
    }
    for (process, (words, observation)) in all.iter().zip(explained) {
        let is_awaited = awaited.contains(&process.pid);
        let aside = if is_awaited {
            ""
        } else {
            ", in the background,"
        };
        let line = format!(
            "{} (pid {}){aside} {words}",
            processes::program(process.pid),
            process.pid
        );
        // A helper that the step has started in the background, as gpg does, may be what it waits for.
        let is_blocked = |observation: &Observation| {
            matches!(
                observation.problem,
                Problem::NoHandshake | Problem::NoNameServer
            ) && !is_at_work
        };
        if let Some(mut observation) =
            observation.filter(|observation| is_awaited || is_blocked(observation))
        {
            // Beside a process that gets on, one that waits may not be what holds the step up.
            let is_usual = matches!(
                observation.problem,
                Problem::Foreground
                    | Problem::NoAnswer
                    | Problem::WaitsForInput
                    | Problem::PipeHeld
                    | Problem::RemoteCommand
            );
            observation.is_confirmed &=
                is_awaited && !(is_at_work || is_usual && scene.request.is_running);
            observation.evidence = format!("{line}\n{}", observation.evidence)
                .trim_end()
                .to_owned();
            let is_new = !found
                .observations
                .iter()
                .any(|known| known.problem == observation.problem);
            if is_new && !(is_usual && is_at_work) {
                found.observations.push(observation);
            }
        }
        found.waits.push(line);
    }
}

/// A step that waits for systemd waits for the processes of its jobs.
fn follow_jobs(scene: &Scene, found: &mut Inspection) {
    let jobs = scene
        .ask(&["systemctl", "list-jobs", "--no-legend", "--full"])
        .unwrap_or_default();
    let running = jobs
        .lines()
        .filter(|job| job.trim_end().ends_with("running"));
    for unit in running
        .filter_map(|job| job.split_whitespace().nth(1))
        .take(3)
    {
        let Some(shown) = Shown::of(scene, unit) else {
            continue;
        };
        let root = ["ControlPID", "MainPID"]
            .iter()
            .find_map(|name| shown.get(name).parse().ok().filter(|pid| *pid > 0));
        let family = root
            .map(|root| process_tree::family(root, MAX_PROCESSES))
            .unwrap_or_default();
        let mut all = Vec::new();
        for &(pid, _) in &family {
            let is_leaf = !family.iter().any(|(_, parent)| *parent == pid);
            all.extend(read(pid, 0, &mut Delays::default()).map(|wait| Process {
                pid,
                wait,
                is_leaf,
            }));
        }
        let awaited: Vec<i32> = all.iter().map(|process| process.pid).collect();
        let mut own = Inspection::default();
        describe(scene, &all, &awaited, &mut own);
        own.observations
            .retain(|observation| observation.problem != Problem::Foreground);
        // Another job may be running beside the one that the step waits for.
        let is_sure = jobs.lines().count() == 1 && !scene.request.is_running;
        own.observations
            .iter_mut()
            .for_each(|observation| observation.is_confirmed &= is_sure);
        own.waits.insert(
            0,
            format!("{}, with Type={}", shown.describe(), shown.get("Type")),
        );
        found.observations.append(&mut own.observations);
        found.observations.push(Observation::new(
            Problem::ServiceHangs,
            unit,
            is_sure,
            own.waits.join("\n"),
        ));
    }
}
