//! A value as length, CRC-32 and JSON, so that a torn write is known for what it is.

use dialhome_shared::wire;
use serde::Serialize;

pub fn frame(value: &impl Serialize) -> Vec<u8> {
    let json = wire::to_json(value).into_bytes();
    [
        &(json.len() as u32).to_be_bytes()[..],
        &crc32fast::hash(&json).to_be_bytes(),
        &json,
    ]
    .concat()
}

/// The JSON of the first frame, and the bytes after it; `None` if the frame is torn.
pub fn unframe(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (json, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    // Zeros, which a power cut can leave, would pass as an empty frame.
    (!json.is_empty() && crc32fast::hash(json) == u32::from_be_bytes(*checksum))
        .then_some((json, rest))
}
