//! `dialhome run --dry-run`: whom a command would reach.

use dialhome_shared::api::{NodeStatus, Reach, ReachGroup};
use dialhome_shared::selector::Selector;
use dialhome_shared::text::{count, harmless};

use crate::client::{Client, query};
use crate::failure::{Failure, Result};
use crate::json::{self, Format};
use crate::output;

pub fn show(
    client: &mut Client,
    selector: &Selector,
    only_online: bool,
    format: &Format,
) -> Result {
    let reach: Reach = client.get(&query(
        "/v1/reach",
        [
            ("selector", Some(selector.to_string())),
            ("online", Some(only_online.to_string())),
        ],
    ))?;
    reach
        .warnings
        .iter()
        .for_each(|warning| output::warn(warning));
    match format.json {
        true => json::print(&reach)?,
        false => output::print(String::from_iter(reach.groups.iter().map(line)))?,
    }
    match reach.groups.iter().any(|group| group.reached) {
        true => Ok(()),
        false => Err(Failure::usage("the command would reach no node")),
    }
}

fn line(group: &ReachGroup) -> String {
    let what = match (group.reached, group.status) {
        (true, NodeStatus::Online) => "Runs now on",
        (true, _) => "Waits for",
        (false, _) => "Leaves out",
    };
    let more = match group.count - group.names.len().min(group.count) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let nodes = count(group.count, &format!("{} node", group.status.as_str()));
    let names = harmless(&group.names.join(", "));
    format!("{what} {nodes}: {names}{more}\n")
}
