//! Stages the failures in `tests/causes/`, and scores what `why` says of them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::time::Duration;

use clap::Parser;
use dialhome_tests::causes::{Case, Score, Stager, Verdict, score};
use dialhome_tests::{Background, has_program, repository, require};

/// Most of a case is waiting.
const AT_ONCE: usize = 4;

/// Fails on a miss that its case does not admit, on a wrong cause stated as fact, and on a finding for a healthy twin.
#[derive(Parser)]
struct Options {
    /// Print what `why` says of every case, and not only of those that fail
    #[arg(long)]
    verbose: bool,
    /// Stage only the basic cases, and a fifth of the others
    #[arg(long)]
    sample: bool,
    /// Files or folders of cases [default: tests/causes]
    cases: Vec<PathBuf>,
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if options.cases.is_empty() {
        options.cases.push(repository().join("tests/causes"));
    }
    if !require("micromamba", has_program("micromamba")) {
        return ExitCode::SUCCESS;
    }
    let mut script = Command::new(repository().join("scripts/kubernetes-rig"));
    let built = Background::start(&mut script).finish_within(Duration::from_secs(1200));
    let rig = PathBuf::from(built.ok().line());
    let rig = rig.file_name().unwrap().to_str().unwrap();
    let cases = options.cases.iter().flat_map(|path| Case::all_in(path));
    let waiting = Mutex::new(cases.filter(|case| !options.sample || case.is_in_sample()));
    let verdicts = Mutex::new(BTreeMap::<String, Vec<Verdict>>::new());
    let failed = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                let mut stager = Stager::start(rig);
                while let Some(case) = { waiting.lock().unwrap().next() } {
                    let scored = score(&mut stager, &case);
                    verdicts
                        .lock()
                        .unwrap()
                        .entry(case.set())
                        .or_default()
                        .push(scored.verdict);
                    if !report(&case, &scored, options.verbose) {
                        failed.lock().unwrap().push(case.name());
                    }
                }
            });
        }
    });
    for (set, verdicts) in verdicts.into_inner().unwrap() {
        let count = |wanted| {
            verdicts
                .iter()
                .filter(|verdict| **verdict == wanted)
                .count()
        };
        println!(
            "{set}: the true cause first in {} of {}, {} of them confirmed; {} wrong suspicions, {} wrong facts",
            count(Verdict::Confirmed) + count(Verdict::Suspected),
            verdicts.len(),
            count(Verdict::Confirmed),
            count(Verdict::WrongSuspicion),
            count(Verdict::WrongFact),
        );
    }
    let failed = failed.into_inner().unwrap();
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("FAILED: {}", failed.join(" "));
    ExitCode::FAILURE
}

/// Says whether the case has passed.
fn report(
    case: &Case,
    Score {
        verdict,
        faults,
        broken,
    }: &Score,
    is_verbose: bool,
) -> bool {
    let is_admitted = case.missed.is_some() && *verdict != Verdict::WrongFact;
    let is_right = verdict.is_right() && (*verdict == Verdict::Confirmed || !case.is_basic());
    let has_passed = faults.is_empty() && (is_right || is_admitted);
    if is_verbose || !has_passed {
        println!(
            "=== {}: {verdict:?}\n{} {:?} {:?}\n{}{}",
            case.name(),
            case.cause,
            case.codes,
            case.names,
            broken.why_in_words,
            faults.join("\n")
        );
    } else if !verdict.is_right() {
        println!(
            "{}: {verdict:?}: {}",
            case.name(),
            case.missed.as_deref().unwrap_or_default()
        );
    }
    has_passed
}
