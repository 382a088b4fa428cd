//! Tells the link's state when it changes: to the log, to `status`, and to the machine's console and
//! guestinfo, which an operator can read from the hypervisor when there is no other way in.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use dialhome_shared::text;
use tokio::sync::watch;

use crate::os::system_console;
use crate::settings::sources::guestinfo;
use crate::state::{Note, StateDir};

/// An unchanged failure is logged again only this often.
const REPEAT: Duration = Duration::from_secs(600);

pub struct Herald {
    news: watch::Sender<(String, bool)>,
    trouble: Option<(String, Instant)>,
    /// The console has shown a failure, so it is owed the recovery.
    console_is_alarmed: bool,
    caveats: Vec<String>,
}

impl Herald {
    pub fn new(state: StateDir, console: Option<PathBuf>) -> Self {
        let (news, mut latest) = watch::channel((String::new(), false));
        // One write at a time, of the latest news only: a stalled disk piles nothing up.
        tokio::spawn(async move {
            while latest.changed().await.is_ok() {
                let (line, is_for_console) = latest.borrow_and_update().clone();
                let (state, console) = (state.clone(), console.clone().filter(|_| is_for_console));
                let write = move || {
                    if let Some(terminal) = console {
                        system_console::tell(&terminal, &line);
                    }
                    state.leave(Note::Link, &line);
                    guestinfo::tell_status(&line);
                };
                let _ = tokio::task::spawn_blocking(write).await;
            }
        });
        Self { news, trouble: None, console_is_alarmed: false, caveats: Vec::new() }
    }

    /// Faults in the settings or the static address. They are told with all news from now on.
    pub fn set_caveats(&mut self, caveats: Vec<String>) {
        self.caveats = caveats;
    }

    fn with_caveats(&self, news: &str) -> String {
        let untold = self.caveats.iter().filter(|caveat| !news.contains(*caveat));
        let line = untold.fold(text::shorten(news, 2000), |line, caveat| format!("{line}; also, {caveat}"));
        text::harmless(&text::shorten(&line, 4000))
    }

    /// `is_alarming` sends it to the console too.
    pub fn trouble(&mut self, cause: &str, is_alarming: bool) {
        let (cause, is_alarming) = (self.with_caveats(cause), is_alarming || !self.caveats.is_empty());
        if self.trouble.as_ref().is_none_or(|(told, when)| *told != cause || when.elapsed() > REPEAT) {
            tracing::warn!("{cause}");
            self.console_is_alarmed |= is_alarming;
            self.news.send_replace((cause.clone(), is_alarming));
            self.trouble = Some((cause, Instant::now()));
        }
    }

    pub fn connected(&mut self, line: &str) {
        let line = self.with_caveats(line);
        tracing::info!("{line}");
        self.trouble = None;
        let is_for_console = std::mem::take(&mut self.console_is_alarmed) || !self.caveats.is_empty();
        self.news.send_replace((line, is_for_console));
    }
}
