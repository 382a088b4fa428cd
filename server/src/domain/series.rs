//! Makes fewer samples of many.

use std::collections::BTreeMap;

use dialhome_shared::api::Metric;
use dialhome_shared::metrics::Sample;
use dialhome_shared::units::Span;

/// One for each `step` of time that has any, with the peak of each figure. `metrics` are in order.
pub fn peaks(metrics: &[Metric], step: Span) -> Vec<Metric> {
    let bucket = |metric: &Metric| metric.time.0.div_euclid(step.0.max(1) as i64);
    metrics
        .chunk_by(|one, other| bucket(one) == bucket(other))
        .filter_map(peak)
        .collect()
}

fn peak(metrics: &[Metric]) -> Option<Metric> {
    let samples = || metrics.iter().map(|metric| &metric.sample);
    let greater = |(one, other): (Option<f64>, Option<f64>)| {
        if one.map(f64::abs) > other.map(f64::abs) {
            one
        } else {
            other
        }
    };
    let figures = samples()
        .map(Sample::figures)
        .reduce(|all, more| all.into_iter().zip(more).map(greater).collect())?;
    let mut sample = Sample::from_figures(figures.into_iter());
    let mut filesystems = BTreeMap::new();
    for found in samples().flat_map(|sample| &sample.filesystems) {
        let worst = filesystems
            .entry(&found.mount)
            .or_insert_with(|| found.clone());
        worst.free_bytes = worst.free_bytes.min(found.free_bytes);
        worst.free_inodes = worst.free_inodes.min(found.free_inodes);
        worst.read_only |= found.read_only;
    }
    sample.filesystems = filesystems.into_values().collect();
    let busiest = samples().max_by_key(|sample| {
        sample
            .processes
            .iter()
            .map(|program| u64::from(program.cpu_percent))
            .sum::<u64>()
    });
    sample.processes = busiest?.processes.clone();
    sample.bound();
    Some(Metric {
        time: metrics.last()?.time,
        sample,
    })
}

/// The last sample, with its shares of time averaged over at least `least`; `None` if less is known.
pub fn sustained(metrics: &[Metric], least: Span) -> Option<Sample> {
    let last = metrics.last()?;
    let start = metrics
        .iter()
        .rposition(|metric| last.time.since(metric.time) >= least)?;
    let whole = last.time.since(metrics[start].time).0 as f32;
    let mean = |figure: fn(&Sample) -> Option<f32>| {
        let weighted = |pair: &[Metric]| {
            Some(figure(&pair[1].sample)? * pair[1].time.since(pair[0].time).0 as f32 / whole)
        };
        metrics[start..].windows(2).map(weighted).sum()
    };
    Some(Sample {
        cpu_percent: mean(|sample| sample.cpu_percent),
        cpu_iowait_percent: mean(|sample| sample.cpu_iowait_percent),
        cpu_steal_percent: mean(|sample| sample.cpu_steal_percent),
        pressure_cpu_percent: mean(|sample| sample.pressure_cpu_percent),
        pressure_memory_percent: mean(|sample| sample.pressure_memory_percent),
        pressure_io_percent: mean(|sample| sample.pressure_io_percent),
        ..last.sample.clone()
    })
}

#[cfg(test)]
mod tests {
    use dialhome_shared::units::Time;

    use super::*;

    #[test]
    fn a_spike_survives_thinning_but_is_not_taken_for_a_state() {
        let metric = |second: i64| {
            let sample = Sample {
                cpu_percent: Some(if second == 19 { 100.0 } else { 0.0 }),
                clock_skew_ms: Some(-second),
                ..Sample::default()
            };
            Metric {
                time: Time(second * 1000),
                sample,
            }
        };
        let metrics: Vec<Metric> = (0..20).map(metric).collect();
        assert_eq!(peaks(&metrics, Span::seconds(10)), [metric(9), metric(19)]);
        assert_eq!(
            sustained(&metrics, Span::seconds(10)).unwrap().cpu_percent,
            Some(10.0)
        );
        assert_eq!(sustained(&metrics, Span::seconds(20)), None);
    }
}
