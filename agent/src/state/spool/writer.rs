//! Writes a spool within its bounds: holds the step back, or cuts the middle out.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use dialhome_shared::step::Stream;
use dialhome_shared::units::{MAX_MS, Span};
use dialhome_shared::wire::{MAX_FRAME_DATA, OutputPolicy};

use super::{segment_path, segments};
use crate::state::{StateDir, disk_reserve, wakeup};

const MAX_SEGMENT_BYTES: u64 = 1 << 20;
/// Unsent segments at which pass-through output holds its step back.
const BACKLOG_SEGMENTS: usize = 8;
/// How long a full disk holds the step back, in case the link frees some of it.
const FULL_DISK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Writer {
    state: StateDir,
    folder: PathBuf,
    policy: OutputPolicy,
    offset: u64,
    /// The starts of the segments that may still exist.
    starts: VecDeque<u64>,
    /// The last segment and its length.
    open: Option<(File, u64)>,
    held_since: Option<Instant>,
    /// Why output is being dropped.
    dropping: Option<String>,
    /// The last reason for which any was.
    pub dropped: Option<String>,
}

impl Writer {
    pub fn new(state: StateDir, folder: PathBuf, policy: OutputPolicy, offset: u64) -> Self {
        let starts = segments(&folder).unwrap_or_default().into();
        Self {
            state,
            folder,
            policy,
            offset,
            starts,
            open: None,
            held_since: None,
            dropping: None,
            dropped: None,
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// For a product, which is worth nothing unless it is whole.
    pub fn stop_cutting(&mut self) {
        self.policy.patience = Some(Span(MAX_MS));
    }

    /// Whether the step's pipes should be left unread for now.
    pub fn holds_back(&mut self) -> bool {
        let Some(patience) = self.policy.patience else {
            return false;
        };
        while self.starts.len() > BACKLOG_SEGMENTS
            && !segment_path(&self.folder, self.starts[0]).exists()
        {
            self.starts.pop_front();
            self.held_since = None;
        }
        if self.starts.len() <= BACKLOG_SEGMENTS {
            return false;
        }
        if self.held_since.get_or_insert_with(Instant::now).elapsed() > patience.duration() {
            self.policy.patience = None;
        }
        self.policy.patience.is_some()
    }

    /// Output that the disk will not take leaves a gap in the offsets, which marks the cut.
    pub fn write(&mut self, stream: Stream, data: &[u8]) {
        if data.is_empty() {
            return;
        }
        for data in data.chunks(MAX_FRAME_DATA) {
            let record = [
                &[stream as u8][..],
                &(data.len() as u16).to_be_bytes(),
                data,
            ]
            .concat();
            let give_up = Instant::now()
                + if self.dropping.is_some() {
                    Duration::ZERO
                } else {
                    FULL_DISK_TIMEOUT
                };
            self.dropping = loop {
                match disk_reserve::for_output(&self.state.clone(), || self.append(&record)) {
                    Err(error) if disk_reserve::is_full(&error) && Instant::now() < give_up => {
                        wakeup::notify_agent(&self.state.wakeup_fifo());
                        std::thread::sleep(Duration::from_millis(20));
                    }
                    written => break written.err().map(|error| error.to_string()),
                }
            };
            self.offset += data.len() as u64;
            if self.dropping.is_some() {
                self.dropped.clone_from(&self.dropping);
                self.open = None;
            }
        }
        wakeup::notify_agent(&self.state.wakeup_fifo());
    }

    /// Makes what is left of the output survive a power cut.
    pub fn sync(&self) -> io::Result<()> {
        let starts = segments(&self.folder)?;
        if starts.is_empty() {
            return Ok(());
        }
        for start in starts {
            match File::open(segment_path(&self.folder, start)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => opened?.sync_data()?,
            }
        }
        self.state.sync_step_folder(&self.folder)
    }

    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let segment_bytes = (self.policy.keep / 8).clamp(MAX_FRAME_DATA as u64, MAX_SEGMENT_BYTES);
        let segment_bytes = if self.policy.patience.is_some() {
            MAX_SEGMENT_BYTES
        } else {
            segment_bytes
        };
        let (file, length) = match self
            .open
            .take()
            .filter(|(_, length)| *length < segment_bytes)
        {
            Some(open) => open,
            None => (self.begin_segment()?, 0),
        };
        // After a failure the next try begins a new segment, which lets this one be deleted.
        file.write_all_at(record, length)
            .inspect_err(|_| drop(file.set_len(length)))?;
        self.open = Some((file, length + record.len() as u64));
        Ok(())
    }

    fn begin_segment(&mut self) -> io::Result<File> {
        if let Some(last) = self
            .starts
            .back()
            .map(|start| segment_path(&self.folder, *start))
            && last.metadata().is_ok_and(|segment| segment.len() == 0)
        {
            let start = self.starts.pop_back();
            if start != Some(self.offset) {
                fs::remove_file(last)?;
            }
        }
        let file = File::create(segment_path(&self.folder, self.offset))?;
        self.starts.push_back(self.offset);
        if self.policy.patience.is_none() {
            self.cut_middle();
        }
        Ok(file)
    }

    fn cut_middle(&mut self) {
        let half = self.policy.keep / 2;
        let first = self.starts.partition_point(|start| *start < half);
        while self
            .starts
            .get(first + 1)
            .is_some_and(|end| end + half <= self.offset)
            && let Some(start) = self.starts.remove(first)
        {
            let _ = fs::remove_file(segment_path(&self.folder, start));
        }
    }
}
