//! The command line of the chaos run.

use std::process::ExitCode;

use clap::Parser;
use dialhome_tests::chaos::{self, Goal};

/// Breaks links and kills processes under 20 working agents, then checks dialhome's account
/// against a ledger that the steps wrote.
#[derive(Parser)]
#[command(name = "scripts/chaos")]
struct Options {
    /// A small run on debug binaries, with seed 1 unless another is given
    #[arg(long)]
    short: bool,
    /// Two servers on PostgreSQL behind HAProxy; servers are also frozen, and PostgreSQL is killed
    #[arg(long)]
    two_servers: bool,
    /// Fixes the work and the choice of faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The fewest faults that must hit [default: 1000, or 80 with --short]
    #[arg(long)]
    faults: Option<u64>,
    /// The fewest steps that must run [default: 20000, or 1500 with --short]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (seed, faults, steps) = if options.short {
        (1, 80, 1500)
    } else {
        (fastrand::u64(..1_000_000), 1000, 20_000)
    };
    let goal = Goal {
        seed: options.seed.unwrap_or(seed),
        faults: options.faults.unwrap_or(faults),
        steps: options.steps.unwrap_or(steps),
        two_servers: options.two_servers,
    };
    eprintln!(
        "Running at least {} faults and {} steps with seed {}",
        goal.faults, goal.steps, goal.seed
    );
    let summary = chaos::run(goal);
    print!("{summary}");
    if summary.passed() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
