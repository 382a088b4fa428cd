//! `dialhome top`: the fleet's latest figures, live.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::ValueEnum;
use console::{Key, Term, truncate_str};
use dialhome_shared::api::{NodeStatus, NodeSummary, Order};
use dialhome_shared::selector::Selector;
use dialhome_shared::text::harmless;

use crate::chart::{percent, rate};
use crate::client::{Client, Error, query};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{output, table};

const REFRESH: Duration = Duration::from_secs(2);
const KEYS: &str = "sort: [t]rouble [c]pu [m]emory [d]isk [p]ressure [l]oad net[w]ork [n]ame; [r]everse, ↑↓, [q]uit";

#[derive(clap::Args)]
pub struct Args {
    /// all, a name, a glob, KEY=VALUE or KEY!=VALUE; a comma means "and"
    selector: Option<Selector>,
    /// The order of the rows
    #[arg(long, default_value = "trouble")]
    sort: Order,
    /// Print the table once, which is the default when stdout is not a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: Format,
}

fn render<'a>(fleet: impl Iterator<Item = &'a NodeSummary>) -> String {
    let row = |summary: &NodeSummary| {
        let cell = |order: Order, show: fn(f64) -> String| {
            table::optional(order.figure(summary).map(show))
        };
        let busiest = summary
            .latest
            .iter()
            .flat_map(|latest| &latest.sample.processes)
            .find(|program| program.cpu_percent >= 10);
        [
            summary.node.name.clone(),
            summary.node.status.as_str().to_owned(),
            cell(Order::Cpu, percent),
            cell(Order::Memory, percent),
            cell(Order::Disk, percent),
            cell(Order::Pressure, percent),
            cell(Order::Load, |load| format!("{load:.2}")),
            cell(Order::Network, rate),
            table::optional(
                Order::Cpu
                    .figure(summary)
                    .and(busiest)
                    .map(|program| &program.name),
            ),
            summary.trouble.join(","),
        ]
    };
    table::render(
        [
            "NAME", "STATUS", "CPU", "MEMORY", "DISK", "PRESSURE", "LOAD", "NETWORK", "BUSIEST",
            "TROUBLE",
        ],
        fleet.map(row),
    )
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let mut fleet = self.fetch(client)?;
        self.sort.sort(&mut fleet);
        if self.format.json {
            return json::print(&fleet);
        }
        if self.once || !std::io::stdout().is_terminal() || !std::io::stdin().is_terminal() {
            return output::print(render(fleet.iter()));
        }
        let _raw = crate::terminal::RawMode::enter()?.on_second_screen();
        self.follow(client, fleet)
    }

    fn fetch(&self, client: &mut Client) -> std::result::Result<Vec<NodeSummary>, Error> {
        client.list(&query(
            "/v1/fleet",
            [("selector", self.selector.as_ref().map(ToString::to_string))],
        ))
    }

    fn follow(mut self, client: &mut Client, mut fleet: Vec<NodeSummary>) -> Result {
        let (sender, keys) = mpsc::sync_channel(16);
        std::thread::spawn(move || {
            while Term::stdout()
                .read_key_raw()
                .is_ok_and(|key| sender.send(key).is_ok())
            {}
        });
        let mut is_reversed = false;
        let mut skipped = 0_usize;
        let mut fault = None::<Error>;
        loop {
            let (height, width) = Term::stdout().size();
            let rows = usize::from(height).saturating_sub(3).max(1);
            skipped = skipped.min(fleet.len().saturating_sub(rows));
            self.sort.sort(&mut fleet);
            if is_reversed {
                fleet.reverse();
            }
            let count = |wanted: fn(&&NodeSummary) -> bool| fleet.iter().filter(wanted).count();
            let online = count(|summary| summary.node.status == NodeStatus::Online);
            let troubled = count(|summary| summary.needs_attention());
            let order = self
                .sort
                .to_possible_value()
                .map(|order| order.get_name().to_owned())
                .unwrap_or_default();
            let head = fault.as_ref().map_or(
                format!(
                    "{online} of {} online, {troubled} in trouble; by {order}",
                    fleet.len()
                ),
                |error| format!("STALE: {}", harmless(&error.to_string())),
            );
            let screen = format!(
                "{head}\n{KEYS}\n{}",
                render(fleet.iter().skip(skipped).take(rows))
            );
            let lines: Vec<_> = screen
                .lines()
                .map(|line| truncate_str(line, usize::from(width) - 1, "…"))
                .collect();
            output::print(format!("\x1b[H{}\x1b[J", lines.join("\x1b[K\r\n")))?;
            match keys.recv_timeout(REFRESH) {
                Err(RecvTimeoutError::Timeout) => {
                    fault = self.fetch(client).map(|fresh| fleet = fresh).err()
                }
                Ok(Key::Char('q' | '\x03') | Key::CtrlC | Key::Escape) | Err(_) => return Ok(()),
                Ok(Key::Char('r')) => is_reversed = !is_reversed,
                Ok(Key::Char(key)) => {
                    self.sort = "tcmdplwn"
                        .find(key)
                        .map_or(self.sort, |index| Order::value_variants()[index])
                }
                Ok(Key::ArrowDown) => skipped += 1,
                Ok(Key::PageDown) => skipped += rows,
                Ok(Key::ArrowUp) => skipped = skipped.saturating_sub(1),
                Ok(Key::PageUp) => skipped = skipped.saturating_sub(rows),
                Ok(_) => {}
            }
        }
    }
}
