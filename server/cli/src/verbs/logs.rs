//! `dialhome logs`: a run's stored output.

use std::collections::BTreeMap;

use dialhome_shared::api::{Event, Output, Page, Run, StepResult};
use dialhome_shared::step::Stream;
use serde_json::json;

use super::show::Which;
use crate::client::{Client, query};
use crate::failure::Result;
use crate::follow::Follower;
use crate::follow::lines::{self, Lines};
use crate::follow::position::Position;
use crate::json::{self, Format};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: Which,
    /// Only this node
    #[arg(long, value_parser = super::word)]
    node: Option<String>,
    /// Only this step, by name or number
    #[arg(long, value_parser = super::word)]
    step: Option<String>,
    /// Keep printing new output until the steps end
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(mut self, client: &mut Client) -> Result {
        self.run.resolve(client)?;
        let filter = [("node", self.node.clone()), ("step", self.step.clone())];
        let steps: Vec<StepResult> = client.list(&query(&self.run.path("/steps"), filter))?;
        let mut printer = match steps.len() {
            _ if self.format.json => Printer::Json { started: false },
            1 => Printer::Bytes(Position::default()),
            _ => Printer::Lines(BTreeMap::new()),
        };
        if self.follow && steps.iter().any(|step| !step.status.is_final()) {
            self.print_live(client, steps, &mut printer)?;
        } else {
            steps
                .iter()
                .try_for_each(|step| self.print_stored(client, step, &mut printer))?;
        }
        match printer {
            Printer::Json { started } => output::print(if started { "\n]\n" } else { "[]\n" }),
            _ => Ok(()),
        }
    }

    fn print_stored(
        &self,
        client: &mut Client,
        step: &StepResult,
        printer: &mut Printer,
    ) -> Result {
        if step.attempts == 0 && step.output_bytes == 0 {
            return Ok(());
        }
        let which = [
            ("node", Some(step.node_id.clone())),
            ("step", Some(step.number.to_string())),
        ];
        let path = query(&self.run.path("/output"), which);
        let mut after = Some("0".to_owned());
        while after.is_some() {
            let page: Page<Output> = client.get(&query(&path, [("after", after)]))?;
            page.items
                .iter()
                .try_for_each(|chunk| printer.chunk(step, chunk))?;
            after = page.next;
        }
        printer.end(step)
    }

    fn print_live(
        &self,
        client: &mut Client,
        steps: Vec<StepResult>,
        printer: &mut Printer,
    ) -> Result {
        let run: Run = client.get(&self.run.path(""))?;
        let mut open: BTreeMap<_, _> = steps.into_iter().map(|step| (key(&step), step)).collect();
        let mut follower = Follower::new(&run.id);
        while !open.is_empty()
            && let Some(feed) = follower.next(client)?
        {
            for event in feed.events {
                match event {
                    Event::Output {
                        node,
                        number,
                        output,
                        ..
                    } => {
                        open.get(&(node, number))
                            .map_or(Ok(()), |step| printer.chunk(step, &output))?;
                    }
                    Event::Step(step)
                        if step.status.is_final() && open.remove(&key(&step)).is_some() =>
                    {
                        printer.end(&step)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn key(step: &StepResult) -> (String, u32) {
    (step.node.clone(), step.number)
}

enum Printer {
    /// One step's bytes as they were.
    Bytes(Position),
    Lines(BTreeMap<(String, u32), Lines>),
    /// An array, written as it arrives so that memory stays flat.
    Json {
        started: bool,
    },
}

impl Printer {
    fn chunk(&mut self, step: &StepResult, chunk: &Output) -> Result {
        match self {
            Self::Bytes(position) => {
                let before = position.0;
                let (cut, fresh) = position.advance(chunk);
                note_cut(cut, before);
                output::answer(chunk.stream, fresh)
            }
            Self::Lines(open) => {
                let lines = open.entry(key(step)).or_insert_with(|| {
                    output::note(format!(
                        "{}: step {} ({})",
                        step.node, step.number, step.name
                    ));
                    Lines::default()
                });
                output::print(lines::prefixed(&step.node, &lines.push(chunk)))
            }
            Self::Json { started } => {
                let mut item = json!(chunk);
                item["node"] = json!(step.node);
                item["number"] = json!(step.number);
                item["name"] = json!(step.name);
                item["text"] = json!(String::from_utf8_lossy(&chunk.data));
                let lead = if std::mem::replace(started, true) {
                    ",\n"
                } else {
                    "[\n"
                };
                output::print(lead.to_owned() + &json::encode(&item)?)
            }
        }
    }

    fn end(&mut self, step: &StepResult) -> Result {
        // Until a step ends its last bytes may be on their way, and one that a retry carried over has none.
        let total = if step.status.is_final() && step.attempts > 0 {
            step.output_bytes
        } else {
            0
        };
        match self {
            Self::Bytes(position) => {
                let before = position.0;
                note_cut(position.finish(total), before);
                Ok(())
            }
            Self::Lines(open) => {
                let rest = open.remove(&key(step)).unwrap_or_default().finish(total);
                output::answer(
                    Stream::Stdout,
                    lines::prefixed(&step.node, &rest).as_bytes(),
                )
            }
            Self::Json { .. } => Ok(()),
        }
    }
}

fn note_cut(bytes: u64, offset: u64) {
    if bytes > 0 {
        output::note(format!(
            "[dialhome: {bytes} bytes of output were cut after byte {offset}]"
        ));
    }
}
