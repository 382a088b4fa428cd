//! JSON output that is safe to show on a terminal.

use dialhome_shared::text::is_hazard;
use serde::Serialize;

use crate::failure::{Failure, Result, WORK_FAILED};
use crate::output;

// The flag of every command that reads.
#[derive(clap::Args)]
pub struct Format {
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

pub fn print(value: &impl Serialize) -> Result {
    output::print(encode(value)? + "\n")
}

/// JSON itself escapes only C0 controls; terminals also act on DEL, C1 and bidi controls.
pub fn encode(value: &impl Serialize) -> Result<String> {
    let plain = serde_json::to_string_pretty(value)
        .map_err(|error| Failure::new(WORK_FAILED, format!("cannot write JSON: {error}")))?;
    let mut safe = String::with_capacity(plain.len());
    for character in plain.chars() {
        if character != '\n' && is_hazard(character) {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    Ok(safe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_read_back_unchanged() {
        let text = "a\x1b\x7f\u{9b}\u{202e}\né";
        let encoded = encode(&text).unwrap();
        assert_eq!(encoded, r#""a\u001b\u007f\u009b\u202e\né""#);
        assert_eq!(serde_json::from_str::<String>(&encoded).unwrap(), text);
    }
}
