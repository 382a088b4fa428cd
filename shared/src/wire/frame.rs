//! Binary frames: a kind byte, a fixed big-endian header, then data.

use crate::id::{JobId, Sha256};
use crate::step::Stream;

const OUTPUT: u8 = 1;
const FILE: u8 = 2;
const STREAM: u8 = 3;
/// Offsets must fit a signed database column, with room to add to them.
const MAX_OFFSET: u64 = 1 << 62;

/// Some of a step's output. One offset counts both streams, which keeps their order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub job: JobId,
    pub step: u32,
    pub stream: Stream,
    /// Where the chunk before this one ended. Less than `offset` when the node had to cut.
    pub follows: u64,
    pub offset: u64,
    pub data: Vec<u8>,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.offset + self.data.len() as u64
    }
}

/// Some of a file on its way to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub sha256: Sha256,
    pub offset: u64,
    pub data: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Output(Chunk),
    File(Piece),
    /// A stream's number on this connection, and one of its packets.
    Stream(u32, Vec<u8>),
    /// A kind from a newer peer.
    Unknown,
}

impl Frame {
    pub fn stream(id: u32, packet: &[u8]) -> Vec<u8> {
        [&[STREAM][..], &id.to_be_bytes(), packet].concat()
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Output(chunk) => [
                &[OUTPUT, chunk.stream as u8][..],
                &chunk.job.0.to_be_bytes(),
                &chunk.step.to_be_bytes(),
                &chunk.follows.to_be_bytes(),
                &chunk.offset.to_be_bytes(),
                &chunk.data,
            ]
            .concat(),
            Self::File(piece) => [
                &[FILE][..],
                &piece.sha256.0,
                &piece.offset.to_be_bytes(),
                &piece.data,
            ]
            .concat(),
            Self::Stream(id, packet) => Self::stream(*id, packet),
            Self::Unknown => vec![0],
        }
    }

    /// `None` for a frame that is malformed.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes;
        Some(match take(rest)? {
            [OUTPUT] => Self::Output(Chunk {
                stream: Stream::from_number(u8::from_be_bytes(take(rest)?))?,
                job: JobId(u64::from_be_bytes(take(rest)?)),
                step: u32::from_be_bytes(take(rest)?),
                follows: take_offset(rest)?,
                offset: take_offset(rest)?,
                data: rest.to_vec(),
            }),
            [FILE] => Self::File(Piece {
                sha256: Sha256(take(rest)?),
                offset: take_offset(rest)?,
                data: rest.to_vec(),
            }),
            [STREAM] => Self::Stream(u32::from_be_bytes(take(rest)?), rest.to_vec()),
            _ => Self::Unknown,
        })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

fn take_offset(bytes: &mut &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(take(bytes)?)).filter(|offset| *offset < MAX_OFFSET)
}
