//! Keeps what nodes have installed, run and listen on.

mod lookup;

use std::collections::HashSet;
use std::sync::Arc;

use dialhome_shared::id::Sha256;
use dialhome_shared::inventory::{self, Kind, List, Offer};
use dialhome_shared::text;
use dialhome_shared::units::{Span, Time};
use tokio::sync::Semaphore;

use super::connections::Connection;
use super::database::Database;
use super::error::Result;
use crate::clock::now;
use crate::domain::inventory::{PackedItems, StoredList};
use crate::store::inventory as store;
use crate::store::{Db, first_boots, nodes};

/// How many nodes are heard at a time, which bounds the lists in memory.
const AT_ONCE: usize = 32;
/// Covers a list that was being stored while the others were read, on a server whose clock differs.
const MARGIN: Span = Span::seconds(600);
const DELETED_AT_ONCE: usize = 20_000;

pub struct Inventory {
    database: Arc<Database>,
    pub turns: Semaphore,
}

/// A list that the server lacks.
pub struct Wanted {
    pub kind: Kind,
    pub digest: Sha256,
    /// The server has the list that the node's changes start from.
    pub can_take_changes: bool,
    changed_ms: u64,
}

impl Wanted {
    fn stored_after(
        &self,
        earlier: Option<StoredList>,
        items: PackedItems,
        booted_at: Time,
    ) -> StoredList {
        let changed_at = booted_at.plus(Span(self.changed_ms)).min(now());
        StoredList::after(earlier, self.digest, items, changed_at)
    }
}

impl Inventory {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            turns: Semaphore::new(AT_ONCE),
        }
    }

    /// Stores what needs no more than the offer, and says which lists the node must send. Most offers need no write.
    pub async fn take_offer(&self, connection: &Connection, offer: &Offer) -> Result<Vec<Wanted>> {
        let node = &connection.node;
        let mut db = self.database.read().await?;
        let stored = store::digests(&mut db, node).await?;
        let boot = first_boots::get(&mut db, node)
            .await?
            .and_then(|boot| boot.with(offer));
        drop(db);
        let mut wanted = Vec::new();
        let mut problems = Vec::new();
        for kind in Kind::ALL {
            let Some(List {
                digest,
                previous,
                changed_ms,
                problem,
                ..
            }) = offer.lists.iter().find(|list| list.kind == kind.as_str())
            else {
                continue;
            };
            let own = stored.iter().find(|(own, ..)| own == kind.as_str());
            let (held, held_problem) =
                own.map_or((None, ""), |(_, digest, problem)| (*digest, problem));
            let problem = text::shorten(problem, 300).replace('\0', "");
            match digest {
                Some(digest) if held != Some(*digest) => wanted.push(Wanted {
                    kind,
                    digest: *digest,
                    can_take_changes: held.is_some() && held == *previous,
                    changed_ms: *changed_ms,
                }),
                _ if problem != held_problem => problems.push((kind, problem)),
                _ => {}
            }
        }
        if boot.is_none() && problems.is_empty() && wanted.is_empty() {
            return Ok(wanted);
        }
        // One transaction for all, since a fleet that joins waits for the same writer.
        let mut db = self.database.write().await?;
        let Some(booted_at) = booted_at(&mut db, connection).await? else {
            return Ok(Vec::new());
        };
        for (kind, problem) in problems {
            let earlier = list_of(&mut db, node, kind).await?.unwrap_or_default();
            let list = StoredList { problem, ..earlier };
            store::save(&mut db, node, kind, &list, now()).await?;
        }
        if let Some(boot) = boot {
            first_boots::save(&mut db, node, &boot).await?;
        }
        let mut lacking = Vec::new();
        for one in wanted {
            // Machines from one image have the same lists, so most never send theirs.
            let Some(items) = store::with_digest(&mut db, one.kind, one.digest).await? else {
                lacking.push(one);
                continue;
            };
            let earlier = match stored.is_empty() {
                true => None,
                false => list_of(&mut db, node, one.kind).await?,
            };
            let list = one.stored_after(earlier, items, booted_at);
            store::save(&mut db, node, one.kind, &list, now()).await?;
        }
        db.commit().await?;
        Ok(lacking)
    }

    /// `text` is the whole list, or only its changes. Gives the number of items that no node had before, or `None` if it is not that list.
    pub async fn store(
        &self,
        connection: &Connection,
        wanted: &Wanted,
        text: &str,
        only_changes: bool,
    ) -> Result<Option<usize>> {
        let node = &connection.node;
        let mut db = self.database.write().await?;
        let Some(booted_at) = booted_at(&mut db, connection).await? else {
            return Ok(None);
        };
        let earlier = list_of(&mut db, node, wanted.kind).await?;
        let base = earlier.as_ref().filter(|_| only_changes);
        let numbered = match store::with_digest(&mut db, wanted.kind, wanted.digest).await? {
            Some(items) => Some((items, 0)),
            None => number(&mut db, wanted, base, text).await?,
        };
        let Some((items, new)) = numbered else {
            return Ok(None);
        };
        let list = wanted.stored_after(earlier, items, booted_at);
        store::save(&mut db, node, wanted.kind, &list, now()).await?;
        db.commit().await?;
        Ok(Some(new))
    }

    /// Deletes the items that no node has any more.
    pub async fn prune(&self) -> Result<()> {
        let began = now();
        let mut db = self.database.read().await?;
        let mut unused: HashSet<u64> = store::all_ids(&mut db).await?.into_iter().collect();
        keep_unused(&mut db, &mut unused, Time(i64::MIN)).await?;
        drop(db);
        if unused.is_empty() {
            return Ok(());
        }
        let mut db = self.database.write().await?;
        keep_unused(&mut db, &mut unused, began.minus(MARGIN)).await?;
        store::delete_items(
            &mut db,
            &Vec::from_iter(unused.into_iter().take(DELETED_AT_ONCE)),
        )
        .await?;
        db.commit().await
    }
}

async fn list_of(db: &mut Db, node: &String, kind: Kind) -> Result<Option<StoredList>> {
    let mut found = store::lists(db, kind, [node].into_iter()).await?;
    Ok(found.remove(node))
}

/// `None` if this connection no longer speaks for its node.
async fn booted_at(db: &mut Db, connection: &Connection) -> Result<Option<Time>> {
    let node = nodes::find(db, &connection.node).await?;
    Ok(node
        .filter(|node| node.connection == Some(connection.id))
        .map(|node| node.history.booted_at))
}

/// `text` is the whole list, or else the changes from `earlier`. The digest is checked, since other nodes will go by it.
async fn number(
    db: &mut Db,
    wanted: &Wanted,
    earlier: Option<&StoredList>,
    text: &str,
) -> Result<Option<(PackedItems, usize)>> {
    let old = store::with_ids(db, earlier.iter().flat_map(|list| list.items.iter())).await?;
    let old: std::collections::HashMap<String, u64> = old
        .into_iter()
        .map(|item| (format!("{}\t{}", item.name, item.detail), item.id))
        .collect();
    let list = match earlier {
        Some(_) => inventory::apply(old.keys().map(String::as_str), text),
        None => text.to_owned(),
    };
    if !inventory::is_well_formed(&list) || Sha256::of(list.as_bytes()) != wanted.digest {
        return Ok(None);
    }
    let added: Vec<&str> = list
        .lines()
        .filter(|line| !old.contains_key(*line))
        .collect();
    let (mut items, new) = store::number(db, wanted.kind, &added).await?;
    items.extend(list.lines().filter_map(|line| old.get(line)));
    Ok(Some((PackedItems::of(items), new)))
}

async fn keep_unused(db: &mut Db, unused: &mut HashSet<u64>, stored_since: Time) -> Result<()> {
    let mut after = String::new();
    while !unused.is_empty() {
        let lists = store::stored_since(db, stored_since, &after).await?;
        let Some((last, _)) = lists.last() else { break };
        after.clone_from(last);
        let mut candidates = Vec::from_iter(unused.iter().copied());
        candidates.sort_unstable();
        for (_, items) in &lists {
            for place in items.places_in(&candidates).into_iter().rev() {
                unused.remove(&candidates.remove(place));
            }
        }
    }
    Ok(())
}
