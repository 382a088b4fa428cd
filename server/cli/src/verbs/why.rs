//! `dialhome why`: the cause of a node's or a run's trouble.

use dialhome_shared::api::{Diagnosis, Failure};
use dialhome_shared::text::harmless;

use crate::client::{Client, node_path, run_path};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{findings, output};

const FAILURES_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A node's name or ID, or a run's ID
    #[arg(value_name = "NODE|RUN", value_parser = super::word)]
    subject: String,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let path = if is_run(&self.subject) {
            run_path
        } else {
            node_path
        };
        let diagnosis: Diagnosis = client.get(&path(&self.subject, "/why"))?;
        if self.format.json {
            return json::print(&diagnosis);
        }
        let mut lines = vec![diagnosis.summary];
        lines.extend(diagnosis.findings.iter().flat_map(findings::describe));
        for Failure {
            node,
            number,
            name,
            status,
            message,
            machine,
            last_lines,
        } in diagnosis.failures.iter().take(FAILURES_SHOWN)
        {
            lines.extend([
                String::new(),
                format!("{node}: step {number} ({name}) {status}: {message}"),
                format!("  {machine}"),
            ]);
            lines.extend(last_lines.iter().map(|line| format!("    | {line}")));
        }
        if diagnosis.failures.len() > FAILURES_SHOWN {
            lines.push(format!(
                "… and more: `dialhome show {}` lists them",
                self.subject
            ));
        }
        output::print(
            lines
                .iter()
                .map(|line| harmless(line) + "\n")
                .collect::<String>(),
        )
    }
}

pub fn is_run(word: &str) -> bool {
    word.strip_prefix("run_")
        .is_some_and(|rest| rest.len() == 12 && hex::decode(rest).is_ok())
}
