//! Renders what a step does.

use super::{Renderer, names, placed};
use crate::plan::restarts::{self, Owed, Restart, Restarts, Verb};
use crate::plan::rules;
use crate::plan::step_template::{Payload, Task, Text, Until, Words};
use crate::step::{Action, Command, Content, Probe, ServiceState};
use serde_json::Value as Json;

impl Renderer<'_> {
    pub(super) fn action(&mut self) -> Result<Action, String> {
        Ok(match &self.step_template.task {
            Task::Run(words) => Action::Run {
                command: self.command(words)?,
            },
            Task::Script(blob) => Action::Script {
                content: Content::Blob(*blob),
            },
            Task::File {
                path,
                payload,
                mode,
                owner,
                group,
            } => {
                let path = self.text(path)?;
                let owner = self.optional(owner)?;
                let group = self.optional(group)?;
                let mode = self
                    .optional(mode)?
                    .as_deref()
                    .map(rules::mode)
                    .transpose()?;
                let content = match payload {
                    Payload::Content(text) => {
                        Content::Text(self.private_text(&self.step_template.file, text)?)
                    }
                    Payload::Template { file, text } => {
                        Content::Text(self.private_text(file, text)?)
                    }
                    Payload::Source(blob) => Content::Blob(*blob),
                    Payload::Folder(listing) => {
                        return Ok(Action::Folder {
                            path,
                            listing: *listing,
                            mode,
                            owner,
                            group,
                        });
                    }
                };
                Action::File {
                    path,
                    content,
                    mode,
                    owner,
                    group,
                }
            }
            Task::Fetch { path, .. } => Action::Fetch {
                path: self.text(path)?,
                limit: self.limits.file,
            },
            Task::Package { names, present } => Action::Package {
                names: self.names(names)?,
                present: *present,
            },
            Task::Service {
                name,
                state,
                enabled,
                restart_on,
                reload_on,
            } => {
                let state = match [restart_on, reload_on]
                    .map(|places| self.inputs.result(places)["changed"] == true)
                {
                    [true, _] => Some(ServiceState::Restarted),
                    [_, true] => Some(ServiceState::Reloaded),
                    _ => *state,
                };
                Action::Service {
                    name: self.text(name)?,
                    state,
                    enabled: *enabled,
                }
            }
            Task::Wait(until) => Action::Wait {
                until: match until {
                    Until::Tcp(text) => Probe::Tcp(self.text(text)?),
                    Until::Http(text) => Probe::Http(self.text(text)?),
                    Until::Path(text) => Probe::Path(self.text(text)?),
                    Until::Command(words) => Probe::Command(self.command(words)?),
                    Until::CloudInit => Probe::CloudInit,
                    Until::Headroom(headroom) => Probe::Headroom(*headroom),
                },
            },
            Task::Reboot(words) => Action::Reboot {
                command: words
                    .as_ref()
                    .map(|words| self.command(words))
                    .transpose()?,
            },
        })
    }

    pub(super) fn command(&mut self, words: &Words) -> Result<Command, String> {
        match words {
            Words::Shell(text) => Ok(Command::Shell(text.clone())),
            Words::Argv(items) => items
                .iter()
                .map(|item| self.text(item))
                .collect::<Result<_, _>>()
                .map(Command::Argv),
        }
    }

    fn names(&mut self, items: &[Text]) -> Result<Vec<String>, String> {
        let file = &self.step_template.file;
        let context = self.context()?;
        let mut all = Vec::new();
        for item in items {
            for name in
                names(item, &mut self.engine, &context).map_err(|it| placed(file, item, it))?
            {
                all.push(self.checked(file, item, name)?);
            }
        }
        if all.is_empty() {
            return Err(self.at_step("the list of packages is empty; guard the step with `if`"));
        }
        Ok(all)
    }

    /// Makes a `service` step do what its node owes, and says what the step's end will mean.
    pub(super) fn restarts(&mut self, action: &mut Action) -> Restarts {
        let step_template = self.step_template;
        let owes = step_template.watchers.iter().map(|watcher| {
            // A name that cannot be rendered yet is matched by its template.
            let name = self.late_value(&watcher.service).ok();
            let name = name
                .as_ref()
                .and_then(Json::as_str)
                .unwrap_or(&watcher.service.text.source);
            Restart {
                service: restarts::service_name(name),
                verb: watcher.verb,
                place: watcher.place,
            }
        });
        let is_atomic = matches!(action, Action::File { .. });
        let mut restarts = Restarts {
            owes: owes.collect(),
            is_atomic,
            ..Restarts::default()
        };

        let (Task::Service { name: typed, .. }, Action::Service { name, state, .. }) =
            (&step_template.task, action)
        else {
            return restarts;
        };
        let names = vec![
            restarts::service_name(name),
            restarts::service_name(&typed.source),
        ];
        let owed = self
            .inputs
            .owed
            .iter()
            .filter(|_| step_template.task.watches_steps());
        let owed = owed.filter(|owed| names.contains(&owed.restart.service));
        if let Some(Owed {
            restart,
            earlier_run,
        }) = owed.max_by_key(|owed| owed.restart.verb)
            && state.and_then(Verb::done_by) < Some(restart.verb)
        {
            *state = Some(restart.verb.state());
            let cause = earlier_run
                .as_deref()
                .unwrap_or("a step that may have changed something");
            restarts.reason = Some(format!(
                "the {} was owed since {cause}",
                restart.verb.as_str()
            ));
        }
        restarts.settles = state.and_then(Verb::done_by).map(|verb| (names, verb));
        restarts
    }
}
