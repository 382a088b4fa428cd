//! Rides out a server that is away, and says so.

use std::time::{Duration, Instant};

use super::Error;
use crate::output;

const FIRST_PAUSE_MS: u64 = 50;
const LONGEST_PAUSE_MS: u64 = 2000;

pub struct Outage {
    limit: Duration,
    speaks: bool,
    began: Option<Instant>,
    pause_ms: u64,
    said: String,
}

impl Outage {
    pub fn at_most(limit: Duration) -> Self {
        Self {
            limit,
            speaks: true,
            began: None,
            pause_ms: FIRST_PAUSE_MS,
            said: String::new(),
        }
    }

    pub fn endless() -> Self {
        Self::at_most(Duration::MAX)
    }

    /// For a thread that must not wait on stderr.
    pub fn silent() -> Self {
        Self {
            speaks: false,
            ..Self::endless()
        }
    }

    /// Repeats `request`, which must be safe to repeat, until the server answers it.
    pub fn retry<T>(&mut self, mut request: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        loop {
            match request() {
                Ok(answer) => {
                    self.end();
                    return Ok(answer);
                }
                Err(error) => self.wait_or_fail(error)?,
            }
        }
    }

    /// Pauses before the next try, or hands back an error that waiting will not mend.
    pub fn wait_or_fail(&mut self, error: Error) -> Result<(), Error> {
        if !error.may_pass() || self.began.get_or_insert_with(Instant::now).elapsed() >= self.limit
        {
            return Err(error);
        }
        let cause = error.to_string();
        if self.speaks && cause != self.said {
            output::note(format!("Reconnecting: {cause}"));
            self.said = cause;
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(
            self.pause_ms / 2..=self.pause_ms,
        )));
        self.pause_ms = (self.pause_ms * 2).min(LONGEST_PAUSE_MS);
        Ok(())
    }

    pub fn end(&mut self) {
        if !self.said.is_empty() {
            output::note("Reconnected to the server");
        }
        *self = Self {
            speaks: self.speaks,
            ..Self::at_most(self.limit)
        };
    }
}
