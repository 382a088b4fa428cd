//! The inventory. Each distinct package, service or port is stored once, and a node's list is a row of their numbers.

use std::collections::BTreeMap;

use dialhome_shared::id::Sha256;
use dialhome_shared::inventory::Kind;
use dialhome_shared::units::Time;

use super::row::{Row, json};
use super::{Db, Result, rows, sql};
use crate::domain::inventory::{PackedItems, StoredList};

pub struct Item {
    pub id: u64,
    pub name: String,
    /// Its other fields, with tabs between them.
    pub detail: String,
}

/// What a lookup needs of a node's list.
pub struct NodeItems {
    pub node: String,
    pub digest: Option<Sha256>,
    pub items: PackedItems,
    pub problem: String,
}

fn item(row: &Row) -> Result<Item> {
    Ok(Item {
        id: row.field("id")?,
        name: row.field("name")?,
        detail: row.field("detail")?,
    })
}

fn list(row: &Row) -> Result<(String, StoredList)> {
    let list = StoredList {
        digest: row.field("digest")?,
        items: PackedItems(row.field("items")?),
        history: row.json("history")?,
        problem: row.field("problem")?,
    };
    Ok((row.field("node_id")?, list))
}

/// By node.
pub async fn lists<'a>(
    db: &mut Db,
    kind: Kind,
    nodes: impl Iterator<Item = &'a String>,
) -> Result<BTreeMap<String, StoredList>> {
    let text = "SELECT * FROM inventories WHERE node_id = @node AND kind = @kind";
    let found = rows!(nodes, |node| { node: node, kind: kind.as_str() })
        .select_as(db, text, list)
        .await?;
    Ok(found.into_iter().collect())
}

/// In the order of the nodes. One that has no list is left out.
pub async fn items_of<'a>(
    db: &mut Db,
    kind: Kind,
    nodes: impl Iterator<Item = &'a String>,
) -> Result<Vec<NodeItems>> {
    let text = "SELECT node_id, digest, problem, items FROM inventories WHERE node_id = @node AND kind = @kind";
    let convert = |row: &Row| {
        Ok(NodeItems {
            node: row.field("node_id")?,
            digest: row.field("digest")?,
            items: PackedItems(row.field("items")?),
            problem: row.field("problem")?,
        })
    };
    rows!(nodes, |node| { node: node, kind: kind.as_str() })
        .select_as(db, text, convert)
        .await
}

/// Each of a node's lists: its kind, its digest and its problem.
pub async fn digests(db: &mut Db, node: &str) -> Result<Vec<(String, Option<Sha256>, String)>> {
    let convert = |row: &Row| {
        Ok((
            row.field("kind")?,
            row.field("digest")?,
            row.field("problem")?,
        ))
    };
    sql!(
        "SELECT kind, digest, problem FROM inventories WHERE node_id = $1",
        node
    )
    .fetch_as(db, convert)
    .await
}

/// From any node that has the very same list.
pub async fn with_digest(db: &mut Db, kind: Kind, digest: Sha256) -> Result<Option<PackedItems>> {
    let text = "SELECT items FROM inventories WHERE digest = $1 AND kind = $2 LIMIT 1";
    let row = sql!(text, digest, kind.as_str()).fetch_optional(db).await?;
    row.map(|row| row.field("items").map(PackedItems))
        .transpose()
}

pub async fn save(db: &mut Db, node: &str, kind: Kind, list: &StoredList, now: Time) -> Result<()> {
    let rows = rows!([list], |list| {
        node_id: node,
        kind: kind.as_str(),
        digest: list.digest,
        problem: list.problem,
        stored_at: now,
        history: json(&list.history),
        items: list.items.0,
    });
    let on_conflict = rows.replacing("node_id, kind");
    rows.insert(db, "inventories", &on_conflict).await
}

/// The numbers of these lines, and how many of them are new.
pub async fn number(db: &mut Db, kind: Kind, lines: &[&str]) -> Result<(Vec<u64>, usize)> {
    let mut lacking: Vec<(&str, &str)> = lines
        .iter()
        .filter_map(|line| line.split_once('\t'))
        .collect();
    let mut found = find(db, kind, &lacking).await?;
    let known = std::collections::HashSet::<(&str, &str)>::from_iter(
        found.iter().map(|item| (&*item.name, &*item.detail)),
    );
    lacking.retain(|fields| !known.contains(fields));
    let rows =
        rows!(&lacking, |(name, detail)| { kind: kind.as_str(), name: name, detail: detail });
    rows.insert(db, "inventory_items", "").await?;
    found.extend(find(db, kind, &lacking).await?);
    Ok((found.iter().map(|item| item.id).collect(), lacking.len()))
}

async fn find(db: &mut Db, kind: Kind, items: &[(&str, &str)]) -> Result<Vec<Item>> {
    let text = "SELECT id, name, detail FROM inventory_items WHERE kind = @kind AND name = @name AND detail = @detail";
    rows!(items, |(name, detail)| { kind: kind.as_str(), name: name, detail: detail })
        .select_as(db, text, item)
        .await
}

pub async fn with_ids(db: &mut Db, ids: impl Iterator<Item = u64>) -> Result<Vec<Item>> {
    let text = "SELECT id, name, detail FROM inventory_items WHERE id = @id";
    rows!(ids, |id| { id: id }).select_as(db, text, item).await
}

/// At least those whose names match, with `*` and `?`. With no glob, all of that kind.
pub async fn named(db: &mut Db, kind: Kind, glob: Option<&str>) -> Result<Vec<Item>> {
    let query = match glob {
        Some(glob) if glob.contains(['*', '?', '\0']) => sql!(
            "SELECT id, name, detail FROM inventory_items WHERE kind = $1 AND name LIKE $2",
            kind.as_str(),
            glob.replace(['?', '%', '\\', '\0'], "_").replace('*', "%")
        ),
        Some(name) => sql!(
            "SELECT id, name, detail FROM inventory_items WHERE kind = $1 AND name = $2",
            kind.as_str(),
            name
        ),
        None => sql!(
            "SELECT id, name, detail FROM inventory_items WHERE kind = $1",
            kind.as_str()
        ),
    };
    query.fetch_as(db, item).await
}

pub async fn all_ids(db: &mut Db) -> Result<Vec<u64>> {
    sql!("SELECT id FROM inventory_items")
        .fetch_as(db, |row| row.field("id"))
        .await
}

/// Of the lists that were stored since then, those of some nodes after this one, each with its node.
pub async fn stored_since(
    db: &mut Db,
    since: Time,
    after: &str,
) -> Result<Vec<(String, PackedItems)>> {
    let text = "SELECT node_id, items FROM inventories WHERE node_id IN
                (SELECT node_id FROM inventories WHERE stored_at >= $1 AND node_id > $2 ORDER BY node_id LIMIT 1000) ORDER BY node_id";
    let convert = |row: &Row| Ok((row.field("node_id")?, PackedItems(row.field("items")?)));
    sql!(text, since, after).fetch_as(db, convert).await
}

pub async fn delete_items(db: &mut Db, ids: &[u64]) -> Result<()> {
    rows!(ids, |id| { id: id })
        .execute(db, "DELETE FROM inventory_items {ROWS} WHERE id = @id")
        .await
}

pub(super) async fn delete(db: &mut Db, node: &str) -> Result<()> {
    sql!("DELETE FROM inventories WHERE node_id = $1", node)
        .execute(db)
        .await
        .map(drop)
}
