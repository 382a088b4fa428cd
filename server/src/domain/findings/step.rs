//! Why a step failed, or does not end.

use dialhome_shared::api::{Finding, StepResult};
use dialhome_shared::causes::{self, Inspection, Line, Observation, Problem, Transcript};
use dialhome_shared::metrics::{Cause, Filesystem, MachineState, Sample};
use dialhome_shared::step::Status;
use dialhome_shared::text;

use super::finding::{about, finding, observed};
use super::strain::{self, LEAST_SLOW_MS};
use super::{guarded, machine};

const WAITED: [&str; 5] = [
    "timed out",
    "timeout",
    "time-out",
    "deadline exceeded",
    "start operation",
];
const NO_SPACE: [&str; 5] = [
    "no space left",
    "enough free space",
    "disk is full",
    "disk full",
    "more space on the",
];
/// Of a step's last lines, how many are looked at for words of a wait, a kill or a full disk.
const LINES_JUDGED: usize = 30;

pub struct Evidence<'a> {
    pub step: &'a StepResult,
    /// For a step that is running, the machine and the step's processes as they are now.
    pub machine_state: Option<&'a MachineState>,
    /// The end of its output.
    pub lines: &'a [Line],
}

impl Evidence<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let node = self.step.ran_on.as_ref().unwrap_or(&self.step.node);
        if let Some(found) =
            guarded::finding_of(self.step, self.cause(), &self.last_lines(LINES_JUDGED))
        {
            return about(node, Some(self.step.number), [found]);
        }
        let by_figures = [
            self.requirement(),
            self.oom(),
            self.read_only_disk(),
            self.full_disk(),
        ];
        let mut found: Vec<Finding> = by_figures.into_iter().flatten().collect();
        // What the output says next, such as that a file is missing, follows from those.
        if found.is_empty() {
            found.extend(self.observations().iter().filter_map(observed));
        }
        if self.cause() == Some(Cause::ServiceFailed) {
            self.add_service_log(&mut found);
        }
        // A step that waits for something else, such as a lock, would not have ended on an idle machine either.
        let is_explained = found
            .iter()
            .any(|one| one.confirmed && !["oom_killed", "service_failed"].contains(&&*one.code));
        if let Some(state) = self
            .machine_state
            .filter(|_| self.was_slow() && !is_explained)
        {
            found.extend(strain::findings(state, self.step.usage));
        }
        about(node, Some(self.step.number), found)
    }

    /// What can be said of the machine, whether or not it is to blame.
    pub fn machine(&self, found: &[Finding]) -> String {
        let Some(MachineState {
            sample,
            duration_ms,
            ..
        }) = self.machine_state
        else {
            return "The node has no metrics for it".to_owned();
        };
        // Over a moment, the start of the step's own processes is all the load there is.
        let sample = &match *duration_ms < LEAST_SLOW_MS {
            true => Sample {
                cpu_percent: None,
                cpu_steal_percent: None,
                pressure_cpu_percent: None,
                pressure_memory_percent: None,
                pressure_io_percent: None,
                ..sample.clone()
            },
            false => sample.clone(),
        };
        let is_blamed = found.iter().any(|one| {
            ["disk_", "inodes_", "memory_", "oom_", "cpu_", "io_"]
                .iter()
                .any(|start| one.code.starts_with(start))
        });
        let state = match machine::has_room(sample) {
            _ if is_blamed => "was under strain",
            true => "was healthy",
            false => "was heavily used, but nothing ties this failure to that",
        };
        let subject = match &self.step.ran_on {
            Some(other) => format!("{other}, which ran the step,"),
            None => "The machine".to_owned(),
        };
        format!("{subject} {state}: {}", machine::figures(sample))
    }

    pub fn inspection(&self) -> Option<&Inspection> {
        self.machine_state?.inspection.as_ref()
    }

    pub fn last_lines(&self, count: usize) -> Vec<String> {
        let last = &self.lines[self.lines.len().saturating_sub(count)..];
        last.iter()
            .map(|line| text::shorten(&line.text, 400))
            .collect()
    }

    /// The node's, or else what its output lets the server suspect: the agent may be old, or its inspector cut short.
    fn observations(&self) -> Vec<Observation> {
        let mut found = self.inspection().cloned().unwrap_or_default();
        if found.has_read_output || self.step.status == Status::Interrupted {
            return found.observations;
        }
        let is_running = !self.step.status.is_final();
        let mut suspects = causes::suspects(&Transcript {
            lines: self.lines.to_vec(),
            message: self.step.message.clone(),
            exit_code: self.step.exit_code,
            has_timed_out: is_running || self.step.status == Status::TimedOut,
            command: self.step.name.clone(),
            is_command_unknown: true,
            ..Transcript::default()
        });
        // An error that a running step has printed has not stopped it, unless it says that it waits.
        suspects.retain(|suspect| {
            !suspect.needs_proof && (!is_running || suspect.problem == Problem::PackageLock)
        });
        // With no line to show, only the likeliest of several is worth a word.
        if suspects.first().is_some_and(|first| first.place.is_none()) {
            suspects.truncate(1);
        }
        let observations = suspects.into_iter().map(|suspect| {
            Observation::new(
                suspect.problem,
                &suspect.subject,
                suspect.is_witnessed && suspect.is_last_word,
                suspect.quotation,
            )
        });
        found.add_probes(Inspection {
            observations: observations.collect(),
            ..Inspection::default()
        });
        found.observations
    }

    /// A `service` step has printed the unit's status and the end of its log.
    fn add_service_log(&self, found: &mut Vec<Finding>) {
        let problem = Problem::ServiceFailed;
        let named = found
            .extract_if(.., |one| one.code == problem.code())
            .find(|one| one.confirmed);
        let evidence = match self.last_lines(LINES_JUDGED).join("\n") {
            log if log.is_empty() => self.step.message.clone(),
            log => log,
        };
        let summary = named.map_or_else(|| problem.summary(""), |named| named.summary);
        found.push(finding(problem.code(), summary, evidence, problem.advice()));
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        let last = self.lines.iter().rev().take(LINES_JUDGED);
        last.map(|line| &line.text).chain([&self.step.message])
    }

    fn said(&self, signs: &[&str]) -> Option<String> {
        let mut texts = self.texts();
        let line =
            texts.find(|line| signs.iter().any(|sign| line.to_lowercase().contains(sign)))?;
        Some(text::shorten(line, 400))
    }

    fn cause(&self) -> Option<Cause> {
        self.machine_state?.cause
    }

    fn was_slow(&self) -> bool {
        // 124 is the code of `timeout`, and 28 that of curl when it gives up.
        self.step.status != Status::Failed
            || matches!(self.step.exit_code, Some(124 | 28))
            || self.said(&WAITED).is_some()
    }

    fn requirement(&self) -> Option<Finding> {
        (self.cause() == Some(Cause::RequirementUnmet))
            .then(|| requirement_unmet(&self.step.message))
    }

    fn oom(&self) -> Option<Finding> {
        let sample = &self.machine_state?.sample;
        let kills = sample.oom_kills.filter(|kills| *kills > 0)?;
        let was_hit = self.step.exit_code == Some(137)
            || self
                .said(&["killed", "oom-kill", "signal 9", "signal=kill"])
                .is_some();
        was_hit.then(|| {
            let peak = self.step.usage.map(|usage| {
                format!(
                    "; the step's largest process reached {}",
                    dialhome_shared::units::Size(usage.peak_memory_bytes)
                )
            });
            let evidence = format!(
                "{} during the step{}\n{}",
                text::count(kills as usize, "OOM kill"),
                peak.unwrap_or_default(),
                machine::memory_figures(sample)
            );
            finding(
                "oom_killed",
                "The kernel killed a process for lack of memory",
                evidence,
                "Give the machine more memory or swap, or raise the limit of the process's cgroup",
            )
        })
    }

    fn names(&self, found: &Filesystem) -> bool {
        let path = format!("{}/", found.mount);
        let mut texts = self.texts().chain([&self.step.name]);
        found.mount != "/" && texts.any(|text| text.contains(&path))
    }

    /// Only for a step that was refused a write, and not on another filesystem that it names.
    fn read_only_disk(&self) -> Option<Finding> {
        let complaint = self.said(&["read-only file system"])?;
        let filesystems = &self.machine_state?.sample.filesystems;
        let named = filesystems
            .iter()
            .filter(|found| self.names(found))
            .max_by_key(|found| found.read_only);
        let found =
            machine::read_only(named.or(filesystems.iter().find(|found| found.mount == "/"))?)?;
        Some(Finding {
            evidence: format!("{}\n{complaint}", found.evidence),
            ..found
        })
    }

    /// A full disk that the step has no dealings with explains nothing.
    fn full_disk(&self) -> Option<Finding> {
        let complaint = self.said(&NO_SPACE);
        let filesystems = || {
            self.machine_state
                .into_iter()
                .flat_map(|machine_state| &machine_state.sample.filesystems)
        };
        // Tools remove what they had half written.
        let percent = if complaint.is_some() { 90.0 } else { 99.9 };
        let suspects = filesystems()
            .filter(|found| self.names(found))
            .chain(filesystems().filter(|found| {
                complaint.is_some() || found.mount == "/" && found.free_bytes == 0
            }));
        let found = suspects
            .into_iter()
            .find_map(|found| machine::exhausted(found, percent))
            .filter(|_| complaint.is_some() || self.step.exit_code != Some(127))?;
        Some(Finding {
            evidence: [found.evidence]
                .into_iter()
                .chain(complaint.clone())
                .collect::<Vec<_>>()
                .join("\n"),
            ..found
        })
    }
}

pub fn requirement_unmet(evidence: &str) -> Finding {
    finding(
        "requirement_unmet",
        "A machine does not meet the stage's requirements",
        evidence,
        "Use machines that meet `require`, or lower it; none of the stage's steps ran there",
    )
}
