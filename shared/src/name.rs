//! Node names and labels.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::text;

pub type Labels = BTreeMap<String, String>;

pub const MAX_NAME: usize = 63;
pub const MAX_LABELS: usize = 64;
const MAX_LABEL_VALUE: usize = 255;
/// The prefix of labels that a node claims for itself.
pub const SELF_PREFIX: &str = "self.";
pub const NODE_ID_PREFIX: &str = "node_";

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | '.')
}

pub fn is_node_id(text: &str) -> bool {
    text.strip_prefix(NODE_ID_PREFIX)
        .is_some_and(|rest| rest.len() == 12 && hex::decode(rest).is_ok())
}

pub fn check_name(name: &str) -> Result<(), String> {
    let well_formed = name.len() <= MAX_NAME
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(is_name_character);
    if !well_formed {
        return Err(format!(
            "`{}` is not a node name: use up to {MAX_NAME} letters, digits, `-`, `_` and `.`, \
             starting with a letter or digit",
            text::shorten(name, 80)
        ));
    }
    if name == "all" || is_node_id(name) {
        return Err(format!(
            "`{name}` cannot be a node name, as it has another meaning in a selector"
        ));
    }
    Ok(())
}

/// The nearest valid name to whatever a machine calls itself, with room for a suffix.
pub fn name_from_hostname(hostname: &str) -> String {
    let name: String = hostname
        .trim_start_matches(|first: char| !first.is_ascii_alphanumeric())
        .chars()
        .map(|character| {
            if is_name_character(character) {
                character
            } else {
                '-'
            }
        })
        .take(MAX_NAME)
        .collect();
    if check_name(&name).is_ok() {
        name
    } else {
        "node".to_owned()
    }
}

/// A slash is kept for the secrets that a plan generates, which are named `PLAN/NAME`.
pub fn check_secret_name(name: &str) -> Result<(), String> {
    let own = name.rsplit('/').next().unwrap_or_default();
    if own.is_empty()
        || own.starts_with('.')
        || name.len() > 1024
        || !own.chars().all(is_name_character)
        || name.contains(text::is_hazard)
    {
        return Err(format!(
            "`{}` is not a name for a secret: use letters, digits, `_`, `-` and `.`",
            text::shorten(name, 80)
        ));
    }
    Ok(())
}

pub const RUN_ID_PREFIX: &str = "run_";
const RUN_ID_DIGITS: usize = 12;

pub fn is_run_id(word: &str) -> bool {
    let digits = word.strip_prefix(RUN_ID_PREFIX);
    digits.is_some_and(|digits| digits.len() == RUN_ID_DIGITS && hex::decode(digits).is_ok())
}

/// The digits of a word that may be short for a run's ID.
pub fn start_of_run_id(word: &str) -> Option<&str> {
    let digits = word.strip_prefix(RUN_ID_PREFIX).unwrap_or(word);
    let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_hex && (1..=RUN_ID_DIGITS).contains(&digits.len()) && !is_run_id(word)).then_some(digits)
}

pub fn check_label_key(key: &str) -> Result<(), String> {
    if key.is_empty() || key.len() > 128 || !key.chars().all(|c| is_name_character(c) || c == '/') {
        let key = text::shorten(key, 80);
        return Err(format!(
            "`{key}` is not a label key: use up to 128 letters, digits, `-`, `_`, `.` and `/`"
        ));
    }
    Ok(())
}

/// Checks labels that are to be stored under the keys given.
pub fn check_labels(labels: &Labels) -> Result<(), String> {
    if labels.len() > MAX_LABELS {
        return Err(format!("a node may have at most {MAX_LABELS} labels"));
    }
    for (key, value) in labels {
        check_label_key(key)?;
        if key.starts_with(SELF_PREFIX) {
            return Err(format!(
                "`{key}`: the prefix `{SELF_PREFIX}` is added to labels that a node claims; drop it"
            ));
        }
        let printable =
            !value.contains(',') && !value.chars().any(text::is_hazard) && value.trim() == value;
        if value.len() > MAX_LABEL_VALUE || !printable {
            return Err(format!(
                "the value of label `{key}` must be printable text of at most {MAX_LABEL_VALUE} bytes, \
                 with no comma and no space at either end"
            ));
        }
    }
    Ok(())
}

/// One `KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label(pub String, pub String);

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text
            .split_once('=')
            .ok_or_else(|| format!("`{text}` is not a label; write KEY=VALUE"))?;
        let key = key.trim().to_owned();
        let value = value.trim().to_owned();
        check_labels(&Labels::from([(key.clone(), value.clone())]))?;
        Ok(Self(key, value))
    }
}

/// Refuses a key that is given twice, where a map would silently keep the last.
pub fn collect_labels(list: impl IntoIterator<Item = Label>) -> Result<Labels, String> {
    let mut labels = Labels::new();
    for Label(key, value) in list {
        if labels.insert(key.clone(), value).is_some() {
            return Err(format!(
                "the label `{key}` is given twice; a key has one value"
            ));
        }
    }
    check_labels(&labels).map(|()| labels)
}
