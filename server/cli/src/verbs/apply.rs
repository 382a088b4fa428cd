//! `dialhome apply`: checks a plan, sends it with its files, and follows the run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use dialhome_shared::api::{NewPlan, NewRun, Run, RunKind};
use dialhome_shared::selector::Selector;
use dialhome_shared::text::harmless;
use dialhome_shared::units::Span;
use serde::Serialize;

use super::show::Report;
use crate::client::Client;
use crate::failure::Result;
use crate::fetched::{self, Destination};
use crate::follow::mixed::{self, Shown};
use crate::interrupt::{Interrupt, OnCtrlC};
use crate::json::{self, Format};
use crate::pairs::Pair;
use crate::{output, plan_file};

const EXAMPLES: &str = "\
Examples:
  dialhome apply web.yaml --dry-run
  dialhome apply web.yaml --var version=1.2.3
  dialhome apply web.yaml --standing";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A plan in YAML or JSON; the files that it names are relative to its folder
    plan: PathBuf,
    #[command(flatten)]
    vars: plan_file::Vars,
    /// Show what each node would do and what would change; change nothing
    #[arg(long, alias = "check", conflicts_with = "timing")]
    dry_run: bool,
    /// Keep the plan active for nodes that join later; replaces the standing plan of the same name
    #[arg(long, conflicts_with = "timing")]
    standing: bool,
    /// Let a stage with `pick` choose another node if its picked node is gone
    #[arg(long, conflicts_with = "timing")]
    repick: bool,
    /// Choose the node for a stage that has `pick` (repeatable)
    #[arg(long, value_name = "STAGE=NODE", conflicts_with = "timing")]
    pick: Vec<Pair>,
    /// Run only for these nodes; templates still see the other nodes, with their outputs from the plan's last run
    #[arg(long, value_name = "SELECTOR", conflicts_with_all = ["standing", "repick", "pick"])]
    only: Option<Selector>,
    /// Leave out nodes that are not online now
    #[arg(long, conflicts_with = "timing")]
    online: bool,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    when: super::schedule::When,
    #[command(flatten)]
    format: Format,
}

// The flags of every command that makes a run.
#[derive(clap::Args)]
pub struct Start {
    /// How long a stage waits for its nodes, and how long work waits for an offline node [default: 24h; 10m for drift and schedules]
    #[arg(long, value_name = "DURATION")]
    pub start_within: Option<Span>,
    /// Print only the run's ID, and do not follow the run
    #[arg(long)]
    pub detach: bool,
}

impl Args {
    pub fn execute(self, client: Result<Client>) -> Result {
        let (plan, mut client) = plan_file::send(&self.plan, &self.vars, client)?;
        let plan = NewPlan {
            only: self.only,
            ..plan
        };
        if self.when.is_given() {
            return self
                .when
                .create(&mut client, plan, self.start.start_within, &self.format);
        }
        let mut picks: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for Pair(stage, node) in self.pick {
            picks.entry(stage).or_default().push(node);
        }
        let plan = NewPlan {
            standing: self.standing,
            repick: self.repick,
            picks,
            dry_run: self.dry_run,
            ..plan
        };
        let request = NewRun {
            plan: Some(plan),
            start_within: self.start.start_within,
            online: self.online,
            ..NewRun::default()
        };
        self.start.launch(
            &mut client,
            "/v1/runs",
            &request,
            Destination::Anywhere,
            &self.format,
        )
    }
}

impl Start {
    /// Makes a run, then names it, or follows it and saves the files that it fetches.
    pub fn launch(
        &self,
        client: &mut Client,
        path: &str,
        request: &impl Serialize,
        destination: Destination,
        format: &Format,
    ) -> Result {
        if self.detach {
            return detach(&create_run(client, path, request)?, format);
        }
        let interrupt = Interrupt::listen(OnCtrlC::Detach)?;
        let run = create_run(client, path, request)?;
        interrupt.set_run(&run.id);
        let run = mixed::follow(client, run, Shown::beside(format))?;
        if run.kind == RunKind::Plan {
            fetched::save_all(client, &run.id, &destination)?;
        }
        let verdict = mixed::verdict(&run);
        if format.json {
            json::print(&Report::fetch(client, run)?)?;
        }
        verdict
    }
}

/// Shows the server's warnings.
pub fn create_run(client: &mut Client, path: &str, request: &impl Serialize) -> Result<Run> {
    let run: Run = client.create_run(path, request)?;
    run.warnings
        .iter()
        .for_each(|warning| output::warn(warning));
    Ok(run)
}

pub fn detach(run: &Run, format: &Format) -> Result {
    if format.json {
        return json::print(run);
    }
    output::print(harmless(&run.id) + "\n")
}
