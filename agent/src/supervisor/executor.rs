//! One attempt's event loop: runs its commands, spools their output, and enforces its time limits.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use dialhome_shared::causes::Inspection;
use dialhome_shared::metrics::Cause;
use dialhome_shared::step::{Policy, Status, Stream, Verdict};
use dialhome_shared::units::Span;
use dialhome_shared::wire::MAX_FRAME_DATA;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::output::StepOutput;
use crate::inspection;
use crate::os::{process_tree, syscalls};
use crate::state::attempt_file::CANCEL_SIGNAL;

/// Between TERM and KILL, and again before a process that even KILL cannot end is left behind.
const GRACE: Duration = Duration::from_secs(5);
/// How long after a command's end its output may still arrive, as through `exec > >(tee log)`.
const LATE_OUTPUT_TIME: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(5);
/// The end of a command's output that is kept for the action to read.
const KEPT_BYTES: usize = 256 << 10;
/// Reads that empty a pipe of the largest size; a daemon that keeps it full gets no more.
const DRAIN_READS: usize = 64;

/// A finished command. Failure to finish is a [`Verdict`].
pub struct Exit {
    /// 128 plus the signal, if one ended it.
    pub code: i32,
    pub signal: Option<i32>,
    pub output: String,
    /// To be parsed and never shown: a secret may also be a package's name or a unit's state.
    pub unmasked: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    /// The step's output.
    Spool,
    /// Only the action sees it.
    Quiet,
    /// A daemon's, after its command has ended.
    Discard,
}

struct Pipe {
    reader: PipeReader,
    stream: Stream,
    sink: Sink,
}

pub struct Executor {
    pub output: StepOutput,
    /// Completes "timed out after 5m …".
    pub waiting_for: Option<String>,
    pub cause: Option<Cause>,
    /// No retry follows a failure, so it is worth a look for the cause.
    pub is_last_try: bool,
    /// What the processes were waiting for at the last time-out, and how long it took to find out.
    pub last_look: Option<(Inspection, Duration)>,
    policy: Policy,
    signals: SignalFd,
    pipes: Vec<Pipe>,
    kept: Vec<u8>,
    started: Instant,
    last_output: Instant,
    /// The running command, and its status once it has been reaped.
    child: Option<(i32, Option<ExitStatus>)>,
    childless: bool,
    pub(super) stop_signal: Option<Signal>,
    ignores_cancel: bool,
}

/// Must come before the claim, whose process ID invites signals.
pub fn catch_signals() -> io::Result<SignalFd> {
    let caught = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGHUP,
        CANCEL_SIGNAL,
    ]);
    caught.thread_block()?;
    Ok(SignalFd::with_flags(
        &caught,
        SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
    )?)
}

impl Executor {
    pub fn new(signals: SignalFd, output: StepOutput, policy: Policy) -> Self {
        let now = Instant::now();
        Self {
            output,
            waiting_for: None,
            cause: None,
            is_last_try: false,
            last_look: None,
            policy,
            signals,
            pipes: Vec::new(),
            kept: Vec::new(),
            started: now,
            last_output: now,
            child: None,
            childless: true,
            stop_signal: None,
            ignores_cancel: false,
        }
    }

    /// Adds a line of dialhome's own to the step's stderr.
    pub fn print_note(&mut self, line: &str) {
        self.output
            .write(Stream::Stderr, format!("dialhome: {line}\n").as_bytes());
    }

    /// Adds to the step's stdout.
    pub fn print(&mut self, bytes: &[u8]) {
        self.output.write(Stream::Stdout, bytes);
    }

    /// Runs a command until its own process ends, whatever it leaves running.
    pub fn run(&mut self, command: Command, sink: Sink) -> Result<Exit, Verdict> {
        self.run_into(command, sink, None)
    }

    /// With `stdout`, only stderr goes to the sink.
    pub fn run_into(
        &mut self,
        command: Command,
        sink: Sink,
        stdout: Option<PipeWriter>,
    ) -> Result<Exit, Verdict> {
        self.wait_for_events(Duration::ZERO)?;
        let program = command.get_program().to_string_lossy().into_owned();
        self.spawn(command, sink, stdout).map_err(|error| {
            let (code, cause) = match error.kind() {
                io::ErrorKind::NotFound => (127, "command not found".to_owned()),
                _ => (126, error.to_string()),
            };
            Verdict {
                exit_code: Some(code),
                ..Verdict::new(Status::Failed, format!("cannot run `{program}`: {cause}"))
            }
        })?;
        let status = loop {
            self.wait_for_events(Duration::MAX)?;
            if let Some((_, Some(status))) = self.child {
                break status;
            }
        };
        let code = status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
        self.child = None;
        self.drain();
        let unmasked = String::from_utf8_lossy(&std::mem::take(&mut self.kept)).into_owned();
        Ok(Exit {
            code,
            signal: status.signal(),
            output: self.output.masked(&unmasked),
            unmasked,
        })
    }

    /// Does `work` under a time limit of its own, in place of the step's.
    pub fn within<T>(&mut self, limit: Span, work: impl FnOnce(&mut Self) -> T) -> T {
        let usual = self.lift_limits(limit);
        let done = work(self);
        self.restore_limits(usual);
        done
    }

    /// From here on, only a shutdown or this limit ends the attempt.
    pub(super) fn go_on_regardless(&mut self, limit: Span) {
        self.ignores_cancel = true;
        self.stop_signal.take_if(|signal| *signal == CANCEL_SIGNAL);
        self.policy.idle_timeout = None;
        self.waiting_for = None;
        self.lift_limits(limit);
    }

    /// Gives the usual limit, and what was spent of it.
    pub(super) fn lift_limits(&mut self, limit: Span) -> (Span, Duration) {
        let spent = std::mem::replace(&mut self.started, Instant::now()).elapsed();
        (std::mem::replace(&mut self.policy.timeout, limit), spent)
    }

    pub(super) fn restore_limits(&mut self, (usual, spent): (Span, Duration)) {
        self.policy.timeout = usual;
        self.started = Instant::now().checked_sub(spent).unwrap_or(self.started);
    }

    pub fn pause(&mut self, length: Duration) -> Result<(), Verdict> {
        let until = Instant::now() + length;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            self.wait_for_events(left)?;
        }
        Ok(())
    }

    /// Until the server has taken enough of the step's output.
    pub fn wait_for_room(&mut self) -> Result<(), Verdict> {
        while self.output.spool.holds_back() {
            self.pause(Duration::from_millis(2))?;
        }
        Ok(())
    }

    /// Keeps reading the pipes that daemons inherited: closing them would kill a daemon at its next write.
    pub fn drain_daemon_pipes(self) {
        let Self {
            mut pipes,
            signals,
            output,
            ..
        } = self;
        drop(output);
        while !pipes.is_empty() {
            wait_for_input(&signals, pipes.iter(), Duration::MAX);
            while let Ok(Some(_)) = signals.read_signal() {}
            while let Ok(Some(_)) = syscalls::reap_any() {}
            pipes.retain_mut(|pipe| !matches!(pipe.reader.read(&mut [0; MAX_FRAME_DATA]), Ok(0)));
        }
    }

    fn spawn(
        &mut self,
        mut command: Command,
        sink: Sink,
        own_stdout: Option<PipeWriter>,
    ) -> io::Result<()> {
        let (stdout, stdout_end) = io::pipe()?;
        let (stderr, stderr_end) = io::pipe()?;
        for (reader, stream) in [(stdout, Stream::Stdout), (stderr, Stream::Stderr)] {
            fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            self.pipes.push(Pipe {
                reader,
                stream,
                sink,
            });
        }
        // Reaped by `reap`, along with every orphan.
        let child = command
            .stdout(own_stdout.unwrap_or(stdout_end))
            .stderr(stderr_end)
            .spawn()?;
        self.child = Some((child.id() as i32, None));
        self.childless = false;
        self.last_output = Instant::now();
        Ok(())
    }

    /// Waits for one round of events. If the attempt must end, ends its processes and says why.
    pub(super) fn wait_for_events(&mut self, at_most: Duration) -> Result<(), Verdict> {
        let total_left = self
            .policy
            .timeout
            .duration()
            .saturating_sub(self.started.elapsed());
        let idle_left = self
            .policy
            .idle_timeout
            .map(|idle| idle.duration().saturating_sub(self.last_output.elapsed()));
        self.poll_once(
            at_most
                .min(total_left)
                .min(idle_left.unwrap_or(Duration::MAX)),
        );

        // A command that has ended by itself keeps its own result.
        let has_ended = matches!(self.child, Some((_, Some(_))));
        let waiting = self.waiting_for.as_ref().map(|what| format!(" {what}"));
        let verdict = match (self.stop_signal, self.policy.idle_timeout) {
            (Some(signal), _) if signal != CANCEL_SIGNAL && !self.ended_well() => Verdict::new(
                Status::Interrupted,
                format!(
                    "the step's supervisor got {signal}, as it does when the machine shuts down"
                ),
            ),
            _ if has_ended => return Ok(()),
            (Some(_), _) => Verdict::new(Status::Cancelled, "cancelled while it ran"),
            _ if self.started.elapsed() >= self.policy.timeout.duration() => {
                let cause = waiting.unwrap_or_else(|| {
                    " with the command still running; raise `timeout` if it needs longer".into()
                });
                Verdict::new(
                    Status::TimedOut,
                    format!("timed out after {}{cause}", self.policy.timeout),
                )
            }
            (_, Some(idle)) if self.last_output.elapsed() >= idle.duration() => {
                let cause = waiting.unwrap_or_default();
                Verdict::new(
                    Status::TimedOut,
                    format!("printed nothing for {idle} (its idle_timeout){cause}"),
                )
            }
            _ => return Ok(()),
        };
        if verdict.status == Status::TimedOut && self.is_last_try {
            self.last_look = Some(inspection::look_before_the_kill(self.started.elapsed()));
        }
        self.end_processes();
        Err(verdict)
    }

    fn ended_well(&self) -> bool {
        matches!(self.child, Some((_, Some(status))) if status.success())
    }

    fn end_processes(&mut self) {
        if !self.childless {
            process_tree::signal_descendants(Pid::this(), &[Signal::SIGTERM, Signal::SIGCONT]);
        }
        let asked = Instant::now();
        while !self.childless && asked.elapsed() < GRACE {
            self.poll_once(TICK * 10);
        }
        // Timed afresh, since this process may have been stopped meanwhile.
        let killed = Instant::now();
        while !self.childless && killed.elapsed() < GRACE {
            process_tree::signal_descendants(Pid::this(), &[Signal::SIGKILL]);
            self.poll_once(TICK * 10);
        }
        self.child = None;
        self.drain();
    }

    fn poll_once(&mut self, at_most: Duration) {
        let held = self.output.spool.holds_back();
        if held {
            // The silence is the reader's, not the step's.
            self.last_output = Instant::now();
        }
        let wanted = self.pipes.iter().filter(|_| !held);
        wait_for_input(
            &self.signals,
            wanted,
            if held { at_most.min(TICK) } else { at_most },
        );
        self.take_signals();
        self.reap();
        if !held {
            self.read_pipes();
        }
    }

    fn take_signals(&mut self) {
        while let Ok(Some(caught)) = self.signals.read_signal() {
            match Signal::try_from(caught.ssi_signo as i32) {
                Ok(Signal::SIGCHLD) | Err(_) => {}
                Ok(CANCEL_SIGNAL) if self.ignores_cancel => {}
                Ok(signal) => self.stop_signal = self.stop_signal.or(Some(signal)),
            }
        }
    }

    fn reap(&mut self) {
        loop {
            match syscalls::reap_any() {
                Ok(None) => return,
                Ok(Some((reaped, status))) => {
                    if self.child.is_some_and(|(pid, _)| pid == reaped) {
                        self.child = Some((reaped, Some(status)));
                    }
                }
                Err(Errno::ECHILD) => return self.childless = true,
                Err(_) => return,
            }
        }
    }

    /// Reads once from each pipe, and says whether any that matters had data.
    fn read_pipes(&mut self) -> bool {
        let mut buffer = [0; MAX_FRAME_DATA];
        let mut any = false;
        self.pipes
            .retain_mut(|pipe| match pipe.reader.read(&mut buffer) {
                Ok(0) => false,
                Ok(length) if pipe.sink != Sink::Discard => {
                    any = true;
                    if pipe.sink == Sink::Spool {
                        self.output.write(pipe.stream, &buffer[..length]);
                    }
                    if self.kept.len() > KEPT_BYTES * 2 {
                        self.kept.drain(..KEPT_BYTES);
                    }
                    self.kept.extend(&buffer[..length]);
                    self.last_output = Instant::now();
                    true
                }
                _ => true,
            });
        any
    }

    /// Takes the rest of an ended command's output. What comes later still is a daemon's.
    fn drain(&mut self) {
        let give_up = Instant::now() + LATE_OUTPUT_TIME;
        let matters = |pipe: &&Pipe| pipe.sink != Sink::Discard;
        while self.pipes.iter().any(|pipe| matters(&pipe))
            && let Some(left) = give_up.checked_duration_since(Instant::now())
        {
            wait_for_input(&self.signals, self.pipes.iter().filter(matters), left);
            self.take_signals();
            self.read_pipes();
        }
        // However slow the machine was, what the command itself wrote is not lost.
        for _ in 0..DRAIN_READS {
            if !self.read_pipes() {
                break;
            }
        }
        self.pipes
            .iter_mut()
            .for_each(|pipe| pipe.sink = Sink::Discard);
    }
}

fn wait_for_input<'a>(
    signals: &'a SignalFd,
    pipes: impl Iterator<Item = &'a Pipe>,
    at_most: Duration,
) {
    let sources = pipes
        .map(|pipe| pipe.reader.as_fd())
        .chain([signals.as_fd()]);
    let mut sources: Vec<_> = sources
        .map(|source| PollFd::new(source, PollFlags::POLLIN))
        .collect();
    // Rounded up, or the last millisecond of a wait would spin.
    let at_most = at_most.saturating_add(Duration::from_micros(999));
    let _ = poll(
        &mut sources,
        PollTimeout::try_from(at_most).unwrap_or(PollTimeout::MAX),
    );
}
