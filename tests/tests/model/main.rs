//! Drives the real scheduler, journal and protocol logic through seeded loss, duplication,
//! reordering and crashes, and checks the promises after every event.
//!
//! Only the edges are stand-ins: the database, the disk, the network and the steps' processes.

mod flaw;
mod node;
mod promises;
mod server;
mod world;

use flaw::Flaw;
use world::{Faults, World};

const EVENTS: usize = 1500;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("DIALHOME_MODEL_SEEDS").map_or(100, |count| count.parse().unwrap())
}

/// Gives the number of attempts that ran, or the promise that was broken.
fn simulate(seed: u64, faults: Faults, flaw: Option<Flaw>) -> Result<usize, String> {
    let mut world = World::new(seed, faults, flaw);
    for number in 0..EVENTS {
        let event = world.random_event();
        promises::check(&world)
            .map_err(|broken| format!("seed {seed}, event {number} ({event}): {broken}"))?;
    }
    for _ in 0..500 {
        world.calm_round();
        promises::check(&world)
            .map_err(|broken| format!("seed {seed}, while settling: {broken}"))?;
        if world.is_settled() {
            return Ok(world.node.ledger.values().map(Vec::len).sum());
        }
    }
    Err(format!(
        "seed {seed}: lost: work never ended\n{:#?}\n{:#?}",
        world.server.open_jobs(),
        world.node.work
    ))
}

fn holds(faults: Faults) {
    let attempts: usize = seeds()
        .map(|seed| simulate(seed, faults, None).unwrap_or_else(|e| panic!("{e}")))
        .sum();
    assert!(
        attempts > seeds().count() * 10,
        "only {attempts} attempts ran, which shows little"
    );
}

fn is_caught(faults: Faults, flaw: Flaw, expected: &str) {
    let mut broken = seeds().filter_map(|seed| simulate(seed, faults, Some(flaw)).err());
    assert!(
        broken.any(|promise| promise.contains(expected)),
        "no seed noticed {flaw:?}"
    );
}

#[test]
fn the_promises_hold_through_link_faults_and_killed_programs() {
    holds(Faults::Crashes);
}

#[test]
fn the_promises_hold_through_power_cuts_and_killed_supervisors() {
    holds(Faults::PowerCuts);
}

#[test]
fn the_promises_hold_through_restored_servers() {
    holds(Faults::Restores);
}

#[test]
fn the_promises_hold_through_reverted_nodes() {
    holds(Faults::Reverts);
}

#[test]
fn an_agent_that_forgets_finished_jobs_is_caught() {
    is_caught(Faults::Restores, Flaw::ForgetsClosedJobs, "run twice");
}

#[test]
fn an_agent_that_takes_repeated_steps_for_new_ones_is_caught() {
    is_caught(Faults::Crashes, Flaw::TakesStepsAgain, "run twice");
}

#[test]
fn a_server_that_stores_repeated_output_is_caught() {
    is_caught(Faults::Crashes, Flaw::StoresOutputAgain, "output");
}

#[test]
fn an_agent_that_goes_on_after_a_revert_without_asking_is_caught() {
    is_caught(Faults::Reverts, Flaw::IgnoresReboots, "run twice");
}
