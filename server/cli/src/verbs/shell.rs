//! `dialhome shell`: a terminal on a node.

use std::io::{self, IsTerminal, Read};

use dialhome_shared::stream::{Control, Request, Sender, Size};
use tokio::signal::unix::{SignalKind, signal};

use super::node::Which;
use crate::client::stream;
use crate::config::Config;
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::session;
use crate::terminal::RawMode;

#[derive(clap::Args)]
#[command(after_help = "To leave a shell that no longer responds, press Enter and then type ~.")]
pub struct Args {
    #[command(flatten)]
    node: Which,
    /// Log in as this user [default: the agent's user]
    #[arg(long)]
    user: Option<String>,
}

impl Args {
    pub fn execute(self, config: Result<Config>) -> Result {
        if !io::stdin().is_terminal() {
            return Err(Failure::usage(
                "a shell needs a terminal; to pass stdin to a command, use `dialhome run -i`",
            ));
        }
        session::pass_on(config.and_then(|config| self.run_session(&config)))
    }

    fn run_session(self, config: &Config) -> Result<u8> {
        let term = std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned());
        let (sender, receiver) = stream::open(
            config,
            &self.node.node,
            &Request::Shell {
                user: self.user,
                term,
                size: size(),
            },
        )?;
        follow_size(sender.clone()).map_err(|error| {
            Failure::new(WORK_FAILED, format!("cannot use the terminal: {error}"))
        })?;
        let mut raw = RawMode::enter()?;
        let ended = session::attach(Keys(*b"\r\r"), (sender, receiver), false);
        raw.is_screen_changed = ended.is_err();
        ended
    }
}

fn size() -> Size {
    let (rows, columns) = console::Term::stdout().size();
    Size { rows, columns }
}

fn follow_size(sender: Sender) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mut changes = runtime.block_on(async { signal(SignalKind::window_change()) })?;
    let follow = move || {
        while sender.control(Control::Resize(size())).is_ok()
            && runtime.block_on(changes.recv()).is_some()
        {}
    };
    std::thread::Builder::new().spawn(follow).map(drop)
}

/// Stdin, and the last two keys that it gave.
struct Keys([u8; 2]);

impl Read for Keys {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = io::stdin().read(buffer)?;
        for key in &buffer[..length] {
            if (self.0, *key) == (*b"\r~", b'.') {
                // The terminal's guard answers this, and needs no link to do so.
                nix::sys::signal::raise(nix::sys::signal::SIGHUP)?;
                return Ok(0);
            }
            self.0 = [self.0[1], *key];
        }
        Ok(length)
    }
}
