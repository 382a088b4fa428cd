//! `dialhome audit`: who did what, where and when.

use dialhome_shared::api::AuditEntry;
use dialhome_shared::units::Span;

use crate::client::{Client, query};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::output;
use crate::table::{self, optional};

#[derive(clap::Args)]
pub struct Args {
    /// Only this operator's actions
    #[arg(long, value_name = "NAME")]
    operator: Option<String>,
    /// Only this action, such as secret.read, or all actions of a kind: run, session, copy, secret, node, token, operator, refused
    #[arg(long)]
    action: Option<String>,
    /// Only entries about the node with this name
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only entries whose sentence contains this text, or that belong to the run with this ID
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only entries newer than this
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// Show at most this many entries
    #[arg(long, value_name = "N", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let since = self.since.map(|span| span.to_string());
        let path = query(
            "/v1/audit",
            [
                ("operator", self.operator),
                ("action", self.action),
                ("node", self.node),
                ("search", self.search),
                ("since", since),
            ],
        );
        let entries: Vec<AuditEntry> = client.list_first(&path, self.limit)?;
        if self.format.json {
            return json::print(&entries);
        }
        let rows = entries.into_iter().map(
            |AuditEntry {
                 time,
                 operator,
                 address,
                 action,
                 node,
                 run,
                 detail,
                 summary,
             }| {
                [
                    time.to_string(),
                    optional(operator),
                    address,
                    action,
                    optional(node.or(run)),
                    // An older server has no sentence.
                    if summary.is_empty() { detail } else { summary },
                ]
            },
        );
        output::print(table::render(
            ["TIME", "OPERATOR", "FROM", "ACTION", "ON", "DETAIL"],
            rows,
        ))
    }
}
