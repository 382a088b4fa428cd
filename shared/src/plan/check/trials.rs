//! Renders templates while a plan is checked, to find their errors before any node does.

use std::collections::BTreeMap;

use minijinja::Value;
use minijinja::value::Serde;
use serde_json::json;

use super::Checker;
use super::state::Needs;
use crate::plan::engine::{self, Engine};
use crate::plan::problem::Problem;

impl Checker<'_> {
    /// `None` if nothing can be learnt now. A step under `if` may never be rendered.
    ///
    /// What reads a node is tried on a very small one, and only too much work counts against it.
    pub(super) fn trial<T>(
        &mut self,
        needs: Needs,
        render: impl FnOnce(&mut Engine, &Value) -> Result<T, Problem>,
    ) -> Option<Result<T, Problem>> {
        // Each trial has all the fuel of a step, so this keeps a check to twice that.
        let is_spent = self.trial_fuel >= Engine::fuel_limit(self.limits);
        if is_spent || self.step.is_conditional || needs == Needs::MissingVar {
            return None;
        }
        let mut roots = self.roots();
        if needs != Needs::Vars {
            roots.insert("node", smallest_node());
        }
        let mut engine = Engine::new(self.limits);
        let result = render(&mut engine, &roots.into());
        self.trial_fuel += engine.fuel_used();
        let is_too_much = result
            .as_ref()
            .is_err_and(|problem| problem.message == engine::TOO_MUCH_WORK);
        (needs == Needs::Vars || is_too_much).then_some(result)
    }

    /// All that is the same for every node, as templates see it.
    pub(super) fn context(&self) -> Value {
        self.roots().into()
    }

    fn roots(&self) -> BTreeMap<&'static str, Value> {
        let mut roots = self.frame.known.clone();
        roots.insert("vars", self.vars.clone());
        roots
    }
}

fn smallest_node() -> Value {
    let facts = json!({
        "hostname": "a", "os": "a", "os_version": "1", "kernel": "1", "arch": "a", "cpus": 1, "memory": 1,
        "disks": [], "address": "10.0.0.1", "addresses": ["10.0.0.1"], "boot_id": "a", "agent_version": "1",
    });
    Serde(json!({ "name": "a", "labels": {}, "facts": facts, "outputs": {} })).into()
}
