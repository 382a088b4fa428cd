//! Nodes.

use dialhome_shared::units::Time;

use super::row::{Row, json};
use super::{Db, Result, sql};
use crate::domain::node::Node;

pub(super) fn node(row: &Row) -> Result<Node> {
    Ok(Node {
        id: row.field("id")?,
        name: row.field("name")?,
        name_trusted: row.field("name_trusted")?,
        public_key: row.field("public_key")?,
        membership: row.field("standing")?,
        labels: row.json("labels")?,
        warnings: row.json("warnings")?,
        ephemeral: row.field("ephemeral_ms")?,
        created_at: row.field("created_at")?,
        connection: row.field("session")?,
        server: row.field("server")?,
        online: row.field("online")?,
        facts: row.json("facts")?,
        storage_problem: row.field("storage_problem")?,
        remote_address: row.field("remote_address")?,
        last_seen_at: row.field("last_seen_at")?,
        boot_id: row.field("boot_id")?,
        history: row.json("history")?,
        is_silence_reported: row.field("is_missed")?,
        is_key_due: row.field("is_key_due")?,
        replaces: row.json("replaces")?,
    })
}

pub async fn save(db: &mut Db, node: &Node) -> Result<()> {
    sql!(
        "INSERT INTO nodes (id, name, name_trusted, public_key, standing, labels, warnings, ephemeral_ms, created_at,
             session, online, facts, storage_problem, remote_address, last_seen_at, boot_id, history, is_missed, is_key_due, server,
             replaces)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)
         ON CONFLICT (id) DO UPDATE SET name = $2, name_trusted = $3, public_key = $4, standing = $5, labels = $6,
             warnings = $7, ephemeral_ms = $8, session = $10, online = $11, facts = $12, storage_problem = $13,
             remote_address = $14, last_seen_at = $15, boot_id = $16, history = $17,
             is_missed = $18, is_key_due = $19, server = $20, replaces = $21",
        node.id, node.name, node.name_trusted, node.public_key, node.membership, json(&node.labels),
        json(&node.warnings), node.ephemeral, node.created_at, node.connection, node.online, json(&node.facts),
        node.storage_problem, node.remote_address, node.last_seen_at, node.boot_id, json(&node.history),
        node.is_silence_reported, node.is_key_due, node.server, json(&node.replaces),
    )
    .execute(db)
    .await
    .map(drop)
}

/// By name or by ID; no name looks like an ID.
pub async fn find(db: &mut Db, name_or_id: &str) -> Result<Option<Node>> {
    let text = match dialhome_shared::name::is_node_id(name_or_id) {
        true => "SELECT * FROM nodes WHERE id = $1",
        false => "SELECT * FROM nodes WHERE name = $1",
    };
    sql!(text, name_or_id).fetch_optional(db).await?.as_ref().map(node).transpose()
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
    let rows = sql!("SELECT * FROM nodes WHERE name > $1 ORDER BY name LIMIT $2", after_name, limit)
        .fetch_all(db)
        .await?;
    rows.iter().map(node).collect()
}

/// Ephemeral nodes whose time offline is up. Time before `counting_from` does not count.
pub async fn overdue(db: &mut Db, counting_from: Time, now: Time) -> Result<Vec<Node>> {
    let text = "SELECT * FROM nodes WHERE session IS NULL AND standing <> 'revoked'
                AND last_seen_at + ephemeral_ms < $2 AND $1 + ephemeral_ms < $2 LIMIT 100";
    sql!(text, counting_from, now).fetch_all(db).await?.iter().map(node).collect()
}

pub struct Connected {
    pub node: String,
    pub connection: i64,
    pub server: i64,
    /// It is revoked, or owes a new key.
    pub must_be_told: bool,
}

pub async fn connected(db: &mut Db) -> Result<Vec<Connected>> {
    let text = "SELECT id, session, server, CASE standing WHEN 'revoked' THEN 1 ELSE is_key_due END AS must_be_told FROM nodes WHERE session IS NOT NULL";
    let connected = |row: &Row| {
        Ok(Connected {
            node: row.field("id")?,
            connection: row.field("session")?,
            server: row.field("server")?,
            must_be_told: row.field("must_be_told")?,
        })
    };
    sql!(text).fetch_all(db).await?.iter().map(connected).collect()
}

/// For a connection whose end nobody saw.
pub async fn forget_session(db: &mut Db, id: &str, session: i64) -> Result<()> {
    let text = "UPDATE nodes SET session = NULL, online = 0, last_seen_at = COALESCE(
                    (SELECT sampled_at FROM pulses WHERE node_id = $1 AND sampled_at > nodes.last_seen_at), last_seen_at)
                WHERE id = $1 AND session = $2";
    sql!(text, id, session).execute(db).await.map(drop)
}

/// Some that were last heard before then, and of which webhooks have not been told.
pub async fn silent(db: &mut Db, since: Time) -> Result<Vec<Node>> {
    let text = "SELECT * FROM nodes WHERE session IS NULL AND standing = 'member' AND is_missed = 0 AND last_seen_at < $1 LIMIT 500";
    sql!(text, since).fetch_all(db).await?.iter().map(node).collect()
}

pub async fn clamp_created_at(db: &mut Db, latest: Time) -> Result<()> {
    sql!("UPDATE nodes SET created_at = $1 WHERE created_at > $1", latest).execute(db).await.map(drop)
}

pub async fn delete(db: &mut Db, id: &str) -> Result<()> {
    super::metrics::delete(db, id).await?;
    super::restarts::delete(db, id).await?;
    sql!("DELETE FROM nodes WHERE id = $1", id).execute(db).await.map(drop)
}
