//! What becomes of a step's output: it is masked, then spooled, and perhaps kept as its value.

use std::collections::VecDeque;

use dialhome_shared::causes::{self, Line};
use dialhome_shared::id::Blob;
use dialhome_shared::mask::{self, Mask, Masker};
use dialhome_shared::step::{Capture, CaptureUse, Status, Step, Stream, Verdict};

use crate::state::spool;

/// Of the stderr of a step that captures a secret, how much can wait until that secret is known.
const MAX_HELD_BYTES: usize = 256 << 10;

pub struct StepOutput {
    pub spool: spool::Writer,
    masks: Vec<Mask>,
    stdout: Masker,
    stderr: Masker,
    capture: Option<Capture>,
    /// One byte past the limit shows that it was passed.
    captured: Vec<u8>,
    held: Vec<u8>,
    /// The last pieces as they were shown, each marked if it is stderr, and their bytes in all.
    tail: VecDeque<(bool, Vec<u8>)>,
    tail_bytes: usize,
}

impl StepOutput {
    pub fn new(spool: spool::Writer, step: &Step) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| Masker::new(step.masks.clone()));
        Self {
            spool,
            masks: step.masks.clone(),
            stdout,
            stderr,
            capture: step.capture,
            captured: Vec::new(),
            held: Vec::new(),
            tail: VecDeque::new(),
            tail_bytes: 0,
        }
    }

    pub fn write(&mut self, stream: Stream, data: &[u8]) {
        if let Some(Capture { limit, .. }) = self.capture.filter(|_| stream == Stream::Stdout) {
            let room = (limit.0 as usize + 2).saturating_sub(self.captured.len());
            self.captured.extend(&data[..data.len().min(room)]);
        }
        let is_secret = self.capture.is_some_and(|capture| capture.secret);
        match stream {
            Stream::Stdout if is_secret => {}
            Stream::Stdout => {
                let shown = self.stdout.push(data);
                self.show(stream, shown);
            }
            // A trace such as `set -x` prints the secret there first.
            _ if is_secret => {
                self.held.extend(data);
                if self.held.len() > MAX_HELD_BYTES {
                    self.release_held();
                }
            }
            _ => {
                let shown = self.stderr.push(data);
                self.show(stream, shown);
            }
        }
    }

    /// Call when no more will come.
    pub fn flush(&mut self) {
        self.release_held();
        let stdout = self.stdout.finish();
        self.show(Stream::Stdout, stdout);
        let stderr = self.stderr.finish();
        self.show(Stream::Stderr, stderr);
    }

    fn show(&mut self, stream: Stream, masked: Vec<u8>) {
        self.spool.write(stream, &masked);
        self.tail_bytes += masked.len();
        self.tail
            .extend((!masked.is_empty()).then_some((stream == Stream::Stderr, masked)));
        while let Some((_, oldest)) = self
            .tail
            .pop_front_if(|(_, oldest)| self.tail_bytes - oldest.len() >= causes::TAIL_BYTES)
        {
            self.tail_bytes -= oldest.len();
        }
    }

    pub fn last_lines(&self) -> Vec<Line> {
        causes::lines(
            &mut self
                .tail
                .iter()
                .map(|(is_stderr, bytes)| (*is_stderr, &bytes[..])),
        )
    }

    fn release_held(&mut self) {
        if !self.held.is_empty() {
            let mut masker = self.masker();
            let shown = [
                masker.push(&std::mem::take(&mut self.held)),
                masker.finish(),
            ];
            self.show(Stream::Stderr, shown.concat());
        }
    }

    fn masker(&self) -> Masker {
        Masker::new(self.masks())
    }

    /// With those of the secret that the step captures.
    pub fn masks(&self) -> Vec<Mask> {
        let own = self
            .capture
            .filter(|capture| capture.secret)
            .map(|_| mask::parts(&String::from_utf8_lossy(&self.captured)));
        own.iter()
            .flatten()
            .map(|part| Mask::of(part, 0))
            .chain(self.masks.clone())
            .collect()
    }

    /// For text that goes into a message.
    pub fn masked(&self, text: &str) -> String {
        self.masker().apply(text)
    }

    /// Sends what the step has captured, if it is to. Nothing may be written after it.
    pub fn send_product(&mut self, verdict: &mut Verdict) {
        let Some(capture) = self.capture else {
            return;
        };
        let captured = self.captured.clone();
        let value = captured.strip_suffix(b"\n").unwrap_or(&captured);
        let has_ended_by_itself = matches!(verdict.status, Status::Succeeded | Status::Failed)
            && verdict.exit_code.is_some();
        let sent = match (capture.used_for, verdict.status) {
            (CaptureUse::Value | CaptureUse::ValueAndChangedIf, Status::Succeeded) => self
                .check_value(capture, value)
                .and_then(|()| self.send(value)),
            (CaptureUse::Value, _) => return,
            _ if !has_ended_by_itself => return,
            (CaptureUse::ChangedIfWithoutStdout, _) => self.send(b""),
            _ if value.len() as u64 <= capture.limit.0 => self.send(value),
            (_, Status::Succeeded) => Err(format!(
                "it succeeded, but printed more than {}, the most that `changed_if` can read (limits.captured_value)",
                capture.limit
            )),
            _ => return,
        };
        match sent {
            Ok(product) => verdict.product = Some(product),
            Err(cause) if verdict.status == Status::Succeeded => {
                *verdict = Verdict {
                    exit_code: verdict.exit_code,
                    changed: verdict.changed,
                    ..Verdict::new(Status::Failed, cause)
                }
            }
            Err(_) => {}
        }
    }

    fn check_value(
        &self,
        Capture {
            secret,
            json,
            limit,
            ..
        }: Capture,
        value: &[u8],
    ) -> Result<(), String> {
        if value.len() as u64 > limit.0 {
            return Err(format!(
                "it printed more than {limit}, the most that can be captured (limits.captured_value); use `fetch`"
            ));
        }
        let text = str::from_utf8(value)
            .ok()
            .filter(|text| !text.contains('\0'));
        let text = text.ok_or(
            "what it printed is not text, so it cannot be captured; pipe it through base64",
        )?;
        if json && let Err(error) = serde_json::from_str::<serde_json::Value>(text) {
            return Err(format!("what it printed is not JSON: {error}"));
        }
        if !secret && self.masked(text) != text {
            return Err(
                "what it printed holds a secret; capture it with `secret: true`".to_owned(),
            );
        }
        Ok(())
    }

    fn send(&mut self, value: &[u8]) -> Result<Blob, String> {
        self.spool.stop_cutting();
        self.spool.write(Stream::Product, value);
        match &self.spool.dropped {
            Some(cause) => Err(format!("cannot keep what it printed: {cause}")),
            None => Ok(Blob::of(value)),
        }
    }
}
