//! Words for what the server has found to be wrong.

use dialhome_shared::api::{Diagnosis, Failure, Finding};
use dialhome_shared::text::some_names;

use crate::client::{Client, Error};
use crate::output;

pub fn describe(
    Finding {
        code,
        summary,
        evidence,
        advice,
        nodes,
        step,
    }: &Finding,
) -> Vec<String> {
    let step = step
        .map(|number| format!(", step {number}"))
        .unwrap_or_default();
    let whom = if nodes.is_empty() {
        String::new()
    } else {
        format!("{}{step}: ", some_names(nodes))
    };
    let evidence = evidence.lines().map(|line| format!("    {line}"));
    [String::new(), format!("{whom}{summary} [{code}]")]
        .into_iter()
        .chain(evidence)
        .chain([format!("  Try: {advice}")])
        .collect()
}

/// For a command that has failed: what `why` would add to its summary. Says whether it names a cause.
/// Evidence that is among the lines `said` is not said again.
pub fn print_causes(client: &mut Client, path: &str, said: &[String]) -> Result<bool, Error> {
    let Diagnosis {
        mut findings,
        failures,
        ..
    } = client.get(path)?;
    for finding in &mut findings {
        let is_new = |line: &&str| !said.iter().any(|said| said.ends_with(line.trim()));
        finding.evidence = finding
            .evidence
            .lines()
            .filter(is_new)
            .collect::<Vec<_>>()
            .join("\n");
    }
    findings.iter().flat_map(describe).for_each(output::note);
    if let Some(Failure { node, machine, .. }) = failures.first().filter(|_| findings.is_empty()) {
        output::note(format!("{node}: {machine}"));
    }
    Ok(!findings.is_empty())
}
