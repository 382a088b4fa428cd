//! Tells an archive's format by its first bytes, and reads it on a thread.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::FileExt;

use dialhome_shared::step::Verdict;
use flate2::bufread::MultiGzDecoder;
use nix::sys::signal::Signal;

use super::formats::{self, Visitor};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::threads::Thread;
use crate::supervisor::verdict::{failed, last_line};

const BUFFER_BYTES: usize = 128 << 10;
const PIPE_BYTES: usize = 64 << 10;

/// Shows the visitor every member, and gives it back.
pub fn read<V: Visitor + Send + 'static>(
    context: &mut Context,
    file: &File,
    name: &str,
    mut visitor: V,
) -> Result<V, Verdict> {
    let cannot = |error: io::Error| failed(format!("cannot unpack {name}: {error}"));
    let mut file = file.try_clone().map_err(cannot)?;
    let mut start = [0; 262];
    file.rewind()
        .and_then(|()| file.read_at(&mut start, 0))
        .map_err(cannot)?;
    context.executor.waiting_for = Some(format!("unpacking {name}"));
    let (program, package) = match start {
        [0xFD, b'7', b'z', b'X', b'Z', ..] => ("xz", "xz-utils or xz"),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => ("zstd", "zstd"),
        _ => {
            let read = move || {
                let mut source = BufReader::with_capacity(BUFFER_BYTES, file);
                let read = match start {
                    [b'P', b'K', 3 | 5, ..] => formats::zip(source, &mut visitor),
                    [0x1F, 0x8B, ..] => read_gzip(source, &mut visitor),
                    _ if start.ends_with(b"ustar") => formats::tar(&mut source, &mut visitor),
                    [b'B', b'Z', b'h', ..] => Err(io::Error::other(
                        "it is bzip2, which is not read here; use `run` with tar",
                    )),
                    _ => Err(io::Error::other(
                        "it is neither tar (plain, gzip, xz or zstd) nor zip",
                    )),
                };
                read.map(|()| visitor)
            };
            return context.executor.in_thread(read)?.map_err(cannot);
        }
    };

    context.need_tool(program, package)?;
    let mut command = context.launcher.argv(&[program, "-dc"])?;
    command.stdin(file);
    let (expanded, into) = io::pipe().map_err(cannot)?;
    let thread = Thread::start(move || {
        formats::tar(
            &mut BufReader::with_capacity(BUFFER_BYTES, expanded),
            &mut visitor,
        )
        .map(|()| visitor)
    })?;
    let exit = match context.executor.run_into(command, Sink::Quiet, Some(into)) {
        Ok(exit) => exit,
        Err(stopped) => {
            thread.stop();
            return Err(stopped);
        }
    };
    let read = thread.finish(context.executor)?;
    // A reader that gives up closes the pipe, and has the cause.
    let was_cut_off =
        exit.signal == Some(Signal::SIGPIPE as i32) || exit.output.contains("Broken pipe");
    if exit.code != 0 && !(was_cut_off && read.is_err()) {
        return Err(cannot(io::Error::other(last_line(&exit.output))));
    }
    read.map_err(cannot)
}

/// Expands it on a thread of its own, while the visitor works.
fn read_gzip(source: BufReader<File>, visitor: &mut dyn Visitor) -> io::Result<()> {
    let (expanded, mut into) = io::pipe()?;
    let expand = move || {
        let mut source = BufReader::with_capacity(PIPE_BYTES, MultiGzDecoder::new(source));
        io::copy(&mut source, &mut into).map(drop)
    };
    let expander = std::thread::Builder::new().spawn(expand)?;
    let read = formats::tar(
        &mut BufReader::with_capacity(BUFFER_BYTES, expanded),
        visitor,
    );
    match expander.join() {
        Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(formats::plainly(error)),
        _ => read,
    }
}
