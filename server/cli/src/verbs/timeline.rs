//! `dialhome timeline`: where a node's time went, from its token to the end of its first plan.

use dialhome_shared::api::Phase;
use dialhome_shared::text::{self, count};
use dialhome_shared::units::{Span, Time};

use crate::client::{Client, node_path};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{output, table};

const BAR_WIDTH: f64 = 20.0;

#[derive(clap::Args)]
pub struct Args {
    /// The node's name or ID
    #[arg(value_parser = super::word)]
    node: String,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let phases = client
            .get::<dialhome_shared::api::Page<Phase>>(&node_path(&self.node, "/timeline"))?
            .items;
        match self.format.json {
            true => json::print(&phases),
            false => output::print(render(&phases)),
        }
    }
}

fn length(phase: &Phase) -> Span {
    Span((phase.seconds * 1000.0).round() as u64)
}

fn render(phases: &[Phase]) -> String {
    let origin = phases.first().map_or(Time(0), |first| first.start);
    // How long a token lay about is seldom the machine's doing, and would dwarf the rest.
    let is_charted = |phase: &Phase| phase.phase != "token";
    let longest = phases
        .iter()
        .filter(|phase| is_charted(phase))
        .map(|phase| phase.seconds)
        .fold(0.001, f64::max);
    let row = |phase: &Phase| {
        let cells = if is_charted(phase) {
            (phase.seconds / longest * BAR_WIDTH).round() as usize
        } else {
            0
        };
        let status = phase
            .status
            .filter(|status| !status.is_good())
            .map(|status| format!(" ({status})"));
        [
            format!("+{}", phase.start.since(origin).rounded()),
            length(phase).rounded().to_string(),
            "#".repeat(cells),
            phase
                .step
                .map_or(phase.phase.clone(), |number| format!("step {number}")),
            format!(
                "{}{}{}",
                text::shorten(&phase.name, 70),
                status.unwrap_or_default(),
                if phase.bake { " [bake]" } else { "" }
            ),
        ]
    };
    let header = ["START", "TOOK", "SHARE", "PHASE", "WHAT"].map(str::to_owned);
    let mut text = table::align([header].into_iter().chain(phases.iter().map(row)));
    let end = phases
        .iter()
        .map(|phase| phase.start.plus(length(phase)))
        .max()
        .unwrap_or(origin);
    let run = phases
        .iter()
        .find_map(|phase| phase.run.as_deref())
        .map(|run| format!("; the steps are those of {}", text::harmless(run)));
    text += &format!(
        "\n{} in all, from {origin}{}\n",
        end.since(origin).rounded(),
        run.unwrap_or_default()
    );
    let baked: Vec<&Phase> = phases.iter().filter(|phase| phase.bake).collect();
    if !baked.is_empty() {
        let saved = Span(baked.iter().map(|phase| length(phase).0).sum()).rounded();
        text += &format!(
            "Bake the {} marked [bake] into the image, and each new machine is ready {saved} sooner.\n",
            count(baked.len(), "step")
        );
    }
    text
}
