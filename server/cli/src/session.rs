//! Joins this process's standard streams to a stream.

use std::io::{self, Read};

use dialhome_shared::step::Stream;
use dialhome_shared::stream::{Control, Packet, Receiver, Sender};

use crate::client::stream;
use crate::failure::{Failure, OWN_FAILURE, Result, WORK_FAILED};
use crate::output;

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result {
    let started = std::thread::Builder::new().spawn(work);
    started
        .map(drop)
        .map_err(|error| Failure::new(WORK_FAILED, format!("cannot start a thread: {error}")))
}

/// Gives the exit code. `ends_with_output` is for a connection, whose other end may never hang up by itself.
pub fn attach(
    input: impl Read + Send + 'static,
    (sender, receiver): (Sender, Receiver),
    ends_with_output: bool,
) -> Result<u8> {
    spawn(move || {
        // The other end must not take a broken input for a whole one.
        if let Err(error) = sender.send_all(input)
            && !sender.is_closed()
        {
            sender.end(Err(format!("cannot read stdin: {error}")));
        }
    })?;
    for packet in receiver {
        let written = match packet {
            Packet::Data(data) => output::write(Stream::Stdout, &data),
            Packet::Stderr(data) => output::write(Stream::Stderr, &data),
            Packet::Control(Control::Eof) if ends_with_output => return Ok(0),
            Packet::Control(Control::End { .. }) => return stream::ending(Some(packet)),
            Packet::Control(_) => Ok(()),
        };
        match written {
            // As if by SIGPIPE.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(141),
            Err(error) => {
                return Err(Failure::new(
                    WORK_FAILED,
                    format!("cannot write the output: {error}"),
                ));
            }
            Ok(()) => {}
        }
    }
    stream::ending(None)
}

/// Exits as the remote process did, and with 255 for dialhome's own failures.
pub fn pass_on(ended: Result<u8>) -> Result {
    match ended {
        Ok(0) => Ok(()),
        Ok(code) => Err(Failure::silent(code)),
        Err(failure) => Err(Failure {
            code: OWN_FAILURE,
            ..failure
        }),
    }
}
