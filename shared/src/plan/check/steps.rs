//! Reads one step: its action, and the keys that go beside it.

use super::Checker;
use super::fields::Fields;
use super::state::{Condition, Current};
use crate::plan::step_template::{Bound, StepTemplate, Task, Text, Until, Words};
use crate::plan::tree::{Data, Node};
use crate::plan::{Body, PlannedStep, keys, rules};
use crate::step::{Action, Status, Step};
use crate::text;

const MAX_MADE_UP_NAME: usize = 60;

impl Checker<'_> {
    pub(super) fn step(
        &mut self,
        node: &Node,
        fields: &Fields,
        name: Option<String>,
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
            .and_then(|node| self.with_secrets(|checker| checker.env(node)))
            .unwrap_or_default();
        let [user, cwd, shell, creates] =
            ["user", "cwd", "shell", "creates"].map(|key| self.field(fields, key));
        let unless = fields
            .get("unless")
            .and_then(|node| self.words(node, "unless"));
        let policy = self.policy(fields, task.as_ref().is_some_and(Task::is_safe_to_repeat));
        let capture = fields.get("capture").and_then(|node| self.capture(node));

        let (action, value) = fields.chosen?;
        let name = name.unwrap_or_else(|| made_up_name(action, value));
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
        if capture.is_some() || action == "fetch" {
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
        };
        self.tell_watched_steps(node, &step_template)?;
        self.refuse_idle_keys(fields, action, &step_template);
        let carried = (
            step_template.task.words(),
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

    /// For the values that never show in a name, a message or a list of processes.
    pub(super) fn with_secrets<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.step.may_hold_secret = true;
        let value = read(self);
        self.step.may_hold_secret = false;
        value
    }

    /// Gives a text the locals that have been used since the last.
    pub(super) fn bind(&mut self, text: Text) -> Bound {
        let file = text::shorten(&self.source_file.file, 200);
        let locals = std::mem::take(&mut self.step.locals);
        Bound::new(file, text, locals, self.step.reads.is_secret)
    }

    /// Refuses the keys that would have no effect on this step.
    fn refuse_idle_keys(&mut self, fields: &Fields, action: &str, step_template: &StepTemplate) {
        let task = &step_template.task;
        let has = |key| fields.get(key).is_some();
        let is_script = matches!(task, Task::Script(_));
        let is_package = matches!(task, Task::Package { .. });
        let runs_command = is_script || task.words().is_some();
        let has_shell_text = matches!(task.words(), Some(Words::Shell(_)))
            || fields
                .get("unless")
                .is_some_and(|unless| unless.text().is_some());
        let has_path = has("creates")
            || matches!(
                task,
                Task::File { .. } | Task::Fetch { .. } | Task::Wait(Until::Path(_))
            );
        let no_command = "it runs no command of yours";
        let not_as_user = if action == "file" {
            "set `owner` inside `file`"
        } else {
            no_command
        };
        for (key, has_effect, reason) in [
            (
                "env",
                runs_command || is_package || has("unless"),
                no_command,
            ),
            ("user", runs_command, not_as_user),
            (
                "cwd",
                runs_command || is_package || has_path || has("unless"),
                "it has no command and no path",
            ),
            ("shell", is_script || has_shell_text, "it has no shell text"),
            (
                "idle_timeout",
                is_script || is_package || action == "run",
                "use `timeout`",
            ),
            (
                "capture",
                is_script || action == "run",
                "only `run` and `script` have an output to keep",
            ),
            (
                "read_only",
                is_script || action == "run",
                "it knows by itself what it changes",
            ),
            ("with", false, "it belongs to `include`"),
        ] {
            if let Some(offset) = fields.key_offset(key).filter(|_| !has_effect) {
                self.error(
                    offset,
                    format!("`{key}` makes no sense on this `{action}` step: {reason}"),
                );
            }
        }
    }
}

/// The action and its subject, such as `run: echo hi`.
fn made_up_name(action: &str, value: &Node) -> String {
    let mut keys = ["path", "name"].iter().chain(keys::WAIT.one_of);
    let subject = keys.find_map(|key| value.get(key)).unwrap_or(value);
    let subject = match &subject.data {
        _ if value.get("cloud_init").is_some() => "cloud-init".to_owned(),
        _ if value.get("headroom").is_some() => "headroom".to_owned(),
        Data::List(items) => items
            .iter()
            .filter_map(Node::text)
            .collect::<Vec<_>>()
            .join(" "),
        _ => subject.text().unwrap_or_default().to_owned(),
    };
    let mut lines = subject
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    match lines.next().filter(|_| action != "reboot") {
        Some(line) => {
            let more = if lines.next().is_some() { " …" } else { "" };
            text::harmless(&text::shorten(
                &format!("{action}: {line}{more}"),
                MAX_MADE_UP_NAME,
            ))
        }
        None => action.to_owned(),
    }
}
