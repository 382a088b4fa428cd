//! Why a step failed: what its output lets one suspect, and what the node has then found. Pure.

mod flow;
mod pattern;
mod problem;
mod reading;
pub mod signatures;
mod silence;
pub mod subjects;
mod suspect;
mod transcript;

use serde::{Deserialize, Serialize};

use crate::text;
pub use flow::always_runs;
pub use problem::Problem;
pub use reading::suspects;
pub use suspect::Suspect;
pub use transcript::{Line, TAIL_BYTES, Transcript, lines, speaker};

/// What a node has found out about a step, or about itself. All of it is untrusted, and masked like output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inspection {
    /// The likeliest cause first.
    pub observations: Vec<Observation>,
    /// What each of the step's processes was waiting for.
    pub waits: Vec<String>,
    /// What was suspected, and was not so when the node looked.
    pub ruled_out: Vec<String>,
    /// The node has got as far as reading the output, so the server need not.
    pub has_read_output: bool,
    pub delays: Option<Delays>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub problem: Problem,
    /// The name, path or address that it is about. Empty if that is not known.
    pub subject: String,
    pub is_confirmed: bool,
    /// A line each.
    pub evidence: String,
}

/// What the step's own processes have had from the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delays {
    /// Of its living threads, the longest that one was ready to run and got no CPU.
    pub cpu_wait_ms: u64,
    pub cpu_ms: u64,
    /// The part of that which was used by processes that have ended, and whose waits the kernel has forgotten.
    pub ended_cpu_ms: u64,
    /// The machine's threads that were ready to run at the end.
    pub runnable: u64,
    /// Read from a disk or written to one.
    pub disk_bytes: u64,
    pub major_faults: u64,
    /// Whether processes were still there to be looked at.
    pub is_seen: bool,
    /// None of them wanted a CPU when they were looked at.
    pub is_idle: bool,
    pub waits_for_disk: bool,
    pub waits_for_memory: bool,
}

impl Observation {
    pub fn new(problem: Problem, subject: &str, is_confirmed: bool, evidence: String) -> Self {
        Self {
            problem,
            subject: subject.to_owned(),
            is_confirmed,
            evidence,
        }
    }
}

impl Inspection {
    /// As JSON. It must fit the space that is set aside for a step's result.
    pub const MAX_BYTES: usize = 6 << 10;
    pub const MAX_OBSERVATIONS: usize = 8;
    const MAX_LINES: usize = 12;

    /// What a process was seen to wait for comes before what its output suggests, unless only that is confirmed.
    pub fn add_probes(&mut self, probed: Self) {
        self.has_read_output = probed.has_read_output;
        self.ruled_out = probed.ruled_out;
        for observation in probed.observations {
            let code = observation.problem.code();
            let is_settled = self.observations.iter().any(|seen| seen.is_confirmed);
            match self
                .observations
                .iter_mut()
                .find(|seen| seen.problem.code() == code)
            {
                Some(seen) if !observation.subject.is_empty() && observation.is_confirmed => {
                    seen.subject = observation.subject;
                    seen.evidence = format!("{}\n{}", seen.evidence, observation.evidence)
                        .trim_end()
                        .to_owned();
                }
                Some(_) => {}
                None if is_settled => {}
                None if observation.is_confirmed => self.observations.insert(0, observation),
                None => self.observations.push(observation),
            }
        }
    }

    pub fn texts(&mut self) -> Vec<&mut String> {
        let mut texts: Vec<&mut String> = self.waits.iter_mut().collect();
        texts.extend(&mut self.ruled_out);
        for observation in &mut self.observations {
            texts.push(&mut observation.subject);
            texts.push(&mut observation.evidence);
        }
        texts
    }

    /// Cuts it to the size that is kept, the least important parts first. Mask it before, since a secret that is cut is not recognised.
    pub fn bound(&mut self) {
        self.observations.truncate(Self::MAX_OBSERVATIONS);
        self.waits.truncate(Self::MAX_LINES);
        self.ruled_out.truncate(Self::MAX_LINES);
        for observation in &mut self.observations {
            observation.subject = text::shorten(&observation.subject, 150);
            observation.evidence = text::shorten(&observation.evidence, 2400);
        }
        for line in self.waits.iter_mut().chain(&mut self.ruled_out) {
            *line = text::shorten(line, 300);
        }
        while serde_json::to_vec(self).is_ok_and(|json| json.len() > Self::MAX_BYTES) {
            if self.ruled_out.pop().is_none() && self.waits.pop().is_none() {
                self.observations.pop();
            }
        }
    }
}
