//! Folds a run's events into each node's progress and the lines to print. No I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dialhome_shared::api::{Event, Run, RunKind, StepResult};
use dialhome_shared::step::Status;
use dialhome_shared::text::{count, shorten};
use dialhome_shared::units::Span;

use super::lines::{self, Lines};
use super::outcomes::Outcomes;
use super::stages::{Place, position};

const TAIL_LINES: usize = 10;
const TAIL_LINE_CHARACTERS: usize = 300;

#[derive(Debug, PartialEq)]
pub enum Print {
    /// Whole, harmless lines of step output.
    Output(String),
    Progress(Status, String),
    Heading(String),
}

#[derive(Default)]
struct OpenStep {
    lines: Lines,
    tail: VecDeque<String>,
}

impl OpenStep {
    fn keep(&mut self, node: &str, lines: &[String]) -> Option<Print> {
        for line in &lines[lines.len().saturating_sub(TAIL_LINES)..] {
            if self.tail.len() == TAIL_LINES {
                self.tail.pop_front();
            }
            self.tail.push_back(shorten(line, TAIL_LINE_CHARACTERS));
        }
        (!lines.is_empty()).then(|| Print::Output(lines::prefixed(node, lines)))
    }
}

pub struct Tracker {
    pub run: Run,
    /// By node ID: the furthest step that the node has reached, or the one that halted it.
    pub nodes: BTreeMap<String, StepResult>,
    /// The same for `on_failure` steps, which do not change how a node has fared.
    rescues: BTreeMap<String, StepResult>,
    /// The first steps of the stages that have been announced.
    announced: BTreeSet<u32>,
    pub outcomes: Outcomes,
    /// A summary is to come, and will give the causes of failures.
    pub has_summary: bool,
    /// By node name and step number.
    open: BTreeMap<(String, u32), OpenStep>,
}

impl Tracker {
    pub fn new(run: Run) -> Self {
        Self {
            run,
            nodes: BTreeMap::new(),
            rescues: BTreeMap::new(),
            announced: BTreeSet::new(),
            outcomes: Outcomes::default(),
            has_summary: true,
            open: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, event: Event) -> Vec<Print> {
        let (number, mut prints) = match event {
            Event::Output {
                node,
                number,
                output,
                ..
            } => {
                let open = self.open.entry((node.clone(), number)).or_default();
                let lines = open.lines.push(&output);
                (number, open.keep(&node, &lines).into_iter().collect())
            }
            Event::Step(step) => (step.number, self.apply_step(step)),
            Event::Unknown => return Vec::new(),
        };
        let stage = self
            .run
            .stage_of(number)
            .filter(|_| self.run.stages.len() > 1 && !prints.is_empty());
        if let Some(stage) = stage.filter(|stage| self.announced.insert(stage.first_step)) {
            let nodes = if stage.nodes > 0 {
                format!(", on {}", count(stage.nodes as usize, "node"))
            } else {
                String::new()
            };
            prints.insert(0, Print::Heading(format!("Stage {}{nodes}", stage.name)));
        }
        prints
    }

    /// How the node's share of its latest stage ended, given its entry in `nodes`.
    pub fn ending(&self, step: &StepResult) -> Option<Status> {
        match step.status {
            status if !status.is_final() => None,
            status if step.halted || status == Status::Cancelled => Some(status),
            _ => {
                let place = Place::of(&self.run, step.number);
                (place.rank(step.number) >= place.total).then_some(Status::Succeeded)
            }
        }
    }

    pub fn unfinished_line(&self, step: &StepResult) -> Option<String> {
        self.open
            .get(&(step.node.clone(), step.number))?
            .lines
            .unfinished()
    }

    fn apply_step(&mut self, step: StepResult) -> Vec<Print> {
        let place = Place::of(&self.run, step.number);
        let before = if place.is_rescue {
            &self.rescues
        } else {
            &self.nodes
        }
        .get(&step.node_id);
        let before = before.filter(|last| Place::of(&self.run, last.number) == place);
        let was_dropped =
            before.is_some_and(|last| last.number < step.number && self.ending(last).is_some());
        if was_dropped || step.status == Status::Pending && step.attempts == 0 {
            return Vec::new();
        }
        let is_news = before.is_none_or(|last| {
            (last.number, last.status, last.attempts) != (step.number, step.status, step.attempts)
        });
        let is_furthest = before.is_none_or(|last| last.number <= step.number) || step.halted;

        let mut prints = Vec::new();
        if step.status.is_final() && is_news {
            let mut open = self
                .open
                .remove(&(step.node.clone(), step.number))
                .unwrap_or_default();
            // A step that a retry carried over printed in the earlier run.
            let rest = open.lines.finish(if step.attempts == 0 {
                0
            } else {
                step.output_bytes
            });
            prints.extend(open.keep(&step.node, &rest));
            self.outcomes.record(&step, place, open.tail.into());
        }
        let is_dry = self.run.kind == RunKind::DryRun;
        if is_news && self.run.kind != RunKind::Command && (step.status.is_final() || !is_dry) {
            let elsewhere = step.ran_on.as_ref().map(|other| format!(" (on {other})"));
            let which = format!(
                "{}: [{}] {}{}",
                step.node,
                position(&self.run, step.number),
                step.name,
                elsewhere.unwrap_or_default()
            );
            let is_in_summary =
                self.has_summary && step.status.is_final() && !step.status.is_good();
            let said = match &step.message {
                message if message.is_empty() || is_in_summary => state(&step, is_dry),
                message
                    if is_dry
                        && step.changed
                        && ["would ", "cannot tell yet"]
                            .iter()
                            .any(|start| message.starts_with(start)) =>
                {
                    message.clone()
                }
                message => format!("{}: {message}", state(&step, is_dry)),
            };
            prints.push(Print::Progress(step.status, format!("{which}: {said}")));
        }
        if is_furthest {
            if place.is_rescue {
                &mut self.rescues
            } else {
                &mut self.nodes
            }
            .insert(step.node_id.clone(), step);
        }
        prints
    }
}

/// Such as `failed on attempt 3 in 12s`.
fn state(step: &StepResult, is_dry: bool) -> String {
    let mut text = step.status.to_string();
    if is_dry && step.status == Status::Succeeded {
        text = if step.changed {
            "would change"
        } else {
            "would change nothing"
        }
        .to_owned();
    } else if step.status == Status::Succeeded && step.attempts > 0 {
        text += if step.changed {
            " (changed)"
        } else {
            " (unchanged)"
        };
    }
    if step.attempts > 1 {
        text += &format!(" on attempt {}", step.attempts);
    }
    if let Some(ms) = step
        .duration_ms
        .filter(|_| step.status.is_final() && step.attempts > 0 && !is_dry)
    {
        text += &format!(" in {}", Span(ms).rounded());
    }
    text
}

#[cfg(test)]
mod tests {
    use dialhome_shared::api::Output;
    use dialhome_shared::step::Stream;
    use serde_json::json;

    use super::*;

    fn tracker() -> Tracker {
        let time = "2030-01-01T00:00:00Z";
        let run = json!({"id": "r1", "name": "p", "kind": "plan", "target": "all", "status": "failed",
            "nodes": 2, "message": "", "standing": false, "stages": [{"name": "main", "target": "all", "status": "failed",
                "message": "", "nodes": 2, "failed": 2, "untouched": 0, "first_step": 1, "steps": 2, "on_failure": 0}],
            "result": "failed", "created_at": time, "start_by": time});
        Tracker::new(serde_json::from_value(run).unwrap())
    }

    fn step(node: &str, number: u32, status: &str, halted: bool) -> Event {
        let step = json!({"type": "step", "stage": "", "node": node, "node_id": node, "number": number,
            "name": "build", "status": status, "attempts": 1, "changed": false, "halted": halted,
            "message": if status == "failed" { "exit 3" } else { "" }, "output_bytes": 0});
        serde_json::from_value(step).unwrap()
    }

    #[test]
    fn a_failure_ends_its_node_and_reaches_the_summary_with_its_last_lines() {
        let mut tracker = tracker();
        for node in ["a", "b"] {
            let output = Output {
                stream: Stream::Stderr,
                offset: 0,
                data: b"no\x1b space".into(),
            };
            assert_eq!(
                tracker.apply(Event::Output {
                    node: node.into(),
                    number: 1,
                    name: "build".into(),
                    output
                }),
                []
            );
            let prints = tracker.apply(step(node, 1, "failed", true));
            assert_eq!(
                prints[0],
                Print::Output(format!("{node} | no\\x1b space\n"))
            );
            assert_eq!(tracker.apply(step(node, 2, "skipped", false)), []);
        }
        let summary = crate::follow::summary::render(&tracker, true, Default::default()).join("\n");
        for expected in [
            "a, b: step 1 (build) failed: exit 3",
            "| no\\x1b space",
            "2 failed",
            "dialhome retry r1",
        ] {
            assert!(summary.contains(expected), "{summary}");
        }
    }

    #[test]
    fn a_failure_that_the_plan_allows_does_not_fail_the_node() {
        let mut tracker = tracker();
        tracker.apply(step("a", 1, "failed", false));
        assert_eq!(tracker.ending(&tracker.nodes["a"]), None);
        tracker.apply(step("a", 2, "succeeded", false));
        assert_eq!(tracker.ending(&tracker.nodes["a"]), Some(Status::Succeeded));
    }
}
