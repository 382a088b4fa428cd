//! Asks another program a short question, with bounds on its time and output.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const TIMEOUT: Duration = Duration::from_secs(5);
/// All of a VM's guestinfo fits in this.
pub const MAX_REPLY_BYTES: usize = 1 << 20;

pub fn run(program: &str, arguments: &[&str]) -> io::Result<Output> {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn()?;
    collect(&mut child, Instant::now() + TIMEOUT).inspect_err(|_| {
        let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        let _ = child.wait();
    })
}

fn collect(child: &mut Child, deadline: Instant) -> io::Result<Output> {
    let stdout = child
        .stdout
        .take()
        .map_or(Ok(Vec::new()), |pipe| drain(pipe, deadline))?;
    let stderr = child
        .stderr
        .take()
        .map_or(Ok(Vec::new()), |pipe| drain(pipe, deadline))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Output {
                status,
                stdout,
                stderr,
            });
        }
        std::thread::sleep(time_left(deadline)?.min(Duration::from_millis(2)));
    }
}

fn drain(mut pipe: impl Read + AsFd, deadline: Instant) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut piece = [0; 4096];
    while bytes.len() <= MAX_REPLY_BYTES {
        let wait = PollTimeout::try_from(time_left(deadline)?).unwrap_or(PollTimeout::ZERO);
        if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], wait) == Ok(1) {
            match pipe.read(&mut piece)? {
                0 => return Ok(bytes),
                length => bytes.extend(&piece[..length]),
            }
        }
    }
    Err(io::Error::other("it printed more than 1 MiB"))
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let late = || io::Error::new(ErrorKind::TimedOut, format!("no answer in {TIMEOUT:?}"));
    deadline
        .checked_duration_since(Instant::now())
        .ok_or_else(late)
}
