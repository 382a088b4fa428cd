//! Tells the steps that `restart_on` and `reload_on` name which service waits on them.

use super::Checker;
use crate::plan::Body;
use crate::plan::restarts::Verb;
use crate::plan::step_template::{Bound, StepTemplate, Watcher};
use crate::plan::tree::Node;
use crate::step::actions::{Task, service};
use crate::wire;

impl Checker<'_> {
    /// Of the step that is about to be added.
    pub(super) fn tell_watched_steps(
        &mut self,
        node: &Node,
        step_template: &StepTemplate,
    ) -> Option<()> {
        let Task::Service(service::Template {
            name,
            restart_on,
            reload_on,
            ..
        }) = &step_template.task
        else {
            return Some(());
        };
        let mut locals = step_template.locals.clone();
        locals.steps.clear();
        let service = Bound::new(step_template.file.clone(), name.clone(), locals, false);
        for (verb, places) in [(Verb::Restart, restart_on), (Verb::Reload, reload_on)] {
            let watcher = Watcher {
                service: service.clone(),
                verb,
                place: self.next_place(),
            };
            let bytes = wire::to_json(&watcher).len();
            for place in places {
                self.spend(node, bytes)?;
                let watched = self.plan.steps.get(*place as usize)?;
                if watched.run_on().is_some() {
                    let message = format!(
                        "the step `{}` changes another node, so it cannot trigger a restart on this node; use `if: steps.NAME.changed`",
                        watched.name
                    );
                    return self.refuse(node.offset, message);
                }
                if let Body::StepTemplate(watched) =
                    &mut self.plan.steps.get_mut(*place as usize)?.body
                {
                    watched.watchers.push(watcher.clone());
                }
            }
        }
        Some(())
    }
}
