//! Files: uploaded by operators, read by nodes, and agent binaries for anyone.

use std::sync::Arc;

use bytes::Bytes;
use dialhome_shared::api::AgentBinary;
use dialhome_shared::id::{Blob, Hasher, Sha256};
use dialhome_shared::units::Size;
use dialhome_shared::wire::WINDOW;
use futures_util::stream::Fuse;
use futures_util::{Stream, StreamExt};

use super::bundled_files::BundledFiles;
use super::database::Database;
use super::error::{Error, Result};
use super::retention;
use crate::clock::now;
use crate::store::blobs::{self, PART_BYTES};
use crate::store::{Db, rendered_steps};

/// Of an upload, what is held in memory and stored in one transaction.
const BATCH_BYTES: usize = 8 * PART_BYTES;
const UPLOAD_SILENCE: std::time::Duration = std::time::Duration::from_secs(60);

pub struct Files {
    pub(super) database: Arc<Database>,
    pub(super) max_size: Size,
    pub(super) bundled: BundledFiles,
}

impl Files {
    pub async fn latest_agents(&self) -> Result<Vec<AgentBinary>> {
        Ok(blobs::latest_agents(&mut self.database.read().await?).await?)
    }

    pub async fn blob(&self, sha256: Sha256) -> Result<Blob> {
        stored_blob(&mut self.database.read().await?, sha256).await
    }

    /// Where an upload of this file can go on.
    pub async fn received(&self, sha256: Sha256) -> Result<u64> {
        Ok(blobs::unfinished(&mut self.database.read().await?, sha256)
            .await?
            .map_or(0, |(_, received)| received))
    }

    /// `body` is the announced blob from `offset` on, or the start of that. If it breaks off, what has come is kept.
    /// Gives the offset to go on from, unless the file is whole now.
    pub async fn upload(
        &self,
        blob: Blob,
        offset: u64,
        mut body: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<Option<u64>> {
        let limit = self.max_size;
        if blob.size > limit.0 {
            return Err(Error::TooLarge(format!(
                "the file is {}, over the limit of {limit} (`limits.file`)",
                Size(blob.size)
            )));
        }
        match self.receive_upload(blob, offset, &mut body).await {
            // Another client has sent the same file meanwhile.
            Err(Error::Conflict(_))
                if self
                    .blob(blob.sha256)
                    .await
                    .is_ok_and(|known| known == blob) =>
            {
                // A proxy may take an answer that comes before the end of the request for a failure.
                let drain = async { while let Some(Ok(_)) = body.next().await {} };
                let _ = tokio::time::timeout(UPLOAD_SILENCE, drain).await;
                Ok(None)
            }
            received => received,
        }
    }

    async fn receive_upload(
        &self,
        blob: Blob,
        offset: u64,
        body: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<Option<u64>> {
        let mut body = body.fuse();
        let mut batch = Vec::with_capacity(blob.size.min(BATCH_BYTES as u64) as usize);
        fill(&mut batch, &mut body, blob, offset).await?;
        if offset == 0 && body.is_done() && batch.len() as u64 == blob.size {
            return self.store_whole(blob, &batch).await.map(|()| None);
        }
        let upload = if offset == 0 {
            let mut db = self.database.write().await?;
            let upload = blobs::begin(&mut db, blob.sha256, now()).await?;
            db.commit().await?;
            upload
        } else {
            let found = blobs::unfinished(&mut self.database.read().await?, blob.sha256).await?;
            found
                .filter(|(_, received)| offset <= *received)
                .ok_or_else(|| cannot_go_on(blob, offset))?
                .0
        };
        let failure = match self.receive_parts(upload, blob, offset, batch, body).await {
            Ok(received) if received < blob.size => return Ok(Some(received)),
            Ok(_) => (self.stored_as(upload).await? != blob).then(mismatch),
            Err(Error::StorageFull) => Some(Error::StorageFull),
            Err(error) => return Err(error),
        };
        let mut db = self.database.write().await?;
        let received = blobs::received(&mut db, upload)
            .await?
            .ok_or_else(|| cannot_go_on(blob, offset))?;
        // Another request may have added to it since it was read back.
        let failure = failure.or_else(|| (received != blob.size).then(mismatch));
        match failure {
            None => blobs::complete(&mut db, upload, blob).await?,
            Some(_) => blobs::discard(&mut db, upload).await?,
        }
        db.commit().await?;
        // On a full disk, this is what makes room again.
        let deleted = retention::delete_discarded_files(&self.database).await;
        failure.map_or(deleted.map(|()| None), Err)
    }

    /// A file that has come in one batch needs only one transaction.
    async fn store_whole(&self, blob: Blob, data: &[u8]) -> Result<()> {
        if Blob::of(data) != blob {
            return Err(mismatch());
        }
        let mut db = self.database.write().await?;
        blobs::put_hashed(&mut db, blob, data, now()).await?;
        db.commit().await
    }

    /// `batch` is the first. Gives the upload's length afterwards.
    async fn receive_parts(
        &self,
        upload: i64,
        blob: Blob,
        mut offset: u64,
        mut batch: Vec<u8>,
        mut body: Fuse<impl Stream<Item = Result<Bytes>> + Unpin>,
    ) -> Result<u64> {
        loop {
            let ready = match body.is_done() {
                true => batch.len(),
                false => batch.len() / PART_BYTES * PART_BYTES,
            };
            let mut db = self.database.write().await?;
            let received = blobs::received(&mut db, upload)
                .await?
                .filter(|received| offset <= *received);
            let received = received.ok_or_else(|| cannot_go_on(blob, offset))?;
            // What is there already, from a repeated request or another client, stays as it is.
            let new = batch
                .get((received - offset) as usize..ready)
                .unwrap_or_default();
            blobs::append(&mut db, upload, received, new).await?;
            db.commit().await?;
            if body.is_done() {
                return Ok(received + new.len() as u64);
            }
            batch.drain(..ready);
            offset += ready as u64;
            fill(&mut batch, &mut body, blob, offset).await?;
        }
    }

    /// Read back, since the parts may be from several requests.
    async fn stored_as(&self, upload: i64) -> Result<Blob> {
        let mut hasher = Hasher::default();
        let mut size = 0;
        while let Some(part) = blobs::part(&mut self.database.read().await?, upload, size).await? {
            hasher.update(&part);
            size += part.len() as u64;
        }
        Ok(Blob {
            sha256: hasher.finish(),
            size,
        })
    }

    /// `None` unless one of the node's own steps needs the file.
    pub async fn read_for_node(
        &self,
        node: &str,
        sha256: Sha256,
        offset: u64,
        length: u64,
    ) -> Result<Option<Vec<u8>>> {
        let mut db = self.database.read().await?;
        let length = length.min(WINDOW);
        let data =
            match rendered_steps::needing_blob(&mut db, &self.database.seal, node, sha256).await? {
                None => {
                    return self
                        .bundled
                        .read(&mut db, node, sha256, offset, length)
                        .await;
                }
                Some(None) => blobs::read(&mut db, sha256, offset, length).await?,
                Some(Some(content)) => content
                    .into_iter()
                    .skip(offset as usize)
                    .take(length as usize)
                    .collect(),
            };
        Ok(Some(data).filter(|data| !data.is_empty()))
    }

    pub async fn offer_agent(&self, agent: &AgentBinary, bytes: &[u8]) -> Result<()> {
        let mut db = self.database.write().await?;
        blobs::put(&mut db, bytes, now()).await?;
        blobs::offer_agent(&mut db, agent, now()).await?;
        db.commit().await
    }

    /// Only agents are public; other files are not found here.
    pub async fn agent(&self, sha256: Sha256) -> Result<Blob> {
        let agents = blobs::agents(&mut self.database.read().await?).await?;
        if !agents.iter().any(|agent| agent.sha256 == sha256) {
            return Err(Error::NotFound(
                "this server has no agent with that hash; make the boot document again".to_owned(),
            ));
        }
        self.blob(sha256).await
    }

    /// The part of an agent that starts at `offset`.
    pub async fn agent_part(&self, agent: Blob, offset: u64) -> Result<Vec<u8>> {
        Ok(blobs::read(
            &mut self.database.read().await?,
            agent.sha256,
            offset,
            PART_BYTES as u64,
        )
        .await?)
    }
}

/// Reads until the batch, which starts at `offset`, is full or the body has ended.
async fn fill(
    batch: &mut Vec<u8>,
    body: &mut (impl Stream<Item = Result<Bytes>> + Unpin),
    blob: Blob,
    offset: u64,
) -> Result<()> {
    loop {
        let next = tokio::time::timeout(UPLOAD_SILENCE, body.next()).await;
        let bytes = next
            .map_err(|_| Error::BadRequest("the upload sent nothing for a minute".to_owned()))?
            .transpose()?;
        batch.extend_from_slice(bytes.as_deref().unwrap_or_default());
        if offset.saturating_add(batch.len() as u64) > blob.size {
            return Err(Error::BadRequest(format!(
                "the body goes past the file's `size`, {}",
                blob.size
            )));
        }
        if bytes.is_none() || batch.len() >= BATCH_BYTES {
            return Ok(());
        }
    }
}

pub(super) async fn stored_blob(db: &mut Db, sha256: Sha256) -> Result<Blob> {
    let found = blobs::find(db, sha256).await?;
    found.ok_or_else(|| Error::NotFound(format!("there is no file with the hash {sha256}")))
}

fn cannot_go_on(blob: Blob, offset: u64) -> Error {
    Error::Conflict(format!(
        "the upload cannot resume from {offset}; ask /v1/uploads/{} again",
        blob.sha256
    ))
}

fn mismatch() -> Error {
    Error::BadRequest(
        "the upload does not match its hash; did the file change meanwhile?".to_owned(),
    )
}
