//! Holds, which keep a node's upgrades away from a package.

use std::rc::Rc;

use dialhome_shared::step::{PackageSpec, Verdict};
use dialhome_shared::units::Span;

use super::compare::Request;
use super::manager::Manager;
use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::verdict::unmet;

/// A hold is put back also after a step's own time is up.
const PUT_BACK_TIME: Span = Span::seconds(60);

#[derive(Default)]
pub struct Holds(Vec<Hold>);

struct Hold {
    spec: PackageSpec,
    is_held: bool,
    is_to_be_held: bool,
    /// Its version is to change, or it is to go.
    moves: bool,
    is_to_stay: bool,
}

/// Refuses to change a held package, unless the step speaks of that.
pub fn check(
    context: &mut Context,
    manager: &dyn Manager,
    requests: &[Request],
    may_move_held: bool,
) -> Result<(), Verdict> {
    let is_refused = !may_move_held && manager.refuses_to_move_held();
    for request in requests
        .iter()
        .filter(|request| is_refused && !request.is_met())
    {
        if let Some(package) = request
            .current()
            .find(|package| package.unfinished.is_none())
            && manager.is_held(context, request)?
        {
            return Err(unmet(format!(
                "{package} is held; to change it anyway, give `version` or `hold`"
            )));
        }
    }
    Ok(())
}

impl Holds {
    pub fn read(
        context: &mut Context,
        manager: &dyn Manager,
        requests: &[Request],
        wanted: Option<bool>,
    ) -> Result<Self, Verdict> {
        if wanted == Some(true) {
            manager.check_can_hold(context)?;
        }
        let mut holds = Vec::new();
        for request in requests {
            let is_held = manager.is_held(context, request)?;
            holds.push(Hold {
                spec: PackageSpec {
                    version: None,
                    ..request.spec.clone()
                },
                is_held,
                is_to_be_held: wanted.unwrap_or(is_held),
                moves: !request.is_met(),
                is_to_stay: request.present,
            });
        }
        Ok(Self(holds))
    }

    pub fn compare(self, manager: &Rc<dyn Manager>, found: &mut Comparison) {
        for hold in self
            .0
            .into_iter()
            .filter(|hold| hold.is_held != hold.is_to_be_held)
        {
            let manager = Rc::clone(manager);
            let verb = if hold.is_to_be_held {
                "hold"
            } else {
                "release"
            };
            found.differs(format!("{verb} {}", hold.spec), move |context| {
                manager.set_held(context, &hold.spec, hold.is_to_be_held)
            });
        }
    }

    /// Lifts the holds of what is to move, and puts them back whether or not it has moved.
    pub fn around(
        self,
        context: &mut Context,
        manager: &dyn Manager,
        change: impl FnOnce(&mut Context) -> Result<(), Verdict>,
    ) -> Result<(), Verdict> {
        let lifted: Vec<&Hold> = self
            .0
            .iter()
            .filter(|hold| hold.is_held && hold.moves)
            .collect();
        let changed = lifted
            .iter()
            .try_for_each(|hold| manager.set_held(context, &hold.spec, false))
            .and_then(|()| change(context));
        let stays = |hold: &&&Hold| changed.is_err() || hold.is_to_stay && hold.is_to_be_held;
        let put_back = context.whatever_happened(PUT_BACK_TIME, |context| {
            lifted
                .iter()
                .filter(stays)
                .try_for_each(|hold| manager.set_held(context, &hold.spec, true))
        });
        changed.and(put_back.map_err(|verdict| Verdict {
            changed: true,
            ..verdict
        }))
    }
}
