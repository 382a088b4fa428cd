//! Gathers what the nodes of a step that has failed on only some of them have, for `nodes_differ`.

use std::collections::{BTreeSet, HashMap};

use dialhome_shared::api::Finding;
use dialhome_shared::inventory::Kind;

use crate::domain::findings::difference::{self, Compared};
use crate::domain::run::Run;
use crate::service::error::Result;
use crate::store::{Db, inventory, nodes, steps};

/// Of the failed nodes, and of the others. More would add no certainty.
const MOST_COMPARED: usize = 300;

pub async fn of_step(db: &mut Db, run: &Run, number: u32) -> Result<Option<Finding>> {
    let mut results = steps::results_at(db, &run.id, number - 1).await?;
    let failures = results.iter().filter(|(_, has_failed)| *has_failed).count();
    if failures == results.len() {
        return Ok(None);
    }
    // Nodes that come in order often have much in common, so the sample is spread over them all.
    let strides = [results.len() - failures, failures].map(|count| count.div_ceil(MOST_COMPARED));
    let mut seen = [0; 2];
    results.retain(|(_, has_failed)| {
        let side = usize::from(*has_failed);
        seen[side] += 1;
        seen[side] % strides[side] == 0
    });
    let has_failed: HashMap<String, bool> = results.into_iter().collect();
    let mut nodes = nodes::with_ids(db, has_failed.keys()).await?;
    nodes.sort_by(|one, other| one.name.cmp(&other.name));

    // What has changed since the run began may be the run's own work, which only the nodes that got on have done.
    let mut lists = inventory::lists(db, Kind::Packages, has_failed.keys()).await?;
    lists.retain(|_, list| {
        list.digest.is_some() && list.history.changed_after(run.created_at).is_some()
    });
    if lists.len() * 10 >= nodes.len() * 9 {
        nodes.retain(|node| lists.contains_key(&node.id));
    } else {
        lists.clear();
    }
    let changed: BTreeSet<u64> = lists
        .values()
        .filter_map(|list| list.history.changed_after(run.created_at))
        .flatten()
        .collect();
    let mut holders: HashMap<u64, usize> = HashMap::new();
    for item in lists.values().flat_map(|list| list.items.iter()) {
        *holders.entry(item).or_default() += 1;
    }
    holders.retain(|_, count| *count < lists.len());
    let items = inventory::with_ids(db, holders.into_keys().chain(changed.iter().copied())).await?;
    let touched: BTreeSet<&str> = items
        .iter()
        .filter(|item| changed.contains(&item.id))
        .map(|item| &*item.name)
        .collect();
    let packages: HashMap<u64, (String, &str)> = items
        .iter()
        .filter(|item| !touched.contains(&*item.name))
        .map(|item| {
            (
                item.id,
                (
                    format!("the package {}", item.name),
                    item.detail.split('\t').next().unwrap_or_default(),
                ),
            )
        })
        .collect();

    let has_any_rebooted = nodes
        .iter()
        .any(|node| difference::has_rebooted(node, run.created_at));
    let own: Vec<_> = nodes
        .iter()
        .map(|node| difference::traits_of(node, has_any_rebooted))
        .collect();
    let compared = nodes.iter().zip(&own).map(|(node, own)| {
        let listed = lists
            .get(&node.id)
            .into_iter()
            .flat_map(|list| list.items.iter());
        let installed = listed
            .filter_map(|item| packages.get(&item))
            .map(|(key, version)| (&**key, *version));
        Compared {
            has_failed: has_failed[&node.id],
            traits: own
                .iter()
                .map(|(key, value)| (&**key, &**value))
                .chain(installed)
                .collect(),
        }
    });
    let compared: Vec<Compared> = compared.collect();
    let found = tokio::task::block_in_place(|| difference::nodes_differ(&compared));
    Ok(found.map(|found| Finding {
        nodes: nodes
            .iter()
            .filter(|node| has_failed[&node.id])
            .map(|node| node.name.clone())
            .collect(),
        step: Some(number),
        ..found
    }))
}
