//! Reads a spool while its supervisor may still be writing and cutting it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use dialhome_shared::wire::MAX_FRAME_DATA;

use super::{RECORD_HEADER, records, segment_path, segments};
use crate::work::Spooled;

pub struct Reader {
    folder: PathBuf,
    segment: Option<Segment>,
}

struct Segment {
    file: File,
    start: u64,
    /// Where the next record is in the file, and the offset of its first byte.
    position: u64,
    offset: u64,
}

impl Reader {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            segment: None,
        }
    }

    /// The next output at or after `from`, which never goes down between calls.
    pub fn read(&mut self, from: u64) -> io::Result<Option<Spooled>> {
        loop {
            if let Some(read) = self.read_open(from)? {
                return Ok(Some(read));
            }
            let starts = segments(&self.folder)?;
            // A segment is complete only once the next exists, so look at its end once more.
            if let Some(read) = self.read_open(from)? {
                return Ok(Some(read));
            }
            let later = starts
                .into_iter()
                .filter(|start| self.segment.as_ref().is_none_or(|open| *start > open.start));
            let Some(start) = later.reduce(|best, start| if start <= from { start } else { best })
            else {
                return Ok(None);
            };
            match File::open(segment_path(&self.folder, start)) {
                Ok(file) => {
                    self.segment = Some(Segment {
                        file,
                        start,
                        position: 0,
                        offset: start,
                    })
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn read_open(&mut self, from: u64) -> io::Result<Option<Spooled>> {
        let Some(segment) = &mut self.segment else {
            return Ok(None);
        };
        let mut buffer = [0; MAX_FRAME_DATA + RECORD_HEADER];
        loop {
            let filled = segment.file.read_at(&mut buffer, segment.position)?;
            let before = segment.position;
            let mut read: Option<Spooled> = None;
            for (stream, data) in records(&buffer[..filled]) {
                if read.as_ref().is_some_and(|read| read.stream != stream) {
                    break;
                }
                if let Some(unread @ [_, ..]) =
                    data.get(from.saturating_sub(segment.offset) as usize..)
                {
                    let offset = segment.offset.max(from);
                    read.get_or_insert(Spooled {
                        stream,
                        offset,
                        data: Vec::new(),
                    })
                    .data
                    .extend(unread);
                }
                segment.position += (RECORD_HEADER + data.len()) as u64;
                segment.offset += data.len() as u64;
            }
            if read.is_some() || segment.position == before {
                return Ok(read);
            }
        }
    }
}
