//! Ties a rendered step to the restarts that its node owes.

use serde_json::Value as Json;

use super::Renderer;
use crate::plan::restarts::{self, Owed, Restart, Restarts, Verb};
use crate::step::actions::service::Service;
use crate::step::actions::{Action, Task};

impl Renderer<'_> {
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
        let is_atomic = step_template.task.properties().is_atomic;
        let mut restarts = Restarts {
            owes: owes.collect(),
            is_atomic,
            ..Restarts::default()
        };

        let (Task::Service(template), Action::Service(Service { name, state, .. })) =
            (&step_template.task, action)
        else {
            return restarts;
        };
        let names = vec![
            restarts::service_name(name),
            restarts::service_name(&template.name.source),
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
                "the {} was pending since {cause}",
                restart.verb.as_str()
            ));
        }
        restarts.settles = state.and_then(Verb::done_by).map(|verb| (names, verb));
        restarts
    }
}
