//! `dialhome runs`: the latest runs.

use dialhome_shared::api::{Run, RunKind, RunState, RunType};
use dialhome_shared::step::Status;
use dialhome_shared::text::shorten;

use crate::client::{Client, query};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{output, table};

const ALL: &str = "/v1/runs";
const STANDING: &str = "/v1/runs?standing=true";
const TABLE_ROWS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// List at most this many [default: 50; with --json, all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Only standing plans, which stay active for nodes that join later
    #[arg(long)]
    standing: bool,
    /// Only runs whose name or ID contains this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only runs in this state
    #[arg(long)]
    status: Option<RunState>,
    /// Only runs of this kind
    #[arg(long)]
    kind: Option<RunType>,
    /// Only runs that have had work for this node
    #[arg(long, value_parser = super::word)]
    node: Option<String>,
    /// Only runs that this operator started
    #[arg(long, value_name = "NAME", value_parser = super::word)]
    operator: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let path = &query(
            ALL,
            [
                ("standing", self.standing.then(|| "true".to_owned())),
                ("search", self.search),
                ("status", self.status.and_then(as_typed)),
                ("kind", self.kind.and_then(as_typed)),
                ("node", self.node),
                ("operator", self.operator),
            ],
        );
        let limit = self.limit.map(|limit| limit as usize);
        if self.format.json {
            return json::print(&client.list_first::<Run>(path, limit.unwrap_or(usize::MAX))?);
        }
        let limit = limit.unwrap_or(TABLE_ROWS);
        let mut runs: Vec<Run> = client.list_first(path, limit.saturating_add(1))?;
        let has_more = runs.len() > limit;
        runs.truncate(limit);
        if has_more && self.limit.is_none() && [ALL, STANDING].contains(&&**path) {
            // However old they are, they still act.
            let standing: Vec<Run> = client.list(STANDING)?;
            let older: Vec<Run> = standing
                .into_iter()
                .filter(|old| runs.iter().all(|run| run.id != old.id))
                .collect();
            runs.extend(older);
        }
        let rows = runs.into_iter().map(|run| {
            let status = status(&run);
            let took = table::optional(
                run.finished_at
                    .map(|end| end.since(run.created_at).rounded()),
            );
            let target = shorten(&run.targets(), 40);
            let name = shorten(&run.name, 60);
            let marks = [
                run.scheduled.then_some("scheduled"),
                (run.kind == RunKind::DryRun).then_some(if run.drift {
                    "drift"
                } else {
                    "dry run"
                }),
            ];
            let name = match marks.into_iter().flatten().collect::<Vec<_>>().join(" ") {
                none if none.is_empty() => name,
                marks => format!("{name} ({marks})"),
            };
            [
                run.id,
                status,
                table::ago(run.created_at),
                took,
                run.nodes.to_string(),
                target,
                name,
            ]
        });
        output::print(table::render(
            ["ID", "STATUS", "CREATED", "TOOK", "NODES", "TARGET", "NAME"],
            rows,
        ))?;
        if has_more {
            output::note("There are older runs; raise --limit to see them");
        }
        Ok(())
    }
}

fn as_typed(value: impl clap::ValueEnum) -> Option<String> {
    Some(value.to_possible_value()?.get_name().to_owned())
}

pub fn status(run: &Run) -> String {
    let failed: u32 = run.stages.iter().map(|stage| stage.failed).sum();
    match (
        run.standing && run.result.is_some() && run.status != Status::Cancelling,
        failed,
    ) {
        (true, 0) => "standing".to_owned(),
        (true, _) => format!("standing, {failed} failed"),
        (false, _) if run.differs && run.status == Status::Succeeded => "differs".to_owned(),
        (false, 0) if run.could_not_tell && run.status == Status::Succeeded => {
            "could not tell".to_owned()
        }
        (false, 1..) if run.status == Status::Succeeded => format!("ended, {failed} failed"),
        (false, _) => run.status.to_string(),
    }
}
