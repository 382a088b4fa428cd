//! Flags of the form `KEY=VALUE`.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::failure::{Failure, Result};

#[derive(Clone)]
pub struct Pair(pub String, pub String);

impl FromStr for Pair {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((key, value)) if !key.is_empty() => Ok(Self(key.to_owned(), value.to_owned())),
            _ => Err("write KEY=VALUE"),
        }
    }
}

/// Refuses a key that is given twice, where a map would silently keep the last.
pub fn collect(flag: &str, pairs: Vec<Pair>) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for Pair(key, value) in pairs {
        if map.insert(key.clone(), value).is_some() {
            return Err(Failure::usage(format!(
                "{flag} {key} is given twice; a key has one value"
            )));
        }
    }
    Ok(map)
}

/// A label's value may hold spaces, so `role=web zone=a` in quotes is one label, which is seldom what was meant.
pub fn warn_of_several(key: &str, value: &str) {
    if value
        .split_whitespace()
        .skip(1)
        .any(|word| word.contains('='))
    {
        crate::output::warn(&format!(
            "this is one label, `{key}`, with the value `{value}`; for several labels, give each as a separate argument"
        ));
    }
}
