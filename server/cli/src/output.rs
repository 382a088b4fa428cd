//! Writes to stdout and stderr, unbuffered, without panics and around the progress display.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use dialhome_shared::step::Stream;
use dialhome_shared::text::harmless;
use indicatif::ProgressBar;

use crate::failure::{Failure, Result, WORK_FAILED};

const FULL_PIPE_PAUSE: Duration = Duration::from_millis(2);
const BLOCKED_STDERR_PATIENCE: Duration = Duration::from_millis(500);

static PROGRESS_DISPLAY: OnceLock<ProgressBar> = OnceLock::new();

/// From now on, all text is written above `progress_display`.
pub fn keep_below(progress_display: &ProgressBar) {
    PROGRESS_DISPLAY.get_or_init(|| progress_display.clone());
}

pub fn clear_board() {
    if let Some(progress_display) = PROGRESS_DISPLAY.get() {
        progress_display.finish_and_clear();
    }
}

pub fn around_board<T>(write: impl FnOnce() -> T) -> T {
    match PROGRESS_DISPLAY
        .get()
        .filter(|progress_display| !progress_display.is_finished())
    {
        Some(progress_display) => progress_display.suspend(write),
        None => write(),
    }
}

/// Writes every byte, or fails. It blocks while the reader does not read.
pub fn write(stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
    // The standard handles would buffer by line, and take a closed descriptor for success.
    let mut file = File::from(match stream {
        Stream::Stdout => io::stdout().as_fd().try_clone_to_owned()?,
        _ => io::stderr().as_fd().try_clone_to_owned()?,
    });
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // Some parents hand down non-blocking pipes.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(FULL_PIPE_PAUSE)
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Writes a command's answer. A reader that has seen enough, such as `head`, ends it quietly.
pub fn answer(stream: Stream, bytes: &[u8]) -> Result {
    write(stream, bytes).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::silent(0),
        _ => Failure::new(WORK_FAILED, format!("cannot write the output: {error}")),
    })
}

/// Text on stdout, which the caller has made harmless.
pub fn print(text: impl AsRef<str>) -> Result {
    answer(Stream::Stdout, text.as_ref().as_bytes())
}

/// Untrusted text and a newline: exact for a program, harmless for a terminal.
pub fn value(text: &str) -> Result {
    match io::stdout().is_terminal() {
        true => print(
            text.split('\n')
                .map(|line| harmless(line) + "\n")
                .collect::<String>(),
        ),
        false => print(format!("{text}\n")),
    }
}

/// One harmless line on stderr. If that fails, there is nowhere left to say so.
pub fn note(line: impl AsRef<str>) {
    let line = harmless(line.as_ref()) + "\n";
    let _ = around_board(|| write(Stream::Stderr, line.as_bytes()));
}

pub fn report(failure: &Failure) {
    for diagnostic in &failure.diagnostics {
        diagnostic.to_string().lines().for_each(note);
    }
    if !failure.message.is_empty() {
        note(format!("error: {}", harmless(&failure.message)));
    }
}

/// It may have several lines.
pub fn warn(warning: &str) {
    format!("warning: {warning}").lines().for_each(note);
}

/// Does `write` if it can be done soon: Ctrl-C must work while a pipe is full.
pub fn unless_blocked(write: impl FnOnce() + Send + 'static) {
    let (done, written) = mpsc::sync_channel(1);
    let _ = std::thread::Builder::new().spawn(move || {
        write();
        done.send(())
    });
    let _ = written.recv_timeout(BLOCKED_STDERR_PATIENCE);
}

/// Whether stdout and stderr go to the same terminal, pipe or file.
pub fn is_one_place() -> bool {
    let out = nix::sys::stat::fstat(io::stdout());
    let error = nix::sys::stat::fstat(io::stderr());
    out.is_ok_and(|out| {
        error.is_ok_and(|error| (out.st_dev, out.st_ino) == (error.st_dev, error.st_ino))
    })
}
