//! `dialhome inventory`: what nodes have installed, run and listen on.

use std::collections::BTreeMap;

use dialhome_shared::api::{InventoryItem, InventoryPage, MAX_INVENTORY_PAGE};
use dialhome_shared::inventory::Kind;
use dialhome_shared::selector::Selector;
use dialhome_shared::text::some_names;

use crate::client::{Client, query};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::output;
use crate::table::{self, optional};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "packages|services|ports")]
    kind: Kind,
    /// The nodes to list [default: all]
    selector: Option<Selector>,
    /// Only items whose name matches this glob, with * and ?; a port also matches by its number
    #[arg(long, value_name = "GLOB", value_parser = super::word)]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    /// Each page is printed as it comes, since a fleet's packages may be millions.
    pub fn execute(self, client: &mut Client) -> Result {
        let mut after = None;
        let mut is_first = true;
        let mut gaps: BTreeMap<String, Vec<String>> = BTreeMap::new();
        loop {
            let parameters = [
                ("selector", self.selector.as_ref().map(Selector::to_string)),
                ("name", self.name.clone()),
                ("limit", Some(MAX_INVENTORY_PAGE.to_string())),
                ("after", after),
            ];
            let page: InventoryPage = client.get(&query(
                &format!("/v1/inventory/{}", self.kind.as_str()),
                parameters,
            ))?;
            for gap in page.gaps {
                gaps.entry(gap.reason).or_default().push(gap.node);
            }
            if !page.items.is_empty() {
                output::print(self.render(&page.items, std::mem::take(&mut is_first))?)?;
            }
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        match (self.format.json, is_first) {
            (true, true) => output::print("[]\n")?,
            (true, false) => output::print("\n]\n")?,
            (false, true) => output::note(format!(
                "No {} are listed{}",
                self.kind.as_str(),
                self.name
                    .map(|name| format!(" as `{name}`"))
                    .unwrap_or_default()
            )),
            (false, false) => {}
        }
        for (reason, nodes) in gaps {
            output::warn(&format!(
                "the list of {} is missing or out of date: {reason}",
                some_names(&nodes)
            ));
        }
        Ok(())
    }

    fn render(&self, items: &[InventoryItem], is_first: bool) -> Result<String> {
        if self.format.json {
            let array = json::encode(&items)?;
            let inside = array
                .trim()
                .trim_start_matches('[')
                .trim_end_matches(']')
                .trim_end();
            return Ok(format!("{}{inside}", if is_first { '[' } else { ',' }));
        }
        let header = match self.kind {
            Kind::Packages => ["NODE", "NAME", "VERSION", "ARCH"],
            Kind::Services => ["NODE", "NAME", "STATE", "AT BOOT"],
            Kind::Ports => ["NODE", "PROGRAM", "PORT", "ADDRESS"],
        };
        let row = |item: &InventoryItem| {
            let port = item
                .port
                .zip(item.protocol.as_ref())
                .map(|(port, protocol)| format!("{port}/{protocol}"));
            let third = item
                .version
                .as_ref()
                .or(item.state.as_ref())
                .or(port.as_ref());
            let fourth = item
                .arch
                .as_ref()
                .or(item.enabled.as_ref())
                .or(item.address.as_ref());
            [
                item.node.clone(),
                optional(Some(&item.name).filter(|name| !name.is_empty())),
                optional(third),
                optional(fourth),
            ]
        };
        let header = is_first.then(|| header.map(str::to_owned));
        Ok(table::align(
            header.into_iter().chain(items.iter().map(row)),
        ))
    }
}
