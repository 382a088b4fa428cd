//! Draws figures over time in a terminal.

use dialhome_shared::api::Metric;
use dialhome_shared::metrics::Sample;
use dialhome_shared::units::{Size, Time};

const ROWS: usize = 3;
const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub struct Chart {
    title: &'static str,
    figure: fn(&Sample) -> Option<f64>,
    show: fn(f64) -> String,
    /// The least that the top of the chart stands for.
    scale: f64,
    /// Left out if it never gets this high.
    notable: f64,
}

pub fn percent(value: f64) -> String {
    format!("{value:.0}%")
}

pub fn rate(bytes: f64) -> String {
    format!("{}/s", Size(bytes as u64))
}

fn both(one: Option<u64>, other: Option<u64>) -> Option<f64> {
    Some(one? as f64 + other? as f64)
}

const fn share(title: &'static str, figure: fn(&Sample) -> Option<f64>, notable: f64) -> Chart {
    Chart {
        title,
        figure,
        show: percent,
        scale: 100.0,
        notable,
    }
}

pub const CHARTS: [Chart; 11] = [
    share("CPU", |sample| sample.cpu_percent.map(f64::from), 0.0),
    share(
        "CPU stolen",
        |sample| sample.cpu_steal_percent.map(f64::from),
        5.0,
    ),
    share(
        "CPU pressure",
        |sample| sample.pressure_cpu_percent.map(f64::from),
        10.0,
    ),
    share(
        "Memory",
        |sample| sample.memory_percent().map(f64::from),
        0.0,
    ),
    share(
        "Memory pressure",
        |sample| sample.pressure_memory_percent.map(f64::from),
        5.0,
    ),
    share(
        "Fullest disk",
        |sample| {
            sample
                .filesystems
                .iter()
                .map(|found| f64::from(found.fullness()))
                .reduce(f64::max)
        },
        0.0,
    ),
    share(
        "I/O pressure",
        |sample| sample.pressure_io_percent.map(f64::from),
        10.0,
    ),
    Chart {
        title: "Disk traffic",
        figure: |sample| {
            both(
                sample.disk_read_bytes_per_second,
                sample.disk_written_bytes_per_second,
            )
        },
        show: rate,
        scale: 1e6,
        notable: 0.0,
    },
    Chart {
        title: "Disk latency",
        figure: |sample| sample.disk_latency_ms.map(f64::from),
        show: |ms| format!("{ms:.0} ms"),
        scale: 50.0,
        notable: 50.0,
    },
    Chart {
        title: "Network",
        figure: |sample| {
            both(
                sample.network_received_bytes_per_second,
                sample.network_sent_bytes_per_second,
            )
        },
        show: rate,
        scale: 1e5,
        notable: 0.0,
    },
    Chart {
        title: "OOM kills",
        figure: |sample| sample.oom_kills.map(|kills| kills as f64),
        show: |kills| kills.to_string(),
        scale: 1.0,
        notable: 1.0,
    },
];

impl Chart {
    /// Each column has the peak of its time. A sample stands for the time since the one before, unless that is long.
    pub fn draw(
        &self,
        metrics: &[Metric],
        (from, until): (Time, Time),
        width: usize,
    ) -> Option<String> {
        let whole = until.since(from).0.max(1) as f64;
        let column = |time: Time| {
            ((time.since(from).0 as f64 / whole * width as f64) as usize).min(width - 1)
        };
        let mut columns = vec![None::<f64>; width];
        let mut last = None;
        let mut before = from;
        for Metric { time, sample } in metrics {
            let start = if time.since(before).0 <= 30_000 {
                before
            } else {
                *time
            };
            before = *time;
            let Some(value) = (self.figure)(sample) else {
                continue;
            };
            let end = column(*time);
            for peak in &mut columns[(column(start) + usize::from(start > from)).min(end)..=end] {
                *peak = Some(peak.map_or(value, |peak| peak.max(value)));
            }
            last = Some(value);
        }
        let peak = columns
            .iter()
            .flatten()
            .copied()
            .reduce(f64::max)
            .filter(|peak| *peak >= self.notable)?;
        let mut text = format!(
            "{}: last {}, peak {}\n",
            self.title,
            (self.show)(last?),
            (self.show)(peak)
        );
        for row in (0..ROWS).rev() {
            let cell = |value: &Option<f64>| {
                let eighths = value.map_or(0, |value| {
                    ((value / peak.max(self.scale) * (ROWS * 8) as f64).round() as usize).max(1)
                });
                LEVELS[eighths.saturating_sub(row * 8).min(8)]
            };
            text += &format!(
                "│{}\n",
                columns.iter().map(cell).collect::<String>().trim_end()
            );
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_stays_a_gap() {
        let metric = |(second, cpu): (i64, f32)| Metric {
            time: Time(second * 1000),
            sample: Sample {
                cpu_percent: Some(cpu),
                ..Sample::default()
            },
        };
        let metrics = [(0, 0.0), (20, 50.0), (90, 100.0)].map(metric);
        let drawn = CHARTS[0]
            .draw(&metrics, (Time(0), Time(100_000)), 10)
            .unwrap();
        assert_eq!(
            drawn,
            "CPU: last 100%, peak 100%\n│         █\n│▄▄▄      █\n│███      █\n"
        );
        assert_eq!(CHARTS[1].draw(&metrics, (Time(0), Time(1)), 10), None);
    }
}
