//! The operator behind a request.

use std::net::IpAddr;

use dialhome_shared::api::Role;
use dialhome_shared::selector::Selector;

use super::error::{Error, Result};
use crate::domain::access::{Need, Operator};

#[derive(Clone)]
pub struct Caller {
    pub operator: Operator,
    pub address: IpAddr,
}

impl Caller {
    pub fn scope(&self) -> Option<&Selector> {
        self.operator.scope.as_ref()
    }

    pub fn needs(&self, need: Need) -> Result<()> {
        let Operator { name, role, .. } = &self.operator;
        let least = Role::ALL
            .into_iter()
            .find(|role| need.is_met_by(*role))
            .map_or("", Role::as_str);
        let refusal = || {
            Error::Forbidden(format!(
                "{name} has the role {}, and this needs {least}",
                role.as_str()
            ))
        };
        need.is_met_by(*role).then_some(()).ok_or_else(refusal)
    }

    /// `what` completes "… is outside".
    pub(super) fn confine(&self, is_inside: bool, what: impl std::fmt::Display) -> Result<()> {
        match self.scope().filter(|_| !is_inside) {
            Some(scope) => Err(Error::Forbidden(format!(
                "{what} is outside `{scope}`, the scope of the key of {}",
                self.operator.name
            ))),
            None => Ok(()),
        }
    }
}
