//! The first half of a round: takes in what the node has sent.

use dialhome_shared::causes::Inspection;
use dialhome_shared::id::JobId;
use dialhome_shared::plan::Product;
use dialhome_shared::step::{Outcome, Status, Verdict};
use dialhome_shared::text;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{Report, ToServer};

use super::samples;
use super::types::{Connected, Context, Inbound, StoredProduct, WholeProduct};
use super::working::Round;
use crate::domain::job::{Change, Job};
use crate::domain::job_update::JobUpdate;
use crate::domain::node::{FactsJson, Node};

const MAX_FACTS_BYTES: usize = 64 << 10;
const PRODUCT_LOST: &str = "it succeeded on the node, but the server lacks part of what it sent back, as after a restore; later steps may have run";

pub fn receive(round: &mut Round, inbound: &Inbound, context: &Context) {
    round.named.extend(round.outcome.state.jobs_named(inbound));
    match inbound {
        Inbound::Connected(connected) => connect(round, connected, context),
        Inbound::Message(message, arrived) => receive_message(round, message, *arrived, context),
        Inbound::Output(chunk) => move_job(round, chunk.job, context.now, |job| {
            job.output(chunk.clone(), context.now)
        }),
        Inbound::Disconnected { last_heard, cause } => {
            round.node.disconnect(*last_heard, cause.clone())
        }
    }
}

/// Tells the node to let go of the jobs that it spoke of, and that have ended or are unknown here.
pub fn close_ended(round: &mut Round) {
    for id in std::mem::take(&mut round.named) {
        let job = round.jobs.get(&id).map(|update| &update.job);
        if job.is_none() {
            round.outcome.warnings.push(format!("the node holds a job that this server does not know, as after a restore; it starts no more of {id}"));
        }
        if job.is_none_or(|job| job.ended.is_some()) {
            round
                .outcome
                .answers
                .push(round.outcome.state.sent.close(id));
        }
    }
}

fn connect(round: &mut Round, connected: &Connected, context: &Context) {
    let node = &mut round.node;
    let now = context.now;
    let boot_id = Some(text::shorten(&connected.boot_id, 64));
    if node.boot_id != boot_id {
        let away = now.since(node.last_seen_at.unwrap_or(node.created_at));
        round
            .jobs
            .values_mut()
            .for_each(|update| update.job.rebooted(away));
        node.boot_id = boot_id;
    }
    if connected.next_key.is_some() && connected.next_key != node.public_key {
        node.public_key.clone_from(&connected.next_key);
        node.is_key_due = false;
        round.outcome.writes.has_new_key = true;
    }
    if connected.replaces_connection {
        node.note_drop(now, "the node dropped the connection, and dialled again");
    }
    node.connection = Some(round.outcome.state.connection);
    node.server = Some(context.server);
    node.protocol = Some(connected.protocol);
    node.remote_address = Some(connected.address.to_string());
    node.last_seen_at = Some(now);
    node.history.booted_at = now.minus(connected.uptime);
    node.history.disconnect = None;
    node.is_silence_reported = false;
    // It is not gone after all, and may expire again.
    node.retirement
        .take_if(|retirement| retirement.is_gone && !retirement.is_open);
    node.claim_labels(&connected.labels);
    node.note_clock(connected.clock, now.on_clock(context.ahead));
    round.outcome.state.was_asked_for_key = node.is_key_due;
}

fn receive_message(round: &mut Round, message: &ToServer, arrived: Time, context: &Context) {
    match message {
        ToServer::Report { job, report } => {
            let mut report = report.clone();
            keep_product(round, *job, &mut report, context);
            time_measurements(&mut report, &round.node, arrived);
            move_job(round, *job, arrived, |job| job.report(report));
        }
        ToServer::Holding { jobs } if !round.outcome.state.is_ready => {
            round.outcome.state.is_ready = true;
            round.node.online = true;
            for id in jobs {
                let Some(JobUpdate { job, .. }) = round.jobs.get_mut(id) else {
                    continue;
                };
                job.held_by_node();
                let held_plans = &mut round.outcome.state.held_plans;
                if job.is_plan && job.ended.is_none() && !held_plans.contains(id) {
                    held_plans.push(*id);
                }
            }
        }
        ToServer::Facts { facts } => match FactsJson::of(facts) {
            facts if facts.0.len() <= MAX_FACTS_BYTES => round.node.facts = facts,
            _ => round
                .outcome
                .warnings
                .push("dropped facts of more than 64 KiB".to_owned()),
        },
        ToServer::Storage { problem } => {
            round.node.storage_problem = problem.as_ref().map(|problem| text::shorten(problem, 400))
        }
        ToServer::Metrics {
            uptime_ms,
            samples,
            clock_ms,
            totals,
        } => {
            let batch = samples::Batch {
                uptime_ms: *uptime_ms,
                clock: Time(*clock_ms),
                samples,
                totals: totals.as_deref(),
            };
            samples::record(round, &batch, arrived, context);
        }
        _ => {}
    }
}

fn move_job(
    round: &mut Round,
    id: JobId,
    time: Time,
    decide: impl FnOnce(&mut Job) -> Vec<Change>,
) {
    let has_moved = round.jobs.get_mut(&id).is_some_and(|update| {
        let before = (update.job.stored, update.job.accepted);
        update.apply(time, decide);
        before != (update.job.stored, update.job.accepted)
    });
    round.outcome.idle_messages += usize::from(!has_moved);
}

/// Keeps the product that a result tells of. If that is not whole, the result must not pass for a success.
fn keep_product(round: &mut Round, id: JobId, report: &mut Report, context: &Context) {
    let Report::Finished {
        step,
        after,
        outcome,
    } = report
    else {
        return;
    };
    let Some(blob) = outcome.verdict.product else {
        return;
    };
    let Some(job) = round.jobs.get(&id).map(|update| &update.job) else {
        return;
    };
    if !job.takes_result(*step, *after) {
        return;
    }
    let has_succeeded = outcome.verdict.status == Status::Succeeded;
    let is_as_reported = |whole: &WholeProduct| {
        (has_succeeded || whole.product.changed_if().is_some())
            && outcome.output_end == job.stored.output
            && outcome
                .output_end
                .checked_sub(blob.size)
                .is_some_and(|start| whole.bytes == (start..outcome.output_end))
    };
    let Some(WholeProduct {
        product,
        bytes,
        secret_parts,
        stdout,
    }) = round
        .loaded
        .products
        .remove(&(id, *step))
        .filter(is_as_reported)
    else {
        *outcome = Outcome {
            verdict: Verdict::new(Status::Interrupted, PRODUCT_LOST),
            halts: true,
            later_may_have_run: true,
            ..outcome.clone()
        };
        return;
    };
    if let Some(changed_if) = product.changed_if() {
        changed_if.decide(&stdout, outcome, context.limits);
    }
    if outcome.verdict.status != Status::Succeeded || matches!(product, Product::ChangedIf(_)) {
        // Its parts then go.
        outcome.verdict.product = None;
        return;
    }
    let (node, node_name) = job.subject();
    let stored = StoredProduct {
        run: job.run.clone(),
        node: node.clone(),
        node_name: node_name.clone(),
        place: job.next_place(),
        job: id,
        sha256: matches!(product, Product::File { .. }).then_some(blob.sha256),
        product,
        bytes,
        sealed: None,
    };
    round.masks(&stored.run, secret_parts.iter());
    round.outcome.writes.products.push(stored);
}

/// A result may come long after its step ended.
fn time_measurements(report: &mut Report, node: &Node, arrived: Time) {
    if let Report::Finished { outcome, .. } = report
        && let Some(machine_state) = outcome
            .verdict
            .measurements
            .as_mut()
            .and_then(|measurements| measurements.machine_state.as_mut())
    {
        machine_state.sample.bound();
        machine_state
            .inspection
            .iter_mut()
            .for_each(Inspection::bound);
        let is_this_boot = node.boot_id == Some(std::mem::take(&mut machine_state.boot_id));
        machine_state.ended_at = is_this_boot.then(|| {
            node.history
                .booted_at
                .plus(Span(machine_state.ended_ms))
                .min(arrived)
        });
    }
}
