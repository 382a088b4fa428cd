//! Seeded properties: no plan panics the checker, and text survives it.

use dialhome_shared::step::actions::file::File;
use dialhome_shared::step::{Action, Content};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::fixture::{Setup, render, with_steps};

const PLAN: &str = include_str!("../../../examples/web.yaml");
const YAML: &[&str] = &[
    "\n", "  ", "\t", "- ", ": ", "{", "}", "[", "]", ",", "\"", "'", "&a ", "*a", "<<: ", "|",
    ">", "!", "#", "? ", "---\n", "${{", "}}", "${%", "é", "\u{A0}", "\\", "\r", "if: ", "name: ",
];
const EXPRESSION: &[&str] = &[
    "vars",
    "node",
    "steps",
    ".list",
    ".port",
    ".labels",
    "[0]",
    "['é']",
    "(",
    ")",
    "|",
    "join",
    " is ",
    "not ",
    "defined",
    "==",
    "'true'",
    "~",
    "*",
    "-",
    "/",
    "0",
    "9223372036854775807",
    " if ",
    " else ",
    "}}",
    "${{",
    "é",
];

fn pieces(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..6).prop_map(|pieces| pieces.concat())
}

fn assert_renders_or_explains(text: &[u8]) {
    match Setup::default().check(text) {
        Ok(plan) => assert!(!render(&plan).is_empty()),
        Err(errors) => {
            assert!((1..=20).contains(&errors.len()));
            assert!(
                errors
                    .iter()
                    .all(|error| error.to_string().lines().count() == 3),
                "{errors:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes(bytes in prop::collection::vec(any::<u8>(), 0..40)) {
        assert_renders_or_explains(&bytes);
    }

    #[test]
    fn a_damaged_plan(start in 0..PLAN.len(), cut in 0..12_usize, insert in pieces(YAML)) {
        let end = PLAN.len().min(start + cut);
        assert_renders_or_explains([&PLAN[..start], &insert, &PLAN[end..]].concat().as_bytes());
    }

    #[test]
    fn any_expression(expression in pieces(EXPRESSION)) {
        let template = format!("${{{{ {expression} }}}}");
        for step in [json!({ "run": "a", "if": expression }), json!({ "package": template })] {
            assert_renders_or_explains(with_steps(&format!("- {step}")).as_bytes());
        }
    }

    #[test]
    fn any_text_passes_through_a_var_unchanged(text in prop::collection::vec(any::<char>(), 0..20)) {
        let text: String = text.into_iter().collect();
        let step = json!({ "file": { "path": "a", "content": "${{ vars.text }}" } });
        let plan = json!({ "target": "all", "vars": { "text": text }, "steps": [step] });
        // YAML takes these only as escapes.
        let escape = |c: char| match c {
            '\u{7F}'..='\u{9F}' | '\u{FFFE}' | '\u{FFFF}' => format!("\\u{:04x}", c as u32),
            _ => c.to_string(),
        };
        let plan: String = plan.to_string().chars().map(escape).collect();
        let Action::File(File { content, .. }) = Setup::default().render(plan).remove(0).action else {
            panic!("not a file");
        };
        prop_assert_eq!(content, Content::Text(text));
    }
}
