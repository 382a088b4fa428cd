//! Reads one step: its action, and the keys that go beside it.

use super::Checker;
use super::fields::Fields;
use super::state::{Condition, Current};
use crate::plan::step_template::{Bound, OnUnreachable, StepTemplate};
use crate::plan::tree::Node;
use crate::plan::{Body, PlannedStep, keys, rules};
use crate::step::actions::Task;
use crate::step::syntax::{Effect, StepKey, Text, Words};
use crate::step::{Action, Status, Step};
use crate::text;
use crate::units::Span;

const DEFAULT_UNREACHABLE_AFTER: Span = Span::seconds(60);

impl Checker<'_> {
    pub(super) fn step(
        &mut self,
        node: &Node,
        fields: &Fields,
        name: Option<String>,
        suffix: &str,
    ) -> Option<PlannedStep> {
        let errors_before = self.errors.len();
        let mut conditions = self.conditions_around();
        conditions.extend(fields.get("if").and_then(|node| self.condition(node)));
        self.step.is_conditional |= fields.get("if").is_some();
        let task = fields
            .chosen
            .and_then(|(action, value)| self.task(action, value));
        let env = fields
            .get("env")
            .and_then(|node| self.env(node))
            .unwrap_or_default();
        let [user, cwd, shell, creates] =
            ["user", "cwd", "shell", "creates"].map(|key| self.field(fields, key));
        let unless = fields
            .get("unless")
            .and_then(|node| self.words(node, "unless"));
        let login = self.flag(fields, "login").unwrap_or(false);
        let changed_if = fields
            .get("changed_if")
            .and_then(|node| self.changed_if(node));
        let is_safe_to_repeat = |task: &Task| task.properties().effect != Effect::Unknown;
        let policy = self.policy(fields, task.as_ref().is_some_and(is_safe_to_repeat));
        let capture = fields.get("capture").and_then(|node| self.capture(node));
        let run_on = fields
            .get("run_on")
            .and_then(|node| self.setting(node, "run_on", str::parse));
        let on_unreachable = fields
            .get("on_unreachable")
            .and_then(|node| self.on_unreachable(node));

        let (action, value) = fields.chosen?;
        let (name, name_template) = match name {
            Some(name) => (name + suffix, None),
            None => self.made_up_name(action, value, suffix),
        };
        let task = match task {
            Some(task) => task,
            // An offline check lacks the var that names the step's file; the step is still counted.
            None if self.lacks_a_var && self.errors.len() == errors_before => {
                let message = "a var that names this step's file has no value".to_owned();
                return Some(PlannedStep::literal(
                    name,
                    Step::new(Action::Decided {
                        status: Status::Failed,
                        message,
                    }),
                ));
            }
            None => return None,
        };
        let Current {
            mut reads, locals, ..
        } = std::mem::take(&mut self.step);
        // The server must have a product, and know what to mask, before the node goes on.
        reads.places.extend(self.plan_context.last_product);
        if capture.is_some() || changed_if.is_some() || action == "fetch" {
            self.plan_context.last_product = Some(self.next_place());
        }
        let file = text::shorten(&self.source_file.file, 200);
        let line = self.line(node.offset);
        let step_template = StepTemplate {
            file,
            line,
            conditions,
            locals,
            task,
            env,
            user,
            cwd,
            shell,
            creates,
            unless,
            policy,
            capture,
            watchers: Vec::new(),
            login,
            changed_if,
            name: name_template,
            run_on,
            on_unreachable,
        };
        self.refuse_misplaced(fields, &step_template);
        self.tell_watched_steps(node, &step_template)?;
        self.refuse_idle_keys(fields, action, &step_template);
        let carried = (
            step_template.task.properties().command,
            &step_template.env,
            &step_template.unless,
        );
        self.accept(node.offset, rules::fits_a_message(&carried, self.limits));
        Some(PlannedStep {
            name,
            reads,
            body: Body::StepTemplate(Box::new(step_template)),
        })
    }

    fn on_unreachable(&mut self, node: &Node) -> Option<OnUnreachable> {
        let fields = self.fields(node, &keys::ON_UNREACHABLE)?;
        let after = self.time_limit(&fields, "after");
        Some(OnUnreachable {
            after: after.unwrap_or(DEFAULT_UNREACHABLE_AFTER),
            run: self.words(fields.get("run")?, "run")?,
        })
    }

    /// Refuses what cannot work on another node, or in a retirement.
    fn refuse_misplaced(&mut self, fields: &Fields, step_template: &StepTemplate) {
        let task = &step_template.task;
        let mut refuse = |key: &str, applies: bool, message: &str| {
            if let Some(offset) = fields.key_offset(key).filter(|_| applies) {
                self.error(offset, message);
            }
        };
        refuse(
            "run_on",
            matches!(task, Task::Reboot(_)),
            "a `reboot` cannot have `run_on`, as the other node may be running a plan; give that node a stage",
        );
        refuse(
            "run_on",
            task.watches_steps(),
            "pending restarts are tracked per node, so `restart_on` and `reload_on` cannot be combined with `run_on`; use `if: steps.NAME.changed`",
        );
        refuse(
            "on_unreachable",
            step_template.policy.read_only || task.properties().effect == Effect::ChangesNothing,
            "`on_unreachable` makes no sense on a step that changes nothing",
        );
        if let Some(offset) = fields
            .key_offset("fetch")
            .filter(|_| self.plan_context.is_in_on_leave)
        {
            self.error(
                offset,
                "`on_leave` cannot `fetch`, as it also runs with no operator there; use `capture`",
            );
        }
    }

    /// Those of the includes that the step is in.
    fn conditions_around(&mut self) -> Vec<Bound> {
        let place = self.next_place();
        let mut conditions = Vec::new();
        for Condition { bound, decided_at } in &self.frame.conditions {
            let decided_at = decided_at
                .as_ref()
                .map(|first| *first.get_or_init(|| place));
            self.step.reads.facts |= decided_at == Some(place);
            self.step
                .reads
                .places
                .extend(decided_at.filter(|first| *first < place));
            conditions.push(Bound {
                decided_at,
                ..bound.clone()
            });
        }
        conditions
    }

    /// Gives a text the locals that have been used since the last.
    pub(super) fn bind(&mut self, text: Text) -> Bound {
        let file = text::shorten(&self.source_file.file, 200);
        let locals = std::mem::take(&mut self.step.locals);
        Bound::new(file, text, locals, self.step.reads.is_secret)
    }

    /// Refuses the keys that would have no effect on this step.
    fn refuse_idle_keys(&mut self, fields: &Fields, action: &str, step_template: &StepTemplate) {
        let mut used = step_template.task.properties().step_keys;
        if let Some(unless) = fields.get("unless") {
            used.extend([StepKey::Env, StepKey::Cwd]);
            used.extend(unless.text().map(|_| StepKey::Shell));
        }
        if let Some(undo) = &step_template.on_unreachable {
            used.extend([StepKey::Env, StepKey::Cwd]);
            used.extend(matches!(undo.run, Words::Shell(_)).then_some(StepKey::Shell));
        }
        used.extend(fields.get("creates").map(|_| StepKey::Cwd));
        let no_command = "it runs no command of yours";
        let has_owner = keys::table_of(action)
            .is_some_and(|table| table.keys.iter().any(|key| key.name == "owner"));
        let not_as_user = match has_owner {
            true => &format!("set `owner` inside `{action}`"),
            false => no_command,
        };
        let by_itself = "it knows by itself what it changes";
        for (key, step_key, reason) in [
            ("env", Some(StepKey::Env), no_command),
            ("user", Some(StepKey::User), not_as_user),
            ("login", Some(StepKey::Login), no_command),
            (
                "cwd",
                Some(StepKey::Cwd),
                "it has no command and no relative path",
            ),
            ("shell", Some(StepKey::Shell), "it has no shell text"),
            ("idle_timeout", Some(StepKey::IdleTimeout), "use `timeout`"),
            (
                "capture",
                Some(StepKey::Capture),
                "only `run`, `script` and `http` have an output to keep",
            ),
            ("read_only", Some(StepKey::ReadOnly), by_itself),
            (
                "changed_if",
                Some(StepKey::ChangedIf),
                "it is for `run` and `script`",
            ),
            ("with", None, "it belongs to `include`"),
        ] {
            let has_effect = step_key.is_some_and(|step_key| used.contains(&step_key));
            if let Some(offset) = fields.key_offset(key).filter(|_| !has_effect) {
                self.error(
                    offset,
                    format!("`{key}` makes no sense on this `{action}` step: {reason}"),
                );
            }
        }
    }
}
