//! Finds the faults for which cloud-init drops a cloud-config, or some of it.

use std::collections::BTreeSet;

use granit_parser::{Event, Parser};

/// Quotes no value, as user-data holds passwords.
pub fn check_cloud_config(text: &str) -> Result<(), String> {
    let mut depth = 0_usize;
    let mut documents = 0;
    let mut at_key = true;
    let mut keys = BTreeSet::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| format!("it is not valid YAML: {error}"))?;
        let line = span.start.line();
        match &event {
            Event::DocumentStart { .. } if documents > 0 => {
                return Err(format!(
                    "line {line} starts a second YAML document; a cloud-config is one"
                ));
            }
            Event::DocumentStart { .. } => documents += 1,
            Event::MappingStart { .. } if depth == 0 => {}
            _ if depth == 0 && event.is_node() => {
                return Err(format!(
                    "a cloud-config holds keys such as `runcmd:`, but line {line} is not a key"
                ));
            }
            Event::Scalar { value: key, .. }
                if depth == 1 && at_key && key != "<<" && !keys.insert(key.to_string()) =>
            {
                return Err(format!(
                    "line {line} has `{key}` again, and cloud-init drops the first; merge them"
                ));
            }
            _ => {}
        }
        at_key ^= depth == 1 && event.is_node();
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => depth += 1,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
