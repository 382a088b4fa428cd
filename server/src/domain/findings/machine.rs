//! What a sample says of a machine. docs/findings.md lists the thresholds.

use dialhome_shared::api::Finding;
use dialhome_shared::metrics::{Filesystem, Program, Sample};
use dialhome_shared::units::Size;

use super::finding::finding;

/// What would make any work on it slow.
pub fn overload_findings(sample: &Sample) -> Vec<Finding> {
    [memory(sample), steal(sample), io(sample), cpu(sample)]
        .into_iter()
        .flatten()
        .collect()
}

pub fn memory(sample: &Sample) -> Option<Finding> {
    let is_short = sample
        .pressure_memory_percent
        .map_or(sample.memory_percent() >= Some(98.0), |pressure| {
            pressure >= 20.0
        });
    is_short.then(|| {
        let advice = "Give the machine or the service more memory, or stop whatever is using it; `require: { memory: … }` refuses small machines";
        finding("memory_starved", "The machine was short of memory", memory_figures(sample), advice)
    })
}

pub fn memory_figures(sample: &Sample) -> String {
    let of = |what: &str, used: Option<u64>, total: Option<u64>| {
        Some(format!(
            "{} of {} {what} in use",
            Size(used?),
            Size(total.filter(|total| *total > 0)?)
        ))
    };
    let largest = sample
        .processes
        .iter()
        .max_by_key(|program| program.memory_bytes);
    join([
        share("tasks waited for memory", sample.pressure_memory_percent),
        of(
            "memory",
            sample.memory_used_bytes,
            sample.memory_total_bytes,
        ),
        of("swap", sample.swap_used_bytes, sample.swap_total_bytes),
        largest.map(|program| {
            format!(
                "largest: {} with {}",
                name(program),
                Size(program.memory_bytes)
            )
        }),
    ])
}

pub fn steal(sample: &Sample) -> Option<Finding> {
    let stolen = sample.cpu_steal_percent.filter(|stolen| *stolen >= 25.0)?;
    Some(finding(
        "cpu_stolen",
        "The hypervisor withheld the machine's CPUs",
        format!("{stolen:.0}% of CPU time was stolen"),
        "The host is overcommitted, or a burstable instance has used its credit; move the machine or reserve CPU for it",
    ))
}

pub fn io(sample: &Sample) -> Option<Finding> {
    let waited = sample.pressure_io_percent.or(sample.cpu_iowait_percent)?;
    let paging = sample.pressure_memory_percent.unwrap_or(0.0);
    // Paging is I/O too, and then memory is the cause.
    (waited >= 40.0 && (paging < 20.0 || paging < waited / 2.0)).then(|| slow_disk(sample))
}

pub fn slow_disk(sample: &Sample) -> Finding {
    let rate = |what: &str, bytes: Option<u64>| Some(format!("{}/s {what}", Size(bytes?)));
    let evidence = join([
        share(
            "tasks waited for a disk",
            sample.pressure_io_percent.or(sample.cpu_iowait_percent),
        ),
        sample
            .disk_latency_ms
            .map(|ms| format!("{ms:.0} ms a request")),
        rate("read", sample.disk_read_bytes_per_second),
        rate("written", sample.disk_written_bytes_per_second),
    ]);
    finding(
        "io_stalled",
        "The machine's disk did not keep up",
        evidence,
        "Use a faster volume or datastore, or set up fewer machines at a time with `batch`",
    )
}

pub fn cpu(sample: &Sample) -> Option<Finding> {
    let busy = sample.cpu_percent?;
    let is_queued = sample
        .pressure_cpu_percent
        .map_or(busy >= 98.0, |pressure| {
            pressure >= if busy >= 90.0 { 40.0 } else { 60.0 }
        });
    (busy >= 70.0 && is_queued).then(|| {
        let busiest = sample.processes.iter().filter(|program| program.cpu_percent >= 10);
        let busiest: Vec<String> = busiest.map(|program| format!("{} at {}% of a CPU", name(program), program.cpu_percent)).collect();
        let evidence = join([
            Some(format!("the CPUs were {busy:.0}% busy")),
            share("tasks waited for one", sample.pressure_cpu_percent),
            sample.load1.map(|load| format!("load {load:.1}")),
        ]);
        let busiest = if busiest.is_empty() { "none that is still running".to_owned() } else { busiest.join(", ") };
        let advice = "Stop whatever is using the CPUs, or add more; `wait: { headroom: true }` delays a step until the load drops";
        finding("cpu_starved", "The machine was starved of CPU", format!("{evidence}\nbusiest: {busiest}"), advice)
    })
}

pub fn read_only(found: &Filesystem) -> Option<Finding> {
    let Filesystem { mount, kind, .. } = found;
    found.read_only.then(|| {
        let evidence = format!("{mount} ({kind}) is mounted for writing, but the kernel refuses writes, as it does after errors");
        let advice = "`dmesg` on the node has the errors; repair the disk or its connection, then check the filesystem and mount it again";
        finding("disk_read_only", format!("{mount} has become read-only"), evidence, advice)
    })
}

/// If at least `percent` of its inodes or its space is used.
pub fn exhausted(found: &Filesystem, percent: f32) -> Option<Finding> {
    let Filesystem {
        mount,
        size_bytes,
        free_bytes,
        inodes,
        free_inodes,
        ..
    } = found;
    if found.inodes_percent() >= percent && found.inodes_percent() > found.space_percent() {
        let evidence = format!(
            "{} of {} inodes are free, and {} of space",
            free_inodes.unwrap_or(0),
            inodes.unwrap_or(0),
            Size(*free_bytes)
        );
        let advice = "Delete small files, which `du --inodes -x` finds, or recreate the filesystem with more inodes";
        return Some(finding(
            "inodes_exhausted",
            format!("{mount} is out of inodes"),
            evidence,
            advice,
        ));
    }
    (found.space_percent() >= percent).then(|| {
        let evidence = format!("{} of {} is free in {mount}", Size(*free_bytes), Size(*size_bytes));
        let advice = "Free some space (`du -x` shows what uses it) or grow the disk; `require: { disk: … }` checks before a plan starts";
        finding("disk_full", format!("{mount} is full"), evidence, advice)
    })
}

/// Whether none of its [`figures`] would make a reader doubt that it is healthy.
pub fn has_room(sample: &Sample) -> bool {
    let pressures = [
        sample.pressure_cpu_percent,
        sample.pressure_memory_percent,
        sample.pressure_io_percent,
        sample.cpu_steal_percent,
    ];
    sample.cpu_percent < Some(80.0)
        && sample.memory_percent() < Some(90.0)
        && pressures.iter().all(|pressure| *pressure < Some(20.0))
        && sample.oom_kills.unwrap_or(0) == 0
        && sample
            .filesystems
            .iter()
            .all(|found| !found.read_only && found.fullness() < 90.0)
}

/// Its main figures in one line.
pub fn figures(sample: &Sample) -> String {
    let percent = |what: &str, value: Option<f32>| Some(format!("{what} {:.0}%", value?));
    let fullest = sample
        .filesystems
        .iter()
        .max_by(|one, other| one.fullness().total_cmp(&other.fullness()));
    let pressures = [
        sample.pressure_cpu_percent,
        sample.pressure_memory_percent,
        sample.pressure_io_percent,
    ];
    join([
        percent("CPU", sample.cpu_percent),
        percent("memory", sample.memory_percent()),
        percent(
            "pressure at most",
            pressures.into_iter().flatten().reduce(f32::max),
        ),
        fullest.map(|found| format!("fullest disk {:.0}% ({})", found.fullness(), found.mount)),
    ])
}

fn name(program: &Program) -> String {
    if program.count > 1 {
        format!("{} ×{}", program.name, program.count)
    } else {
        program.name.clone()
    }
}

fn share(what: &str, percent: Option<f32>) -> Option<String> {
    Some(format!("{what} {:.0}% of the time", percent?))
}

fn join<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
