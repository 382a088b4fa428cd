//! Reads the kernel's counters and gauges from the text of `/proc`.

use std::fs::File;
use std::io::Read;

use dialhome_shared::collect::Insert;
use dialhome_shared::metrics::{MAX_CPUS, MAX_DEVICES, Sample, Totals};

use super::{disks, interfaces};

/// Empty if there is no such file.
pub fn read(path: &str) -> String {
    // With room from the start, most files take one call; `/proc` reports no sizes.
    let mut bytes = Vec::with_capacity(8 << 10);
    let _ = File::open(path).and_then(|file| file.take(4 << 20).read_to_end(&mut bytes));
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_ascii_whitespace()
        .map_while(|word| word.parse().ok())
        .collect()
}

/// The first number after `key` at the start of a line.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_ascii_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

pub fn oom_kills(read: impl Fn(&str) -> String) -> Option<u64> {
    field(&read("/proc/vmstat"), "oom_kill ")
}

pub fn totals() -> Totals {
    parse_totals(read, interfaces::counted(), disks::is_stacked)
}

fn parse_totals(
    read: impl Fn(&str) -> String,
    interfaces: Option<Vec<String>>,
    is_stacked: impl Fn(&str) -> bool,
) -> Totals {
    let stat = read("/proc/stat");
    let cpus = stat.lines().filter_map(|line| {
        let (number, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        (!number.is_empty()).then(|| {
            numbers(times)
                .into_iter()
                .take(Totals::MODES.len())
                .collect()
        })
    });
    let pressure = [
        "/proc/pressure/cpu",
        "/proc/pressure/memory",
        "/proc/pressure/io",
    ]
    .map(|path| {
        read(path)
            .lines()
            .next()?
            .rsplit_once("total=")?
            .1
            .parse()
            .ok()
    });
    Totals {
        cpus: cpus.take(MAX_CPUS).collect(),
        pressure,
        oom_kills: oom_kills(&read),
        disks: disk_totals(&read("/proc/diskstats"), is_stacked),
        networks: network_totals(&read("/proc/net/dev"), interfaces),
    }
}

fn network_totals(text: &str, counted: Option<Vec<String>>) -> Devices<4> {
    let lines = text.lines().filter_map(|line| {
        let (name, counts) = line.trim_start().rsplit_once(':')?;
        let [
            received,
            _,
            errors_in,
            _,
            _,
            _,
            _,
            _,
            sent,
            _,
            errors_out,
            ..,
        ] = numbers(counts)[..]
        else {
            return None;
        };
        Some((name.to_owned(), [received, errors_in, sent, errors_out]))
    });
    let mut all: Devices<4> = lines.inserted();
    let guess = || {
        all.keys()
            .filter(|name| interfaces::seems_counted(name))
            .cloned()
            .collect()
    };
    let counted = counted.unwrap_or_else(guess);
    counted
        .iter()
        .filter_map(|name| all.remove_entry(name))
        .take(MAX_DEVICES)
        .inserted()
}

fn disk_totals(text: &str, is_stacked: impl Fn(&str) -> bool) -> Devices<6> {
    let lines = text.lines().filter_map(|line| {
        let name = line.split_ascii_whitespace().nth(2)?;
        let [reads, _, read, reading, writes, _, written, writing, ..] =
            numbers(line.split_once(name)?.1)[..]
        else {
            return None;
        };
        Some((name, [reads, read, reading, writes, written, writing]))
    });
    let all: Vec<(&str, [u64; 6])> = lines.collect();
    let names: Vec<&str> = all.iter().map(|(name, _)| *name).collect();
    let counted = disks::counted(&names, is_stacked);
    let chosen = all.into_iter().filter(|(name, _)| counted.contains(name));
    chosen
        .take(MAX_DEVICES)
        .map(|(name, counts)| (name.to_owned(), counts))
        .inserted()
}

/// The sample for the time between two readings, with memory and load as they are now.
pub fn sample(
    before: &Totals,
    now: &Totals,
    seconds: f64,
    read: impl Fn(&str) -> String,
) -> Sample {
    let seconds = seconds.max(0.001);
    let tenths = |value: f64| (value * 10.0).round() as f32 / 10.0;
    let in_mode = |mode: usize| {
        let rises = now
            .cpus
            .iter()
            .zip(&before.cpus)
            .map(|(now, before)| Some(now.get(mode)?.saturating_sub(*before.get(mode)?)));
        rises.sum::<Option<u64>>()
    };
    let ticks: u64 = (0..Totals::MODES.len()).filter_map(in_mode).sum();
    let share = |part: Option<u64>| {
        Some(tenths(
            part.filter(|_| ticks > 0)? as f64 * 100.0 / ticks as f64,
        ))
    };
    let pressure = |which: usize| {
        let waited = now.pressure[which]?.saturating_sub(before.pressure[which]?);
        Some(tenths((waited as f64 / 1e4 / seconds).min(100.0)))
    };
    let disks = rises(&before.disks, &now.disks);
    let networks = rises(&before.networks, &now.networks);
    let rate =
        |total: Option<u64>, unit: f64| total.map(|total| (total as f64 * unit / seconds) as u64);
    let latencies = disks
        .iter()
        .filter(|disk| disk[0] + disk[3] > 0)
        .map(|disk| (disk[2] + disk[5]) as f64 / (disk[0] + disk[3]) as f64);

    let memory = read("/proc/meminfo");
    let load = read("/proc/loadavg");
    let bytes = |key| field(&memory, key).map(|kibibytes| kibibytes.saturating_mul(1024));
    let used = |total, free| Some(bytes(total)?.saturating_sub(bytes(free)?));
    let load = |which| load.split(' ').nth(which)?.parse().ok();
    Sample {
        cpu_percent: share(Some([0, 1, 2, 5, 6].into_iter().filter_map(in_mode).sum())),
        cpu_iowait_percent: share(in_mode(4)),
        cpu_steal_percent: share(in_mode(7)),
        pressure_cpu_percent: pressure(0),
        pressure_memory_percent: pressure(1),
        pressure_io_percent: pressure(2),
        memory_used_bytes: used("MemTotal:", "MemAvailable:"),
        memory_total_bytes: bytes("MemTotal:"),
        swap_used_bytes: used("SwapTotal:", "SwapFree:"),
        swap_total_bytes: bytes("SwapTotal:"),
        oom_kills: now
            .oom_kills
            .zip(before.oom_kills)
            .map(|(now, before)| now.saturating_sub(before)),
        disk_read_bytes_per_second: rate(sum(&disks, &[1]), 512.0),
        disk_written_bytes_per_second: rate(sum(&disks, &[4]), 512.0),
        disk_latency_ms: latencies.reduce(f64::max).map(tenths),
        network_received_bytes_per_second: rate(sum(&networks, &[0]), 1.0),
        network_sent_bytes_per_second: rate(sum(&networks, &[2]), 1.0),
        network_errors: sum(&networks, &[1, 3]),
        load1: load(0),
        load5: load(1),
        load15: load(2),
        ..Sample::default()
    }
}

type Devices<const N: usize> = std::collections::BTreeMap<String, [u64; N]>;

/// A counter that has wrapped or been reset counts as still.
fn rises<const N: usize>(before: &Devices<N>, now: &Devices<N>) -> Vec<[u64; N]> {
    let rise = |(name, now): (&String, &[u64; N])| {
        before
            .get(name)
            .map(|before| std::array::from_fn(|index| now[index].saturating_sub(before[index])))
    };
    now.iter().filter_map(rise).collect()
}

fn sum<const N: usize>(devices: &[[u64; N]], columns: &[usize]) -> Option<u64> {
    devices
        .iter()
        .flat_map(|device| columns.iter().map(|column| device[*column]))
        .reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kernel with no pressure, steal or count of OOM kills, `n` seconds after boot.
    fn old_kernel(n: u64) -> impl Fn(&str) -> String {
        move |path| match path {
            "/proc/stat" => format!(
                "cpu  9 9 9 9\ncpu0 {} 0 0 {} {}\nintr 5",
                25 * n,
                70 * n,
                5 * n
            ),
            "/proc/diskstats" => ["nvme0n1", "nvme0n1p1", "nvme0n10", "loop0"]
                .map(|name| format!(" 259 0 {name} {n} 0 {} {} 0 0 0 0 0 0 0\n", 2 * n, 7 * n))
                .concat(),
            _ => String::new(),
        }
    }

    fn totals(read: impl Fn(&str) -> String) -> Totals {
        parse_totals(read, None, |_| false)
    }

    #[test]
    fn what_a_kernel_lacks_is_absent_and_no_disk_counts_twice() {
        let found = sample(
            &totals(old_kernel(10)),
            &totals(old_kernel(12)),
            2.0,
            old_kernel(12),
        );
        let expected = Sample {
            cpu_percent: Some(25.0),
            cpu_iowait_percent: Some(5.0),
            disk_read_bytes_per_second: Some(2048),
            disk_written_bytes_per_second: Some(0),
            disk_latency_ms: Some(7.0),
            ..Sample::default()
        };
        assert_eq!(found, expected);
        let nothing = |_: &str| String::new();
        assert_eq!(
            sample(&totals(nothing), &totals(nothing), 1.0, nothing),
            Sample::default()
        );
    }
}
