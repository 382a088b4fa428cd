//! Seeded properties of the small parsers: nothing panics them, and what they accept round-trips.

#![cfg(test)]

use dialhome_shared::config;
use dialhome_shared::id::{JobId, Sha256};
use dialhome_shared::selector::Selector;
use dialhome_shared::step::Stream;
use dialhome_shared::token::Token;
use dialhome_shared::units::{MAX_MS, Span};
use dialhome_shared::wire::{Chunk, Frame, Piece};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    name: String,
    heartbeat: Span,
}

fn token() -> impl Strategy<Value = Token> {
    any::<([u8; 6], [u8; 16], [u8; 32])>().prop_map(|(id, secret, pin)| Token {
        behind_proxy: id[0] % 2 == 0,
        id,
        secret,
        pin: Sha256(pin),
    })
}

fn frame() -> impl Strategy<Value = Frame> {
    let header = any::<(u64, u32, [u8; 32], u8)>();
    (
        header,
        0..1_u64 << 62,
        0..1_u64 << 62,
        vec(any::<u8>(), 0..50),
    )
        .prop_map(
            |((job, step, hash, kind), follows, offset, data)| match Stream::from_number(kind % 3) {
                Some(stream) => Frame::Output(Chunk {
                    job: JobId(job),
                    step,
                    stream,
                    follows,
                    offset,
                    data,
                }),
                None => Frame::File(Piece {
                    sha256: Sha256(hash),
                    offset,
                    data,
                }),
            },
        )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_token_round_trips(token in token()) {
        prop_assert_eq!(token.to_string().parse(), Ok(token));
    }

    #[test]
    fn a_damaged_token_is_refused_and_not_repeated(token in token(), at in 0..114_usize, junk in "[g-zé😀]{1,3}") {
        let mut text = token.to_string();
        text.insert_str(at, &junk);
        prop_assert!(!text.parse::<Token>().unwrap_err().contains(&hex::encode(token.secret)));
    }

    #[test]
    fn a_selector_that_parses_round_trips(text in "(all|[ab*?=!, é./-]){0,8}") {
        if let Ok(selector) = text.parse::<Selector>() {
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn a_config_round_trips(name in "\\PC{0,12}", ms in 0..MAX_MS) {
        let settings = Settings { name, heartbeat: Span(ms) };
        let text = toml::to_string(&settings).unwrap();
        prop_assert_eq!(config::parse("a.toml", text.as_bytes()), Ok(settings));
    }

    #[test]
    fn a_bad_config_gets_an_error_inside_it(text in "(name|[=\"'\\[\\]{}.é“\n 1])*", tail in vec(any::<u8>(), 0..3)) {
        let bytes = [text.as_bytes(), &tail].concat();
        let error = config::parse::<Settings>("a.toml", &bytes).unwrap_err();
        prop_assert!(error.line <= 1 + bytes.iter().filter(|byte| b"\r\n".contains(byte)).count());
    }

    #[test]
    fn a_frame_round_trips(frame in frame()) {
        prop_assert_eq!(Frame::decode(&frame.encode()), Some(frame));
    }

    #[test]
    fn a_damaged_frame_that_decodes_loses_nothing(frame in frame(), at in 0..30_usize, byte: u8, keep in 0..90_usize) {
        let mut bytes = frame.encode();
        bytes[at] = byte;
        bytes.truncate(keep);
        if let Some(frame) = Frame::decode(&bytes).filter(|frame| *frame != Frame::Unknown) {
            prop_assert_eq!(frame.encode(), bytes);
        }
    }
}
