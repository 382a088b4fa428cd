//! Runs a command on a real pseudo-terminal, and types at it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::process::{self, Signal};
use crate::{run, wait_for, wait_until};

pub struct Terminal {
    child: Child,
    screen: File,
    device: File,
    shown: Vec<u8>,
    /// How much of it an earlier wait has used up.
    read: usize,
}

impl Terminal {
    /// 40 rows of 120 columns.
    pub fn start(mut command: Command) -> Self {
        let ends = openpty(
            &Winsize {
                ws_row: 40,
                ws_col: 120,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
            None,
        )
        .unwrap();
        // The copies are closed on exec, so the children of other tests cannot hold the terminal open.
        let [screen, device] =
            [ends.master, ends.slave].map(|end| File::from(end.try_clone().unwrap()));
        fcntl(&screen, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let end = || device.try_clone().unwrap();
        let child = command
            .env("TERM", "xterm")
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        Self {
            child,
            screen,
            device,
            shown: Vec::new(),
            read: 0,
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.screen.write_all(keys.as_bytes()).unwrap();
    }

    pub fn shown(&mut self) -> String {
        let _ = self.screen.read_to_end(&mut self.shown);
        String::from_utf8_lossy(&self.shown).into_owned()
    }

    /// Waits for `text` to come after what was last waited for.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let from = self.read;
        self.read += wait_for(&format!("the terminal shows {text:?}"), || {
            self.shown()[from..].find(text)
        }) + text.len();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        run(Command::new("stty")
            .args(["rows", &rows.to_string(), "cols", &columns.to_string()])
            .stdin(self.device.try_clone().unwrap()))
        .ok();
        self.signal(Signal::SIGWINCH);
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.child.id(), signal);
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.device)
            .unwrap()
            .local_flags
            .contains(LocalFlags::ICANON | LocalFlags::ECHO)
    }

    pub fn wait_until_raw(&self) {
        wait_until("the command takes over the terminal", || self.is_raw());
    }

    /// Gives the exit code, and checks that the terminal is as it was found.
    #[track_caller]
    pub fn finish(&mut self) -> Option<i32> {
        let status = wait_for("the command ends", || {
            let status = self.child.try_wait().unwrap();
            self.shown();
            status
        });
        assert!(!self.is_raw(), "the terminal was left raw");
        status.code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- the terminal showed: {:?}", self.shown());
        }
    }
}
