//! What each node of a run is to hide in its output, sealed.

use std::collections::BTreeSet;

use dialhome_shared::mask::Mask;

use super::row::json;
use super::{Db, Result, rows, sql};
use crate::seal::Seal;

const PURPOSE: &str = "masks";

/// For pairs of a run and a node; each of those that have any comes with its pair.
pub async fn load(
    db: &mut Db,
    seal: &Seal,
    wanted: BTreeSet<(&String, &String)>,
) -> Result<Vec<(String, String, BTreeSet<Mask>)>> {
    let text = "SELECT * FROM masks WHERE run_id = @run AND node_id = @node";
    let mut found = Vec::new();
    for row in rows!(wanted, |(run, node)| { run: run, node: node })
        .select(db, text)
        .await?
    {
        let masks =
            serde_json::from_slice(&seal.unseal(PURPOSE, &row.field::<Vec<u8>>("sealed")?)?)?;
        found.push((row.field("run_id")?, row.field("node_id")?, masks));
    }
    Ok(found)
}

/// Each with its run and its node.
pub async fn save(
    db: &mut Db,
    seal: &Seal,
    all: Vec<(&String, &String, &BTreeSet<Mask>)>,
) -> Result<()> {
    let rows = rows!(all, |(run, node, masks)| { run_id: run, node_id: node, sealed: seal.seal(PURPOSE, json(masks).as_bytes())? });
    let on_conflict = rows.replacing("run_id, node_id");
    rows.insert(db, "masks", &on_conflict).await
}

pub async fn copy(db: &mut Db, from: &str, to: &str) -> Result<()> {
    let text = "INSERT INTO masks (run_id, node_id, sealed) SELECT $2, node_id, sealed FROM masks WHERE run_id = $1";
    sql!(text, from, to).execute(db).await.map(drop)
}
