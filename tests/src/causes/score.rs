//! Judges what `why` has said of a case.

use serde_json::Value;

use super::{Case, Staged, Stager};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The true cause comes first, as a fact.
    Confirmed,
    /// The true cause comes first, as a suspicion.
    Suspected,
    NoFinding,
    /// What comes first is true, but it is only a symptom, or it leaves out the object at fault.
    FallsShort,
    WrongSuspicion,
    WrongFact,
}

pub struct Score {
    pub verdict: Verdict,
    /// What else is wrong: with the twin, with the replay, or with the case itself.
    pub faults: Vec<String>,
    pub broken: Staged,
}

impl Verdict {
    pub fn is_right(self) -> bool {
        matches!(self, Self::Confirmed | Self::Suspected)
    }
}

fn findings(staged: &Staged) -> &[Value] {
    staged.why.0["findings"].as_array().unwrap()
}

fn judge(case: &Case, broken: &Staged) -> Verdict {
    let Some(first) = findings(broken).first() else {
        return Verdict::NoFinding;
    };
    let is_among = |codes: &[String]| codes.iter().any(|code| first["code"] == **code);
    let words = ["summary", "evidence", "advice"]
        .map(|key| first[key].as_str().unwrap())
        .join("\n");
    let has_names = case.names.iter().all(|name| words.contains(name));
    match first["confirmed"] != false {
        true if is_among(&case.codes) && has_names => Verdict::Confirmed,
        false if is_among(&case.codes) && has_names => Verdict::Suspected,
        _ if is_among(&case.codes) || is_among(&case.symptoms) => Verdict::FallsShort,
        true => Verdict::WrongFact,
        false => Verdict::WrongSuspicion,
    }
}

pub fn score(stager: &mut Stager, case: &Case) -> Score {
    let broken = stager.node(case, &case.broken).run(&case.step);
    let mut faults = Vec::new();
    if !["failed", "timed_out"].contains(&broken.step["status"].as_str().unwrap()) {
        faults.push("its step does not fail".to_owned());
    }
    let twin = stager.node(case, &case.healthy);
    let healthy = twin.run(case.healthy_step.as_ref().unwrap_or(&case.step));
    if healthy.step["status"] != "succeeded" {
        faults.push(format!("its twin's step fails:\n{}", healthy.output));
    }
    // A step that has printed the same errors, has got past them, and then fails for a reason of its own.
    let words = hex::encode(&broken.output);
    let replay = format!(
        "run: perl -e 'print STDERR pack \"H*\", \"{words}\"'; sleep 0.05; echo All set up. Now the widgets.; exit 42"
    );
    let past = twin.run(&replay);
    for (staged, whose) in [
        (&healthy, "its twin"),
        (&past, "a step that got past the same errors"),
    ] {
        if !findings(staged).is_empty() {
            faults.push(format!("{whose} has a finding:\n{}", staged.why_in_words));
        }
    }
    Score {
        verdict: judge(case, &broken),
        faults,
        broken,
    }
}
