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
use crate::domain::inventory::{History, PackedItems, StoredList};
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

/// Where a list is to come from.
pub enum Source<'a> {
    /// Machines from one image have the same, so most never send theirs.
    AnotherNode,
    Whole(&'a str),
    Changes(&'a str),
}

impl Inventory {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            turns: Semaphore::new(AT_ONCE),
        }
    }

    /// Stores what an offer holds itself, and says which of its lists are new. Most offers need no write.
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
        if boot.is_some() || !problems.is_empty() {
            let mut db = self.database.write().await?;
            if booted_at(&mut db, connection).await?.is_none() {
                return Ok(Vec::new());
            }
            for (kind, problem) in problems {
                let earlier = store::lists(&mut db, kind, [node].into_iter())
                    .await?
                    .remove(node);
                let (digest, items, history) = earlier
                    .map_or((None, PackedItems::default(), History::default()), |list| {
                        (list.digest, list.items, list.history)
                    });
                store::save(
                    &mut db,
                    node,
                    kind,
                    &StoredList {
                        digest,
                        items,
                        history,
                        problem,
                    },
                    now(),
                )
                .await?;
            }
            if let Some(boot) = boot {
                first_boots::save(&mut db, node, &boot).await?;
            }
            db.commit().await?;
        }
        Ok(wanted)
    }

    /// Gives the number of items that no node had before. `None` if the source does not give that list.
    pub async fn store(
        &self,
        connection: &Connection,
        wanted: &Wanted,
        source: Source<'_>,
    ) -> Result<Option<usize>> {
        let Wanted {
            kind,
            digest,
            changed_ms,
            ..
        } = *wanted;
        let node = &connection.node;
        if matches!(source, Source::AnotherNode)
            && store::with_digest(&mut self.database.read().await?, kind, digest)
                .await?
                .is_none()
        {
            return Ok(None);
        }
        let mut db = self.database.write().await?;
        let Some(booted_at) = booted_at(&mut db, connection).await? else {
            return Ok(None);
        };
        let earlier = store::lists(&mut db, kind, [node].into_iter())
            .await?
            .remove(node);
        let (items, new) = match (store::with_digest(&mut db, kind, digest).await?, source) {
            (Some(items), _) => (items, 0),
            (None, Source::AnotherNode) => return Ok(None),
            (None, Source::Whole(text)) => match number(&mut db, wanted, None, text).await? {
                Some(numbered) => numbered,
                None => return Ok(None),
            },
            (None, Source::Changes(text)) => {
                match number(&mut db, wanted, earlier.as_ref(), text).await? {
                    Some(numbered) => numbered,
                    None => return Ok(None),
                }
            }
        };
        let changed_at = booted_at.plus(Span(changed_ms)).min(now());
        store::save(
            &mut db,
            node,
            kind,
            &StoredList::after(earlier, digest, items, changed_at),
            now(),
        )
        .await?;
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
