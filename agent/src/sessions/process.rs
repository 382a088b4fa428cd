//! A shell on a terminal, and a command on pipes.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use dialhome_shared::step::{Command, Process, Verdict};
use dialhome_shared::stream::{Control, Packet, Receiver, Sender, Size};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{self, Pid};

use crate::os::syscalls;
use crate::supervisor::{Launcher, QueryRunner};

/// How soon an exit or a closed session is noticed while nothing else happens.
const POLL_INTERVAL_MS: u16 = 100;
const GRACE: Duration = Duration::from_secs(5);
/// Of what a process has left in its pipes; a daemon that goes on printing gets no more.
const READS_AFTER_EXIT: usize = 64;

pub type Kind = fn(Vec<u8>) -> Packet;

struct Direct;

impl QueryRunner for Direct {
    fn ask(&mut self, mut command: std::process::Command) -> Result<String, Verdict> {
        Ok(command
            .output()
            .map(|done| String::from_utf8_lossy(&done.stdout).into_owned())
            .unwrap_or_default())
    }
}

fn launcher(node: &str, process: &Process) -> Result<Launcher> {
    Launcher::with(process, vec![("DIALHOME_NODE", node.into())], &mut Direct)
        .map_err(|verdict| anyhow!(verdict.message))
}

pub fn shell(
    node: &str,
    user: Option<String>,
    term: String,
    size: Size,
    sender: &Sender,
    receiver: Receiver,
) -> Result<u8> {
    let launcher = launcher(
        node,
        &Process {
            user,
            env: [("TERM".to_owned(), term)].into(),
            ..Process::default()
        },
    )?;
    let master =
        posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)
            .context("cannot open a terminal")?;
    grantpt(&master).and(unlockpt(&master))?;
    let terminal = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NOCTTY)
        .open(ptsname_r(&master)?)?;
    unistd::fchown(&terminal, Some(launcher.user.uid), None)?;
    syscalls::set_window(&master, size);

    let program = launcher.login_shell();
    let mut command = launcher
        .ungrouped(&[&program])
        .map_err(|verdict| anyhow!(verdict.message))?;
    command
        .arg0(format!(
            "-{}",
            program.rsplit('/').next().unwrap_or_default()
        ))
        .env("SHELL", &program);
    command
        .stdin(terminal.try_clone()?)
        .stdout(terminal.try_clone()?)
        .stderr(terminal);
    syscalls::lead_terminal(&mut command);
    let child = command
        .spawn()
        .with_context(|| format!("cannot start {program}"))?;
    drop(command);
    let master = OwnedFd::from(master);
    serve_process(
        child,
        master.try_clone()?,
        vec![(master, Packet::Data)],
        sender,
        receiver,
    )
}

pub fn exec(
    node: &str,
    command: &Command,
    process: &Process,
    sender: &Sender,
    receiver: Receiver,
) -> Result<u8> {
    let mut command = launcher(node, process)?
        .command(command)
        .map_err(|verdict| anyhow!(verdict.message))?;
    let mut child = match command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
    {
        Ok(child) => child,
        Err(error) => {
            sender.control(Control::Opened)?;
            sender.send(&Packet::Stderr(
                format!(
                    "dialhome: cannot run {}: {error}\n",
                    command.get_program().display()
                )
                .into(),
            ))?;
            return Ok(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            });
        }
    };
    let ends = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .zip(child.stderr.take());
    let ((input, output), errors) = ends.context("the command has no pipes")?;
    fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    serve_process(
        child,
        input.into(),
        vec![
            (output.into(), Packet::Data),
            (errors.into(), Packet::Stderr),
        ],
        sender,
        receiver,
    )
}

/// If the session closes first, the process is hung up on, as under ssh.
fn serve_process(
    mut child: Child,
    input: OwnedFd,
    outputs: Vec<(OwnedFd, Kind)>,
    sender: &Sender,
    mut receiver: Receiver,
) -> Result<u8> {
    let watcher = sender.clone();
    let feeding = std::thread::Builder::new().spawn(move || feed(&mut receiver, input, &watcher));
    let mut failed = feeding
        .and_then(|_| sender.control(Control::Opened))
        .and_then(|()| drain(outputs, sender, || !matches!(child.try_wait(), Ok(None))))
        .err();
    let began = Instant::now();
    let group = Pid::from_raw(child.id() as i32);
    let mut hung_up = None;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if failed.is_some() || sender.is_closed() {
            let signal = hung_up.map_or(Some(Signal::SIGHUP), |since: Instant| {
                (since.elapsed() > GRACE).then_some(Signal::SIGKILL)
            });
            let _ = killpg(group, signal);
            hung_up.get_or_insert_with(Instant::now);
        }
        std::thread::sleep((began.elapsed() / 2).clamp(
            Duration::from_micros(100),
            Duration::from_millis(POLL_INTERVAL_MS.into()),
        ));
    };
    failed.take().map_or(Ok(()), Err)?;
    Ok(status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(255) as u8)
}

/// Writes what comes to `sink`, which must not block, up to the end of data. What it will not take is dropped.
pub fn feed(receiver: &mut Receiver, sink: impl AsFd, sender: &Sender) {
    for packet in receiver {
        match packet {
            Packet::Data(data) => {
                let mut rest = &data[..];
                while !rest.is_empty() {
                    match unistd::write(&sink, rest) {
                        Ok(written) => rest = &rest[written..],
                        Err(Errno::EAGAIN | Errno::EINTR) if !sender.is_closed() => {
                            _ = poll(
                                &mut [PollFd::new(sink.as_fd(), PollFlags::POLLOUT)],
                                POLL_INTERVAL_MS,
                            )
                        }
                        Err(_) => break,
                    }
                }
            }
            Packet::Control(Control::Resize(size)) => syscalls::set_window(&sink, size),
            Packet::Control(Control::Eof) => return,
            _ => {}
        }
    }
}

/// Sends what the sources give, until they end or whatever writes to them has.
pub fn drain(
    mut sources: Vec<(impl AsFd, Kind)>,
    sender: &Sender,
    mut has_exited: impl FnMut() -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 32 << 10];
    let mut reads_left = READS_AFTER_EXIT;
    while !sources.is_empty() && reads_left > 0 {
        let is_over = has_exited();
        let mut watched: Vec<PollFd> = sources
            .iter()
            .map(|(source, _)| PollFd::new(source.as_fd(), PollFlags::POLLIN))
            .collect();
        let _ = poll(&mut watched, POLL_INTERVAL_MS);
        let ready: Vec<usize> = (0..watched.len())
            .rev()
            .filter(|index| watched[*index].any() == Some(true))
            .collect();
        if sender.is_closed() {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        reads_left -= if is_over && ready.is_empty() {
            reads_left
        } else {
            usize::from(is_over)
        };
        for index in ready {
            match unistd::read(&sources[index].0, &mut buffer) {
                // A terminal ends with an error.
                Ok(0) | Err(Errno::EIO) => drop(sources.remove(index)),
                Ok(length) => sender.send(&sources[index].1(buffer[..length].to_vec()))?,
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}
