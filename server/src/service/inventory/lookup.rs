//! Answers which nodes have what.

use std::collections::HashMap;

use dialhome_shared::api::{InventoryGap, InventoryItem, InventoryPage};
use dialhome_shared::id::Sha256;
use dialhome_shared::inventory::Kind;
use dialhome_shared::selector::Selector;
use wildmatch::WildMatch;

use super::Inventory;
use crate::domain::node::{Membership, Node};
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::lookup;
use crate::service::paging::Paging;
use crate::store::inventory::{self as store, Item};
use crate::store::{Db, nodes};

const NODES_AT_ONCE: usize = 500;
/// The first whose agents keep an inventory.
const PROTOCOL: u32 = 2;

/// What a lookup needs of a node.
struct Named {
    id: String,
    name: String,
    protocol: Option<u32>,
}

impl Inventory {
    /// A page's key is a node's name, behind the number of its items that earlier pages have given.
    pub async fn look_up(
        &self,
        caller: &Caller,
        kind: Kind,
        selector: Option<&Selector>,
        name: Option<&str>,
        paging: &Paging,
    ) -> Result<InventoryPage> {
        let (given, first): (usize, String) = paging.pair()?;
        let mut db = self.database.read().await?;
        let mut nodes = select(&mut db, caller, selector).await?;
        if let Some(selector) = selector.filter(|_| nodes.is_empty()) {
            let advice = lookup::advice(&mut db, caller, selector).await?;
            let or_name = match name {
                None => format!("; to look for {} by name, use `--name`", kind.as_str()),
                Some(_) => String::new(),
            };
            return Err(Error::NoMatch(format!(
                "no node that has joined matches `{selector}`; {advice}{or_name}"
            )));
        }
        nodes.retain(|node| node.name >= first);
        let items = matching(&mut db, kind, name).await?;
        let ids: Vec<u64> = items.iter().map(|item| item.id).collect();
        let mut by_digest: HashMap<Option<Sha256>, Vec<usize>> = HashMap::new();
        let mut page = InventoryPage::default();
        for some in nodes.chunks(NODES_AT_ONCE) {
            let lists = store::items_of(&mut db, kind, some.iter().map(|node| &node.id)).await?;
            let lists: HashMap<&str, _> = lists.iter().map(|list| (&*list.node, list)).collect();
            for node in some {
                let list = lists.get(&*node.id);
                let skipped = if node.name == first { given } else { 0 };
                let reason = match list {
                    Some(list) => list.problem.clone(),
                    None if node.protocol < Some(PROTOCOL) => {
                        "its agent is too old to keep an inventory; `dialhome upgrade` replaces it"
                            .to_owned()
                    }
                    None => "it has not sent one yet".to_owned(),
                };
                let places = list.map(|list| {
                    by_digest.entry(list.digest).or_insert_with(|| {
                        let mut places = list.items.places_in(&ids);
                        places.sort_by_key(|place| (&items[*place].name, &items[*place].detail));
                        places
                    })
                });
                for (number, place) in places
                    .iter()
                    .flat_map(|places| places.iter())
                    .enumerate()
                    .skip(skipped)
                {
                    if page.items.len() == paging.limit {
                        page.next = Some(format!("{number}:{}", node.name));
                        return Ok(page);
                    }
                    let Item { name, detail, .. } = &items[*place];
                    page.items
                        .push(InventoryItem::new(&node.name, kind, name, detail));
                }
                page.gaps.extend((!reason.is_empty()).then(|| InventoryGap {
                    node: node.name.clone(),
                    reason,
                }));
            }
        }
        Ok(page)
    }
}

/// Those that have joined and are not revoked, by name in byte order.
async fn select(db: &mut Db, caller: &Caller, selector: Option<&Selector>) -> Result<Vec<Named>> {
    let mut found: Vec<Named> = match selector.or(caller.scope()) {
        // Reading whole nodes would be a third of a lookup's time.
        None => nodes::joined_names(db)
            .await?
            .into_iter()
            .map(|(id, name, protocol)| Named { id, name, protocol })
            .collect(),
        Some(_) => {
            let all = lookup::list(db, caller, selector, "", usize::MAX)
                .await?
                .into_iter();
            let joined = all.filter(|node| {
                matches!(node.membership, Membership::Member | Membership::Unapproved)
            });
            joined
                .map(
                    |Node {
                         id, name, protocol, ..
                     }| Named { id, name, protocol },
                )
                .collect()
        }
    };
    found.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(found)
}

/// By their numbers. A service also goes by its name without `.service`, and a port by its number.
async fn matching(db: &mut Db, kind: Kind, name: Option<&str>) -> Result<Vec<Item>> {
    let mut items = store::named(db, kind, name.filter(|_| kind == Kind::Packages)).await?;
    if let Some(glob) = name.map(WildMatch::new) {
        items.retain(|item| {
            let other = match kind {
                Kind::Packages => None,
                Kind::Services => item.name.strip_suffix(".service"),
                Kind::Ports => item.detail.rsplit('\t').next(),
            };
            glob.matches(&item.name) || other.is_some_and(|other| glob.matches(other))
        });
    }
    items.sort_unstable_by_key(|item| item.id);
    Ok(items)
}
