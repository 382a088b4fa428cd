//! Sends a file to the server in parts, unless the server has it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use dialhome_shared::api::{BlobInfo, Upload};
use dialhome_shared::id::Blob;
use dialhome_shared::units::Size;
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::{Client, Error, Outage, decode, query, request};
use crate::output;

/// Under the 1 MB that nginx and others allow a request by default, and a multiple of what the server stores in a row.
pub const PART_BYTES: u64 = 768 << 10;
const SMALLEST_PART_BYTES: u64 = 6 << 10;
const CHUNK_BYTES: u64 = 256 << 10;
const WORTH_SAYING_BYTES: u64 = 1 << 20;
const SLOWEST_CHECK_BYTES_PER_SECOND: u64 = 20 << 20;
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

pub enum UploadSource {
    File(PathBuf),
    /// A folder's small files, end to end.
    Bundle(Bytes),
}

impl UploadSource {
    fn open(&self, blob: Blob, start: u64) -> Result<Box<dyn Read + Send>, Error> {
        let path = match self {
            Self::File(path) => path,
            Self::Bundle(bytes) => {
                let mut source = io::Cursor::new(bytes.clone());
                source.set_position(start);
                return Ok(Box::new(source));
            }
        };
        let unreadable =
            |cause: String| Error::Local(format!("cannot send {}: {cause}", path.display()));
        let mut file = File::open(path).map_err(|error| unreadable(error.to_string()))?;
        if !file.metadata().is_ok_and(|now| now.len() == blob.size)
            || file.seek(SeekFrom::Start(start)).is_err()
        {
            return Err(unreadable(
                "it has changed since it was checked; apply again".into(),
            ));
        }
        Ok(Box::new(file))
    }
}

impl Client {
    /// Goes on from where any earlier upload broke off.
    pub fn upload(&mut self, source: &UploadSource, blob: Blob) -> Result<(), Error> {
        let mut outage = Outage::at_most(OUTAGE_PATIENCE);
        let mut furthest = 0;
        let mut said_from = None;
        loop {
            let upload = match self.missing(blob) {
                Ok(Some(upload)) => upload,
                Ok(None) => break,
                Err(error) => {
                    outage.wait_or_fail(error)?;
                    continue;
                }
            };
            let start = upload.received.min(blob.size);
            if start > furthest {
                furthest = start;
                outage.end();
            }
            if said_from.replace(start) != Some(start) {
                announce(source, blob, start);
            }
            let mut offset = start;
            let Err(error) = self.put_from(source, blob, &mut offset, upload.takes_parts) else {
                break;
            };
            let can_shrink = upload.takes_parts && self.part_bytes > SMALLEST_PART_BYTES;
            match &error {
                // The server's own errors have a code.
                Error::Refused(StatusCode::PAYLOAD_TOO_LARGE, body)
                    if body.code.is_empty() && can_shrink =>
                {
                    self.part_bytes /= 2;
                    continue;
                }
                // A proxy that refuses a body may hang up before its answer can be read.
                Error::Lost(_) if offset == start && can_shrink => self.part_bytes /= 2,
                _ => {}
            }
            outage.wait_or_fail(error)?;
        }
        outage.end();
        Ok(())
    }

    /// `None` if the server has the whole file.
    fn missing(&mut self, blob: Blob) -> Result<Option<Upload>, Error> {
        match self.get::<BlobInfo>(&format!("/v1/blobs/{}", blob.sha256)) {
            Ok(_) => Ok(None),
            Err(error) if !error.has_code("not_found") => Err(error),
            Err(_) if blob.size <= SMALLEST_PART_BYTES => Ok(Some(Upload {
                received: 0,
                takes_parts: false,
            })),
            Err(_) => self.get(&format!("/v1/uploads/{}", blob.sha256)).map(Some),
        }
    }

    /// Moves `offset` on as parts are stored. An older server gets all the rest in one request.
    fn put_from(
        &mut self,
        source: &UploadSource,
        blob: Blob,
        offset: &mut u64,
        in_parts: bool,
    ) -> Result<(), Error> {
        loop {
            let end = if in_parts {
                blob.size.min(*offset + self.part_bytes)
            } else {
                blob.size
            };
            let answer = self.put_range(source, blob, *offset..end)?;
            if end == blob.size || decode::<BlobInfo>(&answer).is_ok() {
                return Ok(());
            }
            // Further than `end` if another client is sending the same file.
            *offset = decode::<Upload>(&answer)?.received.clamp(end, blob.size);
        }
    }

    fn put_range(
        &mut self,
        source: &UploadSource,
        blob: Blob,
        range: Range<u64>,
    ) -> Result<Vec<u8>, Error> {
        let file = source.open(blob, range.start)?;
        let length = range.end - range.start;
        let sent = Arc::new(AtomicU64::new(0));
        let frames = futures_util::stream::iter(chunks(file.take(length), sent.clone()));
        let size = (range.end < blob.size).then(|| blob.size.to_string());
        let route = format!("/v1/blobs/{}", blob.sha256);
        let head = request(
            Method::PUT,
            &query(
                &route,
                [("offset", Some(range.start.to_string())), ("size", size)],
            ),
        )
        .header(header::CONTENT_TYPE, "application/octet-stream")
        .header(header::CONTENT_LENGTH, length);
        // The server reads the whole file back before it answers the last part.
        let usual = self.patience;
        self.patience += Duration::from_secs(blob.size / SLOWEST_CHECK_BYTES_PER_SECOND);
        let answer = self.exchange(head, StreamBody::new(frames).boxed_unsync(), &sent);
        self.patience = usual;
        answer
    }
}

fn announce(source: &UploadSource, blob: Blob, offset: u64) {
    if let UploadSource::File(path) = source
        && blob.size >= WORTH_SAYING_BYTES
    {
        let from = if offset > 0 {
            format!(", resuming from {}", Size(offset))
        } else {
            String::new()
        };
        output::note(format!(
            "Sending {} ({}{from})",
            path.display(),
            Size(blob.size)
        ));
    }
}

fn chunks(
    mut source: impl Read,
    sent: Arc<AtomicU64>,
) -> impl Iterator<Item = io::Result<Frame<Bytes>>> {
    std::iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        match source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk) {
            Ok(0) => None,
            Ok(length) => {
                sent.fetch_add(length as u64, Ordering::Relaxed);
                Some(Ok(Frame::data(chunk.into())))
            }
            Err(error) => Some(Err(error)),
        }
    })
}
