//! Takes over the terminal, and gives it back however the command ends.

use std::io;

use dialhome_shared::step::Stream;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Result, WORK_FAILED};
use crate::output;

const SECOND_SCREEN: &[u8] = b"\x1b[?1049h\x1b[?25l";
/// The first screen, a visible cursor, plain text, no reports of the mouse.
const PLAIN_SCREEN: &[u8] = b"\x1b[?1049l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1006l";

/// Passes on every key as it is typed, until it is dropped.
pub struct RawMode {
    before: Termios,
    /// The screen is not as it was found, and nobody else will put it right.
    pub is_screen_changed: bool,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        Self::try_enter()
            .map_err(|error| Failure::new(WORK_FAILED, format!("cannot use the terminal: {error}")))
    }

    fn try_enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        let kinds = [
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::interrupt(),
            SignalKind::quit(),
        ];
        let mut signals = runtime.block_on(async {
            kinds
                .into_iter()
                .map(signal)
                .collect::<io::Result<Vec<_>>>()
        })?;
        let on_signal = Self {
            before: before.clone(),
            is_screen_changed: true,
        };
        std::thread::Builder::new().spawn(move || {
            let waits = signals.iter_mut().map(|signal| Box::pin(signal.recv()));
            let (_, which, _) = runtime.block_on(futures_util::future::select_all(waits));
            output::unless_blocked(move || drop(on_signal));
            std::process::exit(128 + kinds[which].as_raw_value())
        })?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Self {
            before,
            is_screen_changed: false,
        })
    }

    pub fn on_second_screen(mut self) -> Self {
        self.is_screen_changed = output::write(Stream::Stdout, SECOND_SCREEN).is_ok();
        self
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before);
        if self.is_screen_changed {
            let _ = output::write(Stream::Stdout, PLAIN_SCREEN);
        }
    }
}
