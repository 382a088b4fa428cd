//! Follows a run's feed to its end, through any loss of the connection.

pub mod lines;
pub mod mixed;
mod outcomes;
pub mod pass_through;
pub mod position;
mod progress_display;
pub mod stages;
mod summary;
mod tracker;
pub mod waiting;

use std::time::Duration;

use dialhome_shared::api::Feed;

use crate::client::{Client, Error, Outage, run_path};

/// Short enough that a dead link, or a change in whom the run waits for, is soon noticed.
const LONG_POLL: Duration = Duration::from_secs(3);
const POLL_PATIENCE: Duration = Duration::from_secs(15);

pub struct Follower {
    run: String,
    /// `None` until the first answer, which is asked for with no wait.
    cursor: Option<u64>,
    is_over: bool,
    /// Ends with a standing plan's result, before the plan itself does.
    pub stops_at_result: bool,
}

impl Follower {
    pub fn new(run: &str) -> Self {
        Self {
            run: run.to_owned(),
            cursor: None,
            is_over: false,
            stops_at_result: false,
        }
    }

    /// `None` once the run has ended and all its events have been given.
    pub fn next(&mut self, client: &mut Client) -> Result<Option<Feed>, Error> {
        if self.is_over {
            return Ok(None);
        }
        let (after, wait) = self
            .cursor
            .map_or((0, 0), |cursor| (cursor, LONG_POLL.as_secs()));
        let path = run_path(&self.run, &format!("/feed?after={after}&wait={wait}s"));
        let usual = std::mem::replace(&mut client.patience, POLL_PATIENCE);
        let answer = Outage::endless().retry(|| client.get::<Feed>(&path));
        client.patience = usual;
        let feed = answer?;
        self.cursor = Some(feed.cursor);
        self.is_over = (feed.run.status.is_final()
            || self.stops_at_result && feed.run.result.is_some())
            && feed.caught_up;
        Ok(Some(feed))
    }
}
