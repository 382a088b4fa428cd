//! Readings of a node's resources. All of it is untrusted, and what a node cannot tell is absent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::causes::Inspection;
use crate::text;
use crate::units::Time;

pub const MAX_FILESYSTEMS: usize = 16;
pub const MAX_PROCESSES: usize = 5;
pub const MAX_DEVICES: usize = 16;
pub const MAX_CPUS: usize = 512;
const MAX_LABEL: usize = 100;
/// Filesystems that cannot be written to, and are full from the day that they are made.
pub const IMAGE_KINDS: &[&str] = &[
    "squashfs",
    "erofs",
    "iso9660",
    "cramfs",
    "romfs",
    "composefs",
    "fuse.squashfuse",
    "fuse.squashfuse_ll",
    "fuse.snapfuse",
    "fuse.erofsfuse",
    "fuse.fuseiso",
];

/// Declares each figure once, with the step to which it is rounded when stored. Its place in the
/// list is its number in stored blocks, so add only at the end.
macro_rules! sample {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $step:expr,)*) => {
        /// One reading. Rates and shares are averages since the reading before.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
        #[serde(default)]
        pub struct Sample {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$type>,)*
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub filesystems: Vec<Filesystem>,
            /// The busiest, and the largest. Listed only while the machine has something to do.
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub processes: Vec<Program>,
        }

        impl Sample {
            /// The name and the step of each figure.
            pub const FIGURES: &[(&str, f64)] = &[$((stringify!($name), $step)),*];

            pub fn figures(&self) -> Vec<Option<f64>> {
                vec![$(self.$name.map(|figure| figure as f64)),*]
            }

            pub fn from_figures(mut figures: impl Iterator<Item = Option<f64>>) -> Self {
                Self { $($name: figures.next().flatten().map(|figure| figure as $type),)* ..Self::default() }
            }
        }
    };
}

sample! {
    /// Of all CPUs together, 0 to 100, without iowait and steal.
    cpu_percent: f32 = 0.1,
    cpu_iowait_percent: f32 = 0.1,
    /// Time that the hypervisor gave to others.
    cpu_steal_percent: f32 = 0.1,
    /// The share of time in which some task waited for a CPU.
    pressure_cpu_percent: f32 = 0.1,
    pressure_memory_percent: f32 = 0.1,
    pressure_io_percent: f32 = 0.1,
    /// All but what is available without swapping.
    memory_used_bytes: u64 = 1024.0,
    memory_total_bytes: u64 = 1024.0,
    swap_used_bytes: u64 = 1024.0,
    swap_total_bytes: u64 = 1024.0,
    oom_kills: u64 = 1.0,
    /// Of the root filesystem, unless it is a read-only image; space kept back for root counts as used.
    disk_used_bytes: u64 = 1024.0,
    disk_total_bytes: u64 = 1024.0,
    disk_read_bytes_per_second: u64 = 512.0,
    disk_written_bytes_per_second: u64 = 512.0,
    /// The mean time of a request, on the slowest disk that completed one.
    disk_latency_ms: f32 = 0.1,
    /// Over the hardware's interfaces, and none that is stacked on them.
    network_received_bytes_per_second: u64 = 1.0,
    network_sent_bytes_per_second: u64 = 1.0,
    network_errors: u64 = 1.0,
    load1: f32 = 0.01,
    load5: f32 = 0.01,
    load15: f32 = 0.01,
    /// How far the node's clock is ahead of the server's.
    clock_skew_ms: i64 = 1.0,
    round_trip_ms: f32 = 0.1,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Filesystem {
    pub mount: String,
    pub kind: String,
    pub size_bytes: u64,
    /// For users other than root.
    pub free_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inodes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_inodes: Option<u64>,
    /// It is mounted for writing, but the kernel has stopped that, as it does after errors.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

/// All processes of one name. Their arguments are never read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Program {
    pub name: String,
    pub count: u32,
    /// 100 is one CPU.
    pub cpu_percent: u32,
    pub memory_bytes: u64,
}

/// The kernel's counters since boot, from which rates are worked out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// For each CPU, hundredths of a second in each of [`Self::MODES`].
    pub cpus: Vec<Vec<u64>>,
    /// Microseconds in which some task waited for a CPU, for memory, for I/O.
    pub pressure: [Option<u64>; 3],
    pub oom_kills: Option<u64>,
    /// Requests, sectors and milliseconds of reading, then of writing.
    pub disks: BTreeMap<String, [u64; 6]>,
    /// Bytes and errors in receiving, then in sending.
    pub networks: BTreeMap<String, [u64; 4]>,
}

/// What one attempt at a step used, with the processes that it waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Usage {
    pub cpu_ms: u64,
    /// Of its largest process.
    pub peak_memory_bytes: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// How the machine fared during an attempt that failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineState {
    pub duration_ms: u64,
    pub cpus: u32,
    /// Rates are over the whole attempt; the rest is as found at its end.
    pub sample: Sample,
    pub cause: Option<Cause>,
    /// Absent from an agent of 0.1.0, and after an attempt that was to be followed by another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Inspection>,
    /// When it ended: in which boot, and how far into it.
    pub boot_id: String,
    pub ended_ms: u64,
    /// Worked out by the server.
    pub ended_at: Option<Time>,
}

/// What only the action can know of its failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    ServiceFailed,
    RequirementUnmet,
    /// `on_unreachable` has acted.
    LinkCut,
    // What `settle` has found.
    UnitFailed,
    UnitRestarting,
    KilledForMemory,
    Rebooted,
    #[serde(other)]
    Unknown,
}

/// `None` if there is no whole.
pub fn percent(part: Option<u64>, whole: Option<u64>) -> Option<f32> {
    Some(part? as f32 * 100.0 / whole.filter(|whole| *whole > 0)? as f32)
}

impl Sample {
    pub fn memory_percent(&self) -> Option<f32> {
        percent(self.memory_used_bytes, self.memory_total_bytes)
    }

    pub fn disk_percent(&self) -> Option<f32> {
        percent(self.disk_used_bytes, self.disk_total_bytes)
    }

    /// Cuts its lists and names to the sizes that are kept, and drops the images that older agents list.
    pub fn bound(&mut self) {
        let is_image = |found: &Filesystem| IMAGE_KINDS.contains(&&*found.kind);
        if self
            .filesystems
            .iter()
            .any(|found| found.mount == "/" && is_image(found))
        {
            self.disk_used_bytes = None;
            self.disk_total_bytes = None;
        }
        self.filesystems.retain(|found| !is_image(found));
        self.filesystems.truncate(MAX_FILESYSTEMS);
        self.processes.truncate(MAX_PROCESSES);
        let mounts = self
            .filesystems
            .iter_mut()
            .flat_map(|found| [&mut found.mount, &mut found.kind]);
        for label in mounts.chain(self.processes.iter_mut().map(|program| &mut program.name)) {
            if label.len() > MAX_LABEL {
                *label = text::shorten(label, MAX_LABEL);
            }
        }
    }
}

impl Filesystem {
    pub fn space_percent(&self) -> f32 {
        percent(
            Some(self.size_bytes.saturating_sub(self.free_bytes)),
            Some(self.size_bytes),
        )
        .unwrap_or(0.0)
    }

    pub fn inodes_percent(&self) -> f32 {
        percent(self.free_inodes, self.inodes).map_or(0.0, |free| 100.0 - free)
    }

    /// Of space and inodes, the scarcer.
    pub fn fullness(&self) -> f32 {
        self.space_percent().max(self.inodes_percent())
    }

    /// The order in which to keep them, where there is no room for all.
    pub fn worst_first(&self, other: &Self) -> std::cmp::Ordering {
        other
            .read_only
            .cmp(&self.read_only)
            .then(other.fullness().total_cmp(&self.fullness()))
    }
}

impl Totals {
    pub const MODES: [&str; 8] = [
        "user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal",
    ];

    pub fn is_bounded(&self) -> bool {
        let names = self.disks.keys().chain(self.networks.keys());
        self.cpus.len() <= MAX_CPUS
            && self
                .cpus
                .iter()
                .all(|modes| modes.len() <= Self::MODES.len())
            && self.disks.len().max(self.networks.len()) <= MAX_DEVICES
            && names.into_iter().all(|name| name.len() <= MAX_LABEL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_an_older_agent_lists_is_dropped() {
        let full = |mount: &str, kind: &str| Filesystem {
            mount: mount.to_owned(),
            kind: kind.to_owned(),
            size_bytes: 9,
            ..Filesystem::default()
        };
        let filesystems = vec![
            full("/", "squashfs"),
            full("/cd", "iso9660"),
            full("/var", "ext4"),
        ];
        let mut sample = Sample {
            filesystems,
            disk_used_bytes: Some(9),
            ..Sample::default()
        };
        sample.bound();
        assert_eq!(
            sample,
            Sample {
                filesystems: vec![full("/var", "ext4")],
                ..Sample::default()
            }
        );
    }
}
