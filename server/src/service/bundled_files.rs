//! Serves a folder's small files one by one, to agents of protocol 1, which know no bundles.

use std::collections::HashMap;
use std::sync::Arc;

use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::listing::{Listing, Place};
use quick_cache::sync::Cache;

use super::error::Result;
use crate::store::{Db, blobs, rendered_steps};

const CACHED_LISTINGS: usize = 8;

/// With each file's size.
type Places = HashMap<Sha256, (Place, u64)>;

pub struct BundledFiles(Cache<Sha256, Arc<Places>>);

impl Default for BundledFiles {
    fn default() -> Self {
        Self(Cache::new(CACHED_LISTINGS))
    }
}

impl BundledFiles {
    /// `None` unless the file is in a folder that one of the node's open steps sends.
    pub async fn read(
        &self,
        db: &mut Db,
        node: &str,
        sha256: Sha256,
        offset: u64,
        length: u64,
    ) -> Result<Option<Vec<u8>>> {
        for listing in rendered_steps::open_listings(db, node).await? {
            let places = self.places(db, listing).await?;
            if let Some((place, size)) = places.get(&sha256).filter(|(_, size)| offset < *size) {
                let data = blobs::read(
                    db,
                    place.blob.sha256,
                    place.offset + offset,
                    length.min(size - offset),
                );
                return Ok(Some(data.await?));
            }
        }
        Ok(None)
    }

    async fn places(&self, db: &mut Db, listing: Blob) -> Result<Arc<Places>> {
        if let Some(places) = self.0.get(&listing.sha256) {
            return Ok(places);
        }
        let read: Listing =
            serde_json::from_slice(&blobs::read(db, listing.sha256, 0, listing.size).await?)?;
        let files = read.0.iter().zip(read.places());
        let places = files
            .filter_map(|(entry, place)| Some((entry.file?.sha256, (place?, entry.file?.size))));
        let places = Arc::new(places.collect());
        self.0.insert(listing.sha256, Arc::clone(&places));
        Ok(places)
    }
}
