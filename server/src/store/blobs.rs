//! Files by their hash, in parts, and which of them are agents. They live in the database so that
//! a backup, or another server, has them too.

use dialhome_shared::api::AgentBinary;
use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::listing::Listing;
use dialhome_shared::units::Time;
use dialhome_shared::wire::WINDOW;

use super::{Db, Result, rows, sql};

/// Every part but the last has this size.
pub const PART_BYTES: usize = 256 << 10;

pub async fn find(db: &mut Db, sha256: Sha256) -> Result<Option<Blob>> {
    let row = sql!("SELECT size FROM blobs WHERE sha256 = $1", sha256)
        .fetch_optional(db)
        .await?;
    row.map(|row| {
        Ok(Blob {
            sha256,
            size: row.field("size")?,
        })
    })
    .transpose()
}

pub async fn begin(db: &mut Db, announced: Sha256, now: Time) -> Result<i64> {
    sql!(
        "INSERT INTO blobs (announced, created_at) VALUES ($1, $2) RETURNING id",
        announced,
        now
    )
    .fetch_one(db)
    .await?
    .field("id")
}

/// The upload of this file that has come furthest, and its length.
pub async fn unfinished(db: &mut Db, announced: Sha256) -> Result<Option<(i64, u64)>> {
    let text = "SELECT id, COALESCE((SELECT start_at + length(data) FROM blob_parts WHERE blob_id = b.id
                    ORDER BY start_at DESC LIMIT 1), 0) AS received
                FROM blobs b WHERE sha256 IS NULL AND announced = $1 ORDER BY received DESC, id LIMIT 1";
    let row = sql!(text, announced).fetch_optional(db).await?;
    row.map(|row| Ok((row.field("id")?, row.field("received")?)))
        .transpose()
}

/// The length of an upload; `None` once it is complete or discarded.
pub async fn received(db: &mut Db, upload: i64) -> Result<Option<u64>> {
    let text =
        "SELECT COALESCE((SELECT start_at + length(data) FROM blob_parts WHERE blob_id = b.id
                    ORDER BY start_at DESC LIMIT 1), 0) AS received
                FROM blobs b WHERE id = $1 AND sha256 IS NULL AND announced IS NOT NULL";
    sql!(text, upload)
        .fetch_optional(db)
        .await?
        .map(|row| row.field("received"))
        .transpose()
}

pub async fn part(db: &mut Db, upload: i64, start: u64) -> Result<Option<Vec<u8>>> {
    let row = sql!(
        "SELECT data FROM blob_parts WHERE blob_id = $1 AND start_at = $2",
        upload,
        start
    )
    .fetch_optional(db)
    .await?;
    row.map(|row| row.field("data")).transpose()
}

pub async fn put_listing(db: &mut Db, listing: &Listing, now: Time) -> Result<Sha256> {
    let own = put(db, &listing.bytes(), now).await?.sha256;
    let files = rows!(listing.blobs(), |file| { listing: own, sha256: file.sha256 });
    files.insert(db, "listed", "ON CONFLICT DO NOTHING").await?;
    Ok(own)
}

/// `end` is the upload's length so far.
pub async fn append(db: &mut Db, upload: i64, end: u64, mut data: &[u8]) -> Result<()> {
    let mut start = end - end % PART_BYTES as u64;
    while !data.is_empty() {
        // A short last part is filled up first.
        let mut whole = if start < end {
            part(db, upload, start).await?.unwrap_or_default()
        } else {
            Vec::new()
        };
        let (taken, rest) = data.split_at(data.len().min(PART_BYTES.saturating_sub(whole.len())));
        whole.extend_from_slice(taken);
        let text = "INSERT INTO blob_parts (blob_id, start_at, data) VALUES ($1, $2, $3)
                    ON CONFLICT (blob_id, start_at) DO UPDATE SET data = excluded.data";
        sql!(text, upload, start, whole).execute(db).await?;
        start += PART_BYTES as u64;
        data = rest;
    }
    Ok(())
}

pub async fn complete(db: &mut Db, upload: i64, blob: Blob) -> Result<()> {
    // Two clients may have gone on with the same upload.
    match sql!("SELECT id FROM blobs WHERE sha256 = $1", blob.sha256)
        .fetch_optional(db)
        .await?
    {
        Some(known) if known.field::<i64>("id")? == upload => return Ok(()),
        Some(_) => return discard(db, upload).await,
        None => {}
    }
    let text = "UPDATE blobs SET sha256 = $2, size = $3 WHERE id = $1 RETURNING id";
    sql!(text, upload, blob.sha256, blob.size)
        .fetch_one(db)
        .await
        .map(drop)
}

/// Its parts [go later](super::expiry::delete_discarded_parts), a few at a time.
pub async fn discard(db: &mut Db, upload: i64) -> Result<()> {
    sql!(
        "UPDATE blobs SET announced = NULL WHERE id = $1 AND sha256 IS NULL",
        upload
    )
    .execute(db)
    .await
    .map(drop)
}

pub async fn put(db: &mut Db, data: &[u8], now: Time) -> Result<Blob> {
    let blob = Blob::of(data);
    put_hashed(db, blob, data, now).await.map(|()| blob)
}

pub async fn put_hashed(db: &mut Db, blob: Blob, data: &[u8], now: Time) -> Result<()> {
    if find(db, blob.sha256).await?.is_none() {
        let upload = begin(db, blob.sha256, now).await?;
        append(db, upload, 0, data).await?;
        complete(db, upload, blob).await?;
    }
    Ok(())
}

/// Shorter than `length` only at the end of the file.
pub async fn read(db: &mut Db, sha256: Sha256, offset: u64, length: u64) -> Result<Vec<u8>> {
    let skip = offset % PART_BYTES as u64;
    let text =
        "SELECT data FROM blob_parts WHERE blob_id = (SELECT id FROM blobs WHERE sha256 = $1)
                AND start_at >= $2 AND start_at < $3 ORDER BY start_at";
    let mut data = Vec::with_capacity(length.min(WINDOW) as usize);
    sql!(text, sha256, offset - skip, offset.saturating_add(length))
        .run(db, &mut |row| {
            row.bytes("data").map(|part| data.extend_from_slice(part))
        })
        .await?;
    data.drain(..data.len().min(skip as usize));
    data.truncate(length as usize);
    Ok(data)
}

pub async fn offer_agent(db: &mut Db, agent: &AgentBinary, now: Time) -> Result<()> {
    let text = "INSERT INTO agents (sha256, arch, is_static, offered_at) VALUES ($1, $2, $3, $4)
                ON CONFLICT (sha256) DO UPDATE SET offered_at = $4";
    sql!(text, agent.sha256, agent.arch, agent.is_static, now)
        .execute(db)
        .await
        .map(drop)
}

/// The most recently offered first.
pub async fn agents(db: &mut Db) -> Result<Vec<AgentBinary>> {
    let rows = sql!("SELECT * FROM agents ORDER BY offered_at DESC")
        .fetch_all(db)
        .await?;
    rows.iter()
        .map(|row| {
            Ok(AgentBinary {
                arch: row.field("arch")?,
                sha256: row.field("sha256")?,
                is_static: row.field("is_static")?,
            })
        })
        .collect()
}

/// The most recently offered for each architecture.
pub async fn latest_agents(db: &mut Db) -> Result<Vec<AgentBinary>> {
    let mut agents = agents(db).await?;
    agents.sort_by(|one, other| one.arch.cmp(&other.arch));
    agents.dedup_by(|later, first| later.arch == first.arch);
    Ok(agents)
}
