//! Nodes.

use std::collections::BTreeSet;

use dialhome_shared::units::Time;

use super::row::{Row, json};
use super::rows::Rows;
use super::{Db, Result, rows, sql};
use crate::domain::node::{FactsJson, Node};

pub(super) fn node(row: &Row) -> Result<Node> {
    Ok(Node {
        id: row.field("id")?,
        name: row.field("name")?,
        name_trusted: row.field("name_trusted")?,
        public_key: row.field("public_key")?,
        membership: row.field("membership")?,
        labels: row.json("labels")?,
        warnings: row.json("warnings")?,
        ephemeral: row.field("ephemeral_ms")?,
        created_at: row.field("created_at")?,
        connection: row.field("connection_id")?,
        server: row.field("server")?,
        online: row.field("online")?,
        facts: FactsJson(row.field("facts")?),
        storage_problem: row.field("storage_problem")?,
        remote_address: row.field("remote_address")?,
        last_seen_at: row.field("last_seen_at")?,
        boot_id: row.field("boot_id")?,
        history: row.json("history")?,
        is_silence_reported: row.field("is_silence_reported")?,
        is_key_due: row.field("is_key_due")?,
        replaces: row.json("replaces")?,
        protocol: row.field("protocol")?,
        retirement: row.optional_json("retirement")?,
        predecessor: row.field("predecessor")?,
        drift: Vec::new(),
    })
}

fn rows_of<'a>(nodes: impl Iterator<Item = &'a Node>) -> Rows {
    rows!(nodes, |node| {
        id: node.id,
        name: node.name,
        name_trusted: node.name_trusted,
        public_key: node.public_key,
        is_key_due: node.is_key_due,
        membership: node.membership,
        labels: json(&node.labels),
        warnings: json(&node.warnings),
        ephemeral_ms: node.ephemeral,
        created_at: node.created_at,
        connection_id: node.connection,
        server: node.server,
        online: node.online,
        facts: node.facts.0,
        storage_problem: node.storage_problem,
        remote_address: node.remote_address,
        last_seen_at: node.last_seen_at,
        boot_id: node.boot_id,
        history: json(&node.history),
        is_silence_reported: node.is_silence_reported,
        replaces: json(&node.replaces),
        protocol: node.protocol,
        retirement: node.retirement.as_ref().map(json),
        is_given_up: node.is_given_up(),
        predecessor: node.predecessor,
    })
}

/// A new node or a changed one.
pub async fn save(db: &mut Db, node: &Node) -> Result<()> {
    save_all(db, std::iter::once(node)).await
}

pub async fn save_all<'a>(db: &mut Db, nodes: impl Iterator<Item = &'a Node>) -> Result<()> {
    let rows = rows_of(nodes);
    let on_conflict = rows.replacing("id");
    rows.insert(db, "nodes", &on_conflict).await
}

/// Those that exist.
pub async fn with_ids<'a>(db: &mut Db, ids: impl Iterator<Item = &'a String>) -> Result<Vec<Node>> {
    rows!(ids, |id| { id: id })
        .select_as(db, "SELECT * FROM nodes WHERE id = @id", node)
        .await
}

/// Keeps other servers' rounds from these nodes and their jobs until the commit, and never waits for one.
/// Gives the nodes that it has locked, and the IDs of those that another server holds. The rest do not exist.
pub async fn lock(db: &mut Db, ids: &[&String]) -> Result<(Vec<Node>, BTreeSet<String>)> {
    let text = "SELECT * FROM nodes WHERE id = @id {FOR UPDATE} {UNLESS LOCKED}";
    let locked: Vec<Node> = rows!(ids, |id| { id: id })
        .select_as(db, text, node)
        .await?;
    if locked.len() == ids.len() {
        return Ok((locked, BTreeSet::new()));
    }
    let found: BTreeSet<&String> = locked.iter().map(|node| &node.id).collect();
    let busy = with_ids(db, ids.iter().copied().filter(|id| !found.contains(id))).await?;
    Ok((locked, busy.into_iter().map(|node| node.id).collect()))
}

/// By name or by ID; no name looks like an ID.
pub async fn find(db: &mut Db, name_or_id: &str) -> Result<Option<Node>> {
    let text = match dialhome_shared::name::is_node_id(name_or_id) {
        true => "SELECT * FROM nodes WHERE id = $1",
        false => "SELECT * FROM nodes WHERE name = $1",
    };
    sql!(text, name_or_id)
        .fetch_optional(db)
        .await?
        .as_ref()
        .map(node)
        .transpose()
}

pub async fn with_key(db: &mut Db, key: &str) -> Result<Option<Node>> {
    sql!("SELECT * FROM nodes WHERE public_key = $1", key)
        .fetch_optional(db)
        .await?
        .as_ref()
        .map(node)
        .transpose()
}

pub async fn page(db: &mut Db, after_name: &str, limit: usize) -> Result<Vec<Node>> {
    sql!(
        "SELECT * FROM nodes WHERE name > $1 ORDER BY name LIMIT $2",
        after_name,
        limit
    )
    .fetch_as(db, node)
    .await
}

/// Those whose agents do not know this protocol, by name.
pub async fn older_than(db: &mut Db, protocol: u32) -> Result<Vec<Node>> {
    sql!(
        "SELECT * FROM nodes WHERE protocol < $1 ORDER BY name",
        protocol
    )
    .fetch_as(db, node)
    .await
}

pub async fn count(db: &mut Db) -> Result<usize> {
    let row = sql!("SELECT COUNT(*) AS nodes FROM nodes")
        .fetch_one(db)
        .await?;
    Ok(row.field::<u64>("nodes")? as usize)
}

/// Ephemeral nodes whose time offline is up. Time before `counting_from` does not count.
pub async fn overdue(db: &mut Db, counting_from: Time, now: Time) -> Result<Vec<Node>> {
    let text = "SELECT * FROM nodes WHERE connection_id IS NULL AND membership <> 'revoked' AND is_given_up = 0
                AND last_seen_at + ephemeral_ms < $2 AND $1 + ephemeral_ms < $2 LIMIT 100";
    sql!(text, counting_from, now).fetch_as(db, node).await
}

pub struct Connected {
    pub node: String,
    pub connection: i64,
    pub server: i64,
}

pub async fn connected(db: &mut Db) -> Result<Vec<Connected>> {
    let text = "SELECT id, connection_id, server FROM nodes WHERE connection_id IS NOT NULL";
    let connected = |row: &Row| {
        Ok(Connected {
            node: row.field("id")?,
            connection: row.field("connection_id")?,
            server: row.field("server")?,
        })
    };
    sql!(text).fetch_as(db, connected).await
}

/// For connections whose end nobody saw.
pub async fn forget_connections(db: &mut Db, dead: &[Connected]) -> Result<()> {
    let text = "UPDATE nodes SET connection_id = NULL, online = 0, last_seen_at = COALESCE(
                    (SELECT sampled_at FROM recent_samples WHERE node_id = @node AND sampled_at > nodes.last_seen_at), last_seen_at)
                {ROWS} WHERE id = @node AND connection_id = @connection";
    rows!(dead, |dead| { node: dead.node, connection: dead.connection })
        .execute(db, text)
        .await
}

/// Some that were last heard before then, and of which webhooks have not been told.
pub async fn silent(db: &mut Db, since: Time) -> Result<Vec<Node>> {
    let text = "SELECT * FROM nodes WHERE connection_id IS NULL AND membership = 'member' AND is_silence_reported = 0 AND last_seen_at < $1 LIMIT 500";
    sql!(text, since).fetch_as(db, node).await
}

pub async fn clamp_created_at(db: &mut Db, latest: Time) -> Result<()> {
    sql!(
        "UPDATE nodes SET created_at = $1 WHERE created_at > $1",
        latest
    )
    .execute(db)
    .await
    .map(drop)
}

/// The nodes that wait for this one's retirement wait for what it has waited for. Gives their IDs.
pub async fn release_successors(db: &mut Db, node: &Node) -> Result<Vec<String>> {
    let text = "UPDATE nodes SET predecessor = $2 WHERE predecessor = $1 RETURNING id";
    let rows = sql!(text, node.id, node.predecessor).fetch_all(db).await?;
    rows.iter().map(|row| row.field("id")).collect()
}

/// Of each that has joined and is not revoked: its ID, its name and its agent's protocol.
pub async fn joined_names(db: &mut Db) -> Result<Vec<(String, String, Option<u32>)>> {
    let text = "SELECT id, name, protocol FROM nodes WHERE membership IN ('member', 'unapproved')";
    sql!(text)
        .fetch_as(db, |row| {
            Ok((row.field("id")?, row.field("name")?, row.field("protocol")?))
        })
        .await
}

pub async fn delete(db: &mut Db, id: &str) -> Result<()> {
    super::metrics::delete(db, id).await?;
    super::restarts::delete(db, id).await?;
    super::drift::delete(db, id).await?;
    super::inventory::delete(db, id).await?;
    super::first_boots::delete(db, id).await?;
    super::successes::delete(db, id).await?;
    super::kept_leaves::delete(db, id).await?;
    sql!("DELETE FROM nodes WHERE id = $1", id)
        .execute(db)
        .await
        .map(drop)
}
