//! Asks another program a short question, with bounds on its time and output.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::syscalls;

const TIMEOUT: Duration = Duration::from_secs(5);
/// All of a VM's guestinfo fits in this.
pub const MAX_REPLY_BYTES: usize = 1 << 20;

/// A large system's list of packages fits in this.
const MAX_LIST_BYTES: usize = 16 << 20;
const TIME_TO_DIE: Duration = Duration::from_millis(50);

/// The agent's own binary again, even if an upgrade has replaced its file.
pub fn own_program(word: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("dialhome-agent").arg(word);
    command
}

/// What a program has printed by the time that it ends or is killed, and whether it has succeeded.
/// One that even SIGKILL cannot end, as on a dead disk, is not waited for.
pub fn read_within(mut command: Command, input: &[u8], limit: Duration) -> (Vec<u8>, bool) {
    let deadline = Instant::now() + limit;
    let mut printed = Vec::new();
    // Unlike a pipe, this takes any input whether or not it is read.
    let start = |command: &mut Command| {
        let stdin = File::from(memfd_create(c"input", MFdFlags::MFD_CLOEXEC)?);
        stdin.write_all_at(input, 0)?;
        syscalls::reset_in_child(command, None);
        command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command.process_group(0).spawn()
    };
    let Ok(mut child) = start(&mut command) else {
        return (printed, false);
    };
    let read = child
        .stdout
        .take()
        .map(|pipe| drain(pipe, &mut printed, MAX_LIST_BYTES, deadline));
    let status = read
        .and_then(Result::ok)
        .and_then(|()| wait(&mut child, deadline).ok());
    if status.is_none() {
        let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        let _ = wait(&mut child, Instant::now() + TIME_TO_DIE);
    }
    (printed, status.is_some_and(|status| status.success()))
}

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
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    if let Some(pipe) = child.stdout.take() {
        drain(pipe, &mut stdout, MAX_REPLY_BYTES, deadline)?;
    }
    if let Some(pipe) = child.stderr.take() {
        drain(pipe, &mut stderr, MAX_REPLY_BYTES, deadline)?;
    }
    Ok(Output {
        status: wait(child, deadline)?,
        stdout,
        stderr,
    })
}

fn wait(child: &mut Child, deadline: Instant) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(time_left(deadline)?.min(Duration::from_millis(1)));
    }
}

fn drain(
    mut pipe: impl Read + AsFd,
    bytes: &mut Vec<u8>,
    most: usize,
    deadline: Instant,
) -> io::Result<()> {
    let mut piece = [0; 4096];
    while bytes.len() <= most {
        let wait = PollTimeout::try_from(time_left(deadline)?).unwrap_or(PollTimeout::ZERO);
        if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], wait) == Ok(1) {
            match pipe.read(&mut piece)? {
                0 => return Ok(()),
                length => bytes.extend(&piece[..length]),
            }
        }
    }
    Err(io::Error::other(format!(
        "it printed more than {} MiB",
        most >> 20
    )))
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let late = || io::Error::new(ErrorKind::TimedOut, format!("no answer in {TIMEOUT:?}"));
    deadline
        .checked_duration_since(Instant::now())
        .ok_or_else(late)
}
