//! Fetches a URL into a file, and goes on where a connection broke off.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ureq::Body;
use ureq::http::Response;

use super::{Request, describe_status, header};
use crate::id::{Blob, Hasher, Sha256};
use crate::units::Size;

pub(super) const RANGE_HEADERS: [&str; 2] = ["range", "if-range"];
/// In a row, that get no further than an earlier one.
const MAX_FRUITLESS_TRIES: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const PIECE_BYTES: usize = 128 << 10;

/// Bytes so far, for another thread to read.
pub type Progress = AtomicU64;

struct Transfer<'a> {
    request: &'a Request,
    file: &'a File,
    limit: Size,
    progress: &'a Progress,
    hasher: Hasher,
    size: u64,
    total: Option<u64>,
    /// What tells the host which version of the file the start came from.
    validator: Option<String>,
    has_started_over: bool,
}

enum Stop {
    Cut(String),
    Failed(String),
}

/// After an error, the file holds anything.
pub fn download(
    request: &Request,
    sha256: Option<Sha256>,
    file: &File,
    limit: Size,
    progress: &Progress,
) -> Result<Blob, String> {
    let mut transfer = Transfer {
        request,
        file,
        limit,
        progress,
        hasher: Hasher::default(),
        size: 0,
        total: None,
        validator: None,
        has_started_over: false,
    };
    let mut answer = Ok(request.send()?);
    let mut furthest = 0;
    let mut fruitless = 0;
    loop {
        let cause = match answer
            .map_err(Stop::Cut)
            .and_then(|answer| transfer.receive(answer))
        {
            Ok(()) => break,
            Err(Stop::Failed(cause)) => return Err(cause),
            Err(Stop::Cut(cause)) => cause,
        };
        fruitless = if transfer.size > furthest {
            0
        } else {
            fruitless + 1
        };
        furthest = furthest.max(transfer.size);
        if fruitless >= MAX_FRUITLESS_TRIES {
            return Err(transfer.give_up(furthest, &cause));
        }
        std::thread::sleep(RETRY_PAUSE * fruitless * fruitless);
        answer = transfer.ask_for_rest(sha256.is_some());
    }
    let blob = Blob {
        sha256: transfer.hasher.finish(),
        size: transfer.size,
    };
    match sha256 {
        Some(wanted) if wanted != blob.sha256 => Err(format!(
            "what came ({}) has the SHA-256 {}, not {wanted}",
            Size(blob.size),
            blob.sha256
        )),
        _ => Ok(blob),
    }
}

impl Transfer<'_> {
    /// With neither a hash nor a validator, nothing would show that the two parts are of different files.
    fn ask_for_rest(&self, has_hash: bool) -> Result<Response<Body>, String> {
        let mut request = self.request.clone();
        if self.size > 0 && (has_hash || self.validator.is_some()) {
            let values = [
                Some(format!("bytes={}-", self.size)),
                self.validator.clone(),
            ];
            let headers = RANGE_HEADERS.into_iter().zip(values);
            request
                .headers
                .extend(headers.filter_map(|(name, value)| Some((name.to_owned(), value?))));
        }
        request.send()
    }

    fn receive(&mut self, answer: Response<Body>) -> Result<(), Stop> {
        let start = format!("bytes {}-", self.size);
        let is_rest =
            header(&answer, "content-range").is_some_and(|range| range.starts_with(&start));
        match answer.status().as_u16() {
            200 => self.start_over(&answer)?,
            206 if self.size > 0 && is_rest => {}
            _ if self.size > 0 => return Err(Stop::Cut(describe_status(&answer))),
            _ => return Err(Stop::Failed(describe_status(&answer))),
        }
        let mut body = answer.into_body().into_reader();
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            let read = body.read(&mut piece);
            let length = read.map_err(|error| Stop::Cut(self.request.read_cause(error)))?;
            if length == 0 {
                return match self.total {
                    Some(total) if self.size < total => {
                        Err(Stop::Cut("the connection closed".to_owned()))
                    }
                    _ => Ok(()),
                };
            }
            self.check_size(self.size + length as u64)?;
            self.file
                .write_all_at(&piece[..length], self.size)
                .map_err(cannot_store)?;
            self.hasher.update(&piece[..length]);
            self.size += length as u64;
            self.progress.store(self.size, Ordering::Relaxed);
        }
    }

    fn start_over(&mut self, answer: &Response<Body>) -> Result<(), Stop> {
        self.has_started_over |= self.size > 0;
        self.size = 0;
        self.hasher = Hasher::default();
        self.total = answer.body().content_length();
        let tag = header(answer, "etag").filter(|tag| !tag.starts_with("W/"));
        self.validator = tag.or(header(answer, "last-modified")).map(str::to_owned);
        self.file.set_len(0).map_err(cannot_store)?;
        let total = self.total.unwrap_or(0);
        self.check_size(total)?;
        // A disk that is too small shows at once, and is not filled first.
        let free = nix::sys::statvfs::fstatvfs(self.file)
            .ok()
            .filter(|disk| disk.blocks() > 0);
        match free.map(|disk| disk.blocks_free().saturating_mul(disk.fragment_size())) {
            Some(free) if free < total => Err(Stop::Failed(format!(
                "it has {}, and the disk has {} free",
                Size(total),
                Size(free)
            ))),
            _ => Ok(()),
        }
    }

    fn check_size(&self, size: u64) -> Result<(), Stop> {
        match size > self.limit.0 {
            true => Err(Stop::Failed(format!("it is larger than {}", self.limit))),
            false => Ok(()),
        }
    }

    fn give_up(&self, furthest: u64, cause: &str) -> String {
        let total = self.total.map(|total| format!(" of {}", Size(total)));
        let resumption = match self.has_started_over {
            true => "it cannot be resumed, and retries got no further",
            false => "tries to resume it got no further",
        };
        format!(
            "it was cut after {}{}; {resumption}: {cause}",
            Size(furthest),
            total.unwrap_or_default()
        )
    }
}

fn cannot_store(error: std::io::Error) -> Stop {
    Stop::Failed(format!("cannot store it: {error}"))
}
