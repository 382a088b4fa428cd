//! Takes in a node's samples. Each is stamped by its age, so that the node's clock does not matter.

use dialhome_shared::api::Metric;
use dialhome_shared::metrics::{Sample, Totals};
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::ToAgent;

use super::types::{Context, NewSamples};
use super::working::Round;

const MAX_SAMPLES: usize = 100;

pub struct Batch<'a> {
    pub uptime_ms: u64,
    pub clock: Time,
    pub samples: &'a [(u64, Sample)],
    pub totals: Option<&'a Totals>,
}

pub fn record(round: &mut Round, batch: &Batch, arrived: Time, context: &Context) {
    let earlier = round.outcome.writes.samples.as_mut();
    let recent = earlier.map_or(&mut round.loaded.samples, |earlier| &mut earlier.recent);
    // Its time since boot also goes back with a snapshot of its memory.
    if recent.boot_id != round.node.boot_id || batch.uptime_ms < recent.sampled_through {
        recent.boot_id.clone_from(&round.node.boot_id);
        recent.sampled_through = 0;
    }
    let round_trip = round.loaded.round_trip;
    let sent = arrived.minus(Span(
        round_trip.map_or(0, |time| time.as_millis() as u64 / 2),
    ));
    let mut fresh = Vec::new();
    for (taken_ms, mut sample) in batch.samples.iter().take(MAX_SAMPLES).cloned() {
        if taken_ms > recent.sampled_through {
            sample.bound();
            fresh.push(Metric {
                time: sent.minus(Span(batch.uptime_ms.saturating_sub(taken_ms))),
                sample,
            });
            recent.sampled_through = taken_ms;
        }
    }
    round.outcome.answers.push(ToAgent::MetricsStored {
        uptime_ms: recent.sampled_through,
    });
    let Some(mut latest) = fresh.pop() else {
        return;
    };
    if batch.totals.is_some() {
        let wall = sent.on_clock(context.ahead);
        latest.sample.clock_skew_ms = Some(batch.clock.0.saturating_sub(wall.0));
        latest.sample.round_trip_ms = round_trip.map(|time| time.as_secs_f32() * 1000.0);
        round.node.note_clock(batch.clock, wall);
    }

    let mut recent = std::mem::take(recent);
    let mut full_blocks = round
        .outcome
        .writes
        .samples
        .take()
        .map(|earlier| earlier.full_blocks)
        .unwrap_or_default();
    for metric in fresh.iter().chain([&latest]) {
        recent.block.push(metric);
        if recent.block.is_full() {
            full_blocks.push(std::mem::take(&mut recent.block));
        }
    }
    let totals = batch
        .totals
        .filter(|totals| totals.is_bounded())
        .cloned()
        .map(Box::new);
    round.outcome.writes.samples = Some(NewSamples {
        recent,
        latest,
        totals,
        full_blocks,
    });
}
