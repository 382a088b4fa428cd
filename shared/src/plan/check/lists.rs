//! Reads a list of steps, and repeats those that have `for_each`.

use std::ops::Range;

use serde_json::Value;

use super::Checker;
use super::fields::Fields;
use super::state::Current;
use crate::plan::tree::{Data, Node};
use crate::plan::{PlannedStep, engine, keys};
use crate::step::{Action, Status, Step};
use crate::{text, wire};

/// Repeated and included steps may add up to this many times the limit on a plan's text.
const EXPANSION_FACTOR: u64 = 16;
const MAX_ITEM_SHOWN: usize = 40;

impl Checker<'_> {
    /// Gives the places of the steps.
    pub(super) fn steps(&mut self, node: &Node, key: &str) -> Option<Range<u32>> {
        let Data::List(items) = &node.data else {
            return self.wrong_type(
                node,
                &format!("`{key}`"),
                "a list whose items start with `- `",
            );
        };
        if items.is_empty() {
            return self.refuse(node.offset, format!("`{key}` needs at least one step"));
        }
        if let Some(extra) = items.get(self.limits.plan_steps) {
            let most = self.limits.plan_steps;
            return self.refuse(
                extra.offset,
                format!(
                    "a plan may have at most {most} steps (limits.plan_steps); this has {}",
                    items.len()
                ),
            );
        }
        // Names come first, so that a step that comes later can be told from one that is missing.
        let names: Vec<_> = items.iter().map(|item| self.step_name(item)).collect();
        let first = self.next_place();
        for (item, name) in items.iter().zip(names) {
            let start = self.next_place();
            self.repeat(item, name.as_deref());
            let places = (start..self.next_place()).collect();
            self.frame
                .names
                .extend(name.map(|name| (name, Some(places))));
        }
        Some(first..self.next_place())
    }

    pub(super) fn next_place(&self) -> u32 {
        self.plan.steps.len() as u32
    }

    /// A name that is a template, on a step that repeats, is one for each item.
    fn step_name(&mut self, step: &Node) -> Option<String> {
        let is_per_item = |node: &Node| {
            step.get("for_each").is_some() && node.text().is_some_and(engine::is_template)
        };
        let node = step.get("name").filter(|node| !is_per_item(node))?;
        let name = self.title(node, "name")?;
        if self.frame.names.insert(name.clone(), None).is_some() {
            self.error(
                node.offset,
                format!("an earlier step already has the name `{name}`; names must differ"),
            );
        }
        Some(name)
    }

    fn repeat(&mut self, node: &Node, name: Option<&str>) -> Option<()> {
        if self.has_enough_errors() {
            return None;
        }
        let fields = self.fields(node, &keys::STEP)?;
        let Some(list) = fields.get("for_each") else {
            return self.once(node, &fields, name.map(str::to_owned), "");
        };
        self.step = Current::default();
        let items = match self.shared_value(list, "for_each")? {
            Value::Array(items) if items.iter().any(Value::is_null) && !self.lacks_a_var => {
                return self.refuse(list.offset, "an item of `for_each` is empty");
            }
            Value::Array(items) => items,
            Value::Null if self.lacks_a_var => vec![Value::Null],
            _ => {
                return self.refuse(
                    list.offset,
                    "`for_each` takes a list, or one `${{ }}` that gives a list",
                );
            }
        };
        if items.is_empty() {
            self.add_decided(
                node,
                name.unwrap_or("for_each").to_owned(),
                Status::Skipped,
                "the list is empty",
            );
        }
        for item in items {
            let shown = item.get("name").unwrap_or(&item);
            let shown = text::harmless(&text::shorten(
                &shown
                    .as_str()
                    .map_or_else(|| shown.to_string(), str::to_owned),
                MAX_ITEM_SHOWN,
            ));
            self.frame.set_item(Some(item));
            match fields
                .get("name")
                .filter(|_| name.is_none())
                .map(|own| self.title(own, "name"))
            {
                Some(own) => self.once(node, &fields, own, ""),
                None => self.once(
                    node,
                    &fields,
                    name.map(str::to_owned),
                    &format!(" ({shown})"),
                ),
            };
            if self.loaded.is_over_budget {
                break;
            }
        }
        self.frame.set_item(None);
        Some(())
    }

    fn once(
        &mut self,
        node: &Node,
        fields: &Fields,
        name: Option<String>,
        suffix: &str,
    ) -> Option<()> {
        self.spend(node, 0)?;
        self.loaded.steps += 1;
        self.step = Current {
            reads: self.frame.reads.clone(),
            is_conditional: !self.frame.conditions.is_empty(),
            ..Current::default()
        };
        if let Some(("include", path)) = fields.chosen {
            return self.include(path, fields, name.map(|name| name + suffix));
        }
        let step = self.step(node, fields, name, suffix)?;
        self.add(node, step)
    }

    pub(super) fn add_decided(
        &mut self,
        node: &Node,
        name: String,
        status: Status,
        message: &str,
    ) -> Option<()> {
        self.add(
            node,
            PlannedStep::literal(
                name,
                Step::new(Action::Decided {
                    status,
                    message: message.to_owned(),
                }),
            ),
        )
    }

    fn add(&mut self, node: &Node, step: PlannedStep) -> Option<()> {
        let bytes = wire::to_json(&step).len();
        self.plan.steps.push(PlannedStep {
            name: self.frame.prefix.clone() + &step.name,
            ..step
        });
        self.spend(node, bytes)
    }

    /// Bounds what `for_each` and `include` can make of a short text.
    pub(super) fn spend(&mut self, node: &Node, bytes: usize) -> Option<()> {
        self.loaded.expanded_bytes += bytes as u64;
        let most = self.limits.plan_steps;
        let room = self.limits.plan_text.0.saturating_mul(EXPANSION_FACTOR);
        let message = if self.plan.steps.len() > most || self.loaded.steps > most.saturating_mul(2)
        {
            format!(
                "a plan may have at most {most} steps (limits.plan_steps), with those of `for_each` and `include`"
            )
        } else if self.loaded.expanded_bytes > room {
            format!(
                "repeated and included steps may add up to at most {}",
                crate::units::Size(room)
            )
        } else {
            return Some(());
        };
        if std::mem::replace(&mut self.loaded.is_over_budget, true) {
            None
        } else {
            self.refuse(node.offset, message)
        }
    }
}
