//! What a plan can ask of a machine before it goes on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::facts::Facts;
use crate::metrics::Sample;
use crate::text;
use crate::units::Size;

/// The kernel keeps some of a machine's memory out of the total that it reports.
const MEMORY_PERCENT_SEEN: u64 = 88;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Requirement {
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    /// Free space, by path.
    pub disk: BTreeMap<String, Size>,
    /// Any of these.
    pub arch: Vec<String>,
    pub os: Vec<String>,
}

impl Requirement {
    /// Wanted and found, for each fact that falls short. Free space is no fact.
    pub fn unmet(&self, facts: &Facts) -> Vec<String> {
        let mut unmet = Vec::new();
        let mut fault = |wanted: String, found: Option<String>| {
            unmet.push(format!(
                "wanted {wanted}, found {}",
                found.as_deref().unwrap_or("no way to tell")
            ));
        };
        if let Some(cpus) = self.cpus.filter(|cpus| facts.cpus < Some(*cpus)) {
            fault(
                text::count(cpus as usize, "CPU"),
                facts.cpus.map(|cpus| cpus.to_string()),
            );
        }
        if let Some(memory) = self
            .memory
            .filter(|size| facts.memory < Some(size.0 / 100 * MEMORY_PERCENT_SEEN))
        {
            fault(
                format!("{memory} of memory"),
                facts.memory.map(|bytes| Size(bytes).to_string()),
            );
        }
        let is_arch = |arch: &String| Some(as_uname(arch)) == facts.arch.as_deref();
        if !self.arch.is_empty() && !self.arch.iter().any(is_arch) {
            fault(
                format!("the architecture {}", self.arch.join(" or ")),
                facts.arch.clone(),
            );
        }
        let release = facts
            .os
            .as_ref()
            .map(|os| format!("{os} {}", facts.os_version.as_deref().unwrap_or_default()));
        let is_os = |os: &String| {
            let rest = release
                .as_ref()
                .and_then(|release| release.strip_prefix(&os.to_lowercase()));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '.']))
        };
        if !self.os.is_empty() && !self.os.iter().any(is_os) {
            fault(format!("the OS {}", self.os.join(" or ")), release);
        }
        unmet
    }
}

fn as_uname(arch: &str) -> &str {
    match arch {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    }
}

/// The most pressure, in percent, under which a machine counts as having room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headroom {
    pub cpu: Option<u8>,
    pub memory: Option<u8>,
    pub io: Option<u8>,
}

impl Headroom {
    pub const USUAL: Self = Self {
        cpu: Some(25),
        memory: Some(10),
        io: Some(25),
    };

    /// Where the kernel reports no pressure, the nearest figure stands in for it.
    pub fn lacking(self, sample: &Sample) -> Vec<String> {
        let beyond = |used: Option<f32>| used.map(|used| ((used - 90.0) * 10.0).max(0.0));
        let figures = [
            (
                "CPU",
                self.cpu,
                sample.pressure_cpu_percent.or(beyond(sample.cpu_percent)),
            ),
            (
                "memory",
                self.memory,
                sample
                    .pressure_memory_percent
                    .or(beyond(sample.memory_percent())),
            ),
            (
                "I/O",
                self.io,
                sample.pressure_io_percent.or(sample.cpu_iowait_percent),
            ),
        ];
        let lacks = figures
            .into_iter()
            .filter_map(|(what, most, found)| match (most?, found) {
                (_, None) => Some(format!("{what} pressure cannot be read")),
                (most, Some(found)) => (found > f32::from(most))
                    .then(|| format!("{what} pressure is {found:.0}%, over {most}%")),
            });
        lacks.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_taken_for_what_it_was_sold_as() {
        let text = |text: &str| Some(text.to_owned());
        let facts = Facts {
            memory: Some(3900 << 20),
            arch: text("x86_64"),
            os: text("ubuntu"),
            os_version: text("24.04"),
            ..Facts::default()
        };
        let unmet = |json| {
            serde_json::from_str::<Requirement>(json)
                .unwrap()
                .unmet(&facts)
        };
        assert_eq!(
            unmet(r#"{"memory": "4GiB", "arch": ["amd64"], "os": ["debian", "Ubuntu 24"]}"#),
            [""; 0]
        );
        assert_eq!(
            unmet(r#"{"cpus": 1, "memory": "5GiB", "os": ["ubuntu 2"]}"#),
            [
                "wanted 1 CPU, found no way to tell",
                "wanted 5 GiB of memory, found 3.8 GiB",
                "wanted the OS ubuntu 2, found ubuntu 24.04"
            ]
        );
    }
}
