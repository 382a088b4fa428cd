//! Turns a parser's complaint about a request into words about the field that the caller got wrong.

use std::fmt::Display;

use dialhome_shared::text;

/// What serde and the standard library say, and what that means.
const PLAIN: [(&str, &str); 5] = [
    ("invalid digit found in string", "it must be a whole number"),
    (
        "cannot parse integer from empty string",
        "it must be a whole number",
    ),
    (
        "number too large to fit in target type",
        "the number is too large",
    ),
    (
        "provided string was not `true` or `false`",
        "it must be `true` or `false`",
    ),
    (
        "data did not match any variant",
        "it has the wrong form; /v1/openapi.json describes it",
    ),
];

/// `field` is `.` for the request as a whole.
pub fn explain(field: &str, complaint: impl Display) -> String {
    let complaint = complaint.to_string();
    let complaint = match complaint.rsplit_once(" at line ") {
        Some((cause, place)) if place.contains(" column ") => cause,
        _ => &complaint,
    };
    let cause = plain(complaint);
    text::shorten(
        &match field == "." || cause.contains(&format!("`{field}`")) {
            true => cause,
            false => format!("`{field}`: {cause}"),
        },
        600,
    )
}

fn plain(complaint: &str) -> String {
    if let Some((_, words)) = PLAIN.iter().find(|(said, _)| complaint.starts_with(said)) {
        return (*words).to_owned();
    }
    if let Some(name) = complaint.strip_prefix("missing field ") {
        return format!("{name} is missing");
    }
    if let Some(name) = complaint.strip_prefix("duplicate field ") {
        return format!("{name} is given twice");
    }
    let Some((found, wanted)) = complaint.rsplit_once(", expected ") else {
        return complaint.to_owned();
    };
    if let Some(name) = found.strip_prefix("unknown field ") {
        format!("there is no field {name}; use {wanted}")
    } else if let Some(word) = found.strip_prefix("unknown variant ") {
        format!("it cannot be {word}; use {wanted}")
    } else if found.starts_with("invalid ") {
        format!("it must be {}", kind(wanted))
    } else {
        complaint.to_owned()
    }
}

fn kind(wanted: &str) -> String {
    match wanted {
        "u16" => format!("a whole number from 0 to {}", u16::MAX),
        "u32" => format!("a whole number from 0 to {}", u32::MAX),
        "u64" | "usize" => "a whole number, and not negative".to_owned(),
        "a sequence" => "a list".to_owned(),
        "a boolean" => "`true` or `false`".to_owned(),
        _ if wanted.starts_with("struct ") || wanted == "a map" => "an object".to_owned(),
        _ => wanted.to_owned(),
    }
}
