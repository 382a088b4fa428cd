//! Words for what the server has found to be wrong.

use dialhome_shared::api::{Diagnosis, Failure, Finding};
use dialhome_shared::text::some_names;

use crate::client::{Client, Error, run_path};
use crate::output;

/// Evidence that is among the lines `said` is not said again.
pub fn describe(found: &Finding, said: &[String]) -> Vec<String> {
    let Finding {
        code,
        summary,
        evidence,
        advice,
        nodes,
        step,
        stage,
        ..
    } = found;
    let step = step
        .map(|number| format!(", step {number}"))
        .unwrap_or_default();
    let step = match stage {
        Some(stage) if step.is_empty() => format!(", stage {stage}"),
        _ => step,
    };
    let whom = if nodes.is_empty() {
        String::new()
    } else {
        format!("{}{step}: ", some_names(nodes))
    };
    let is_new = |line: &&str| !said.iter().any(|said| said.ends_with(line.trim()));
    let evidence = evidence
        .lines()
        .filter(is_new)
        .map(|line| format!("    {line}"));
    [String::new(), format!("{whom}{summary} [{code}]")]
        .into_iter()
        .chain(evidence)
        .chain([format!("  Try: {advice}")])
        .collect()
}

/// What the node has seen of a step that has no finding to show for it.
pub fn observations(failure: &Failure) -> Vec<String> {
    let waits = failure
        .waits
        .iter()
        .map(|line| format!("  At the timeout, {line}"));
    let ruled_out = failure
        .ruled_out
        .iter()
        .map(|line| format!("  Ruled out: {line}"));
    waits.chain(ruled_out).collect()
}

/// For a command that has failed: what `why` would add to its summary.
pub fn print_causes(client: &mut Client, path: &str) -> Result<(), Error> {
    let Diagnosis { findings, .. } = client.get(path)?;
    findings
        .iter()
        .flat_map(|found| describe(found, &[]))
        .for_each(output::note);
    Ok(())
}

/// Hands out a run's findings to its failed steps, so that each is shown once, under the first step that it explains.
#[derive(Default)]
pub struct Causes(pub Diagnosis);

impl Causes {
    /// The result stands even if no cause can be had.
    pub fn of_run(client: &mut Client, run: &str) -> Self {
        Self(client.get(&run_path(run, "/why")).unwrap_or_default())
    }

    pub fn failure(&self, number: u32, nodes: &[String]) -> Option<&Failure> {
        let mut failures = self.0.failures.iter();
        failures.find(|failure| failure.number == number && nodes.contains(&failure.node))
    }

    /// Whether a finding is of that step on one of these nodes.
    pub fn explains(found: &Finding, number: u32, nodes: &[String]) -> bool {
        found.step == Some(number) && found.nodes.iter().any(|node| nodes.contains(node))
    }

    pub fn take(&mut self, is_wanted: impl Fn(&Finding) -> bool, said: &[String]) -> Vec<String> {
        let taken = self.0.findings.extract_if(.., |found| is_wanted(found));
        taken.flat_map(|found| describe(&found, said)).collect()
    }
}
