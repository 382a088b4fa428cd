//! Reads the TOML config files of all three programs, with the same errors.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned};

use crate::diagnostic::{self, Diagnostic};
use crate::text;

pub const MAX_BYTES: u64 = 1 << 20;

/// Parses a config whose type denies unknown fields.
pub fn parse<T: DeserializeOwned>(file: &str, bytes: &[u8]) -> Result<T, Diagnostic> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Diagnostic::at(
            file,
            "",
            0,
            "a config file may be at most 1 MiB; is this the right file?",
        ));
    }
    let parsed = diagnostic::decode(file, bytes).and_then(|source| {
        toml::from_str(&source).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            Diagnostic::at(
                file,
                &source,
                offset,
                explain(error.message(), &source, offset),
            )
        })
    });
    parsed.map_err(|found| Diagnostic {
        message: hide_secrets(&found.message),
        excerpt: without_secrets(&found.excerpt),
        ..found
    })
}

fn explain(message: &str, source: &str, offset: usize) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let line = source
        .get(offset..)
        .and_then(|rest| rest.lines().next())
        .unwrap_or_default();
    match quoted.split_first() {
        Some((key, known)) if message.starts_with("unknown field") => {
            format!("unknown key `{key}`; {}", text::suggest(key, known))
        }
        _ if source.trim_start().starts_with("```") => {
            "this is a Markdown fence, not part of the config; remove it".to_owned()
        }
        _ if line.contains(['“', '”', '‘', '’']) => {
            format!("{message}; replace the curly quotes with \"")
        }
        _ if line.contains('\u{A0}') => {
            format!("{message}; replace the no-break space with a plain one")
        }
        _ => message.to_owned(),
    }
}

/// `line` with stars for what may be a token, a key or a login.
pub fn without_secrets(line: &str) -> String {
    hide_secrets(&hide_login(line))
}

/// Errors reach logs, and the faulty line may hold a token or a key, whole or damaged.
fn hide_secrets(line: &str) -> String {
    line.split_inclusive(|character: char| !character.is_ascii_hexdigit())
        .map(
            |word| match word.bytes().filter(u8::is_ascii_hexdigit).count() {
                ..8 => word.to_owned(),
                _ => word.replace(|character: char| character.is_ascii_hexdigit(), "*"),
            },
        )
        .collect()
}

/// Hides the `USER:PASSWORD` of a proxy's or a database's URL.
fn hide_login(line: &str) -> String {
    let Some((before, after)) = line.rsplit_once('@') else {
        return line.to_owned();
    };
    let start = before
        .find("://")
        .map(|at| at + 3)
        .or(before.find('=').map(|at| at + 1))
        .unwrap_or(0);
    let (kept, login) = before.split_at(start);
    format!("{kept}{}@{after}", "*".repeat(login.chars().count()))
}

/// A list that may also be written as one text with commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr> FromStr for List<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.split(',')
            .map(|item| item.trim().parse())
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl<'de, T: FromStr<Err = String>> de::Deserialize<'de> for List<T> {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: FromStr<Err = String>> de::Visitor<'de> for Visitor<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<List<T>, A::Error> {
                let mut list = Vec::new();
                while let Some(item) = items.next_element::<String>()? {
                    list.push(item.trim().parse().map_err(de::Error::custom)?);
                }
                if list.is_empty() {
                    Err(de::Error::custom("the list is empty"))
                } else {
                    Ok(List(list))
                }
            }
        }

        deserializer.deserialize_any(Visitor(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        token: Option<String>,
    }

    #[test]
    fn an_unknown_key_is_placed_and_its_secret_is_hidden() {
        let error = parse::<Sample>(
            "a.toml",
            b"\xEF\xBB\xBF\r\ntokn = \"dh1-0123456789abcdef\"\r\n",
        )
        .unwrap_err();
        let shown = error.to_string();
        assert!(
            shown.starts_with("a.toml:2:1: unknown key `tokn`; did you mean `token`?"),
            "{shown}"
        );
        assert!(!shown.contains("0123456789"), "{shown}");
        let error = parse::<Sample>("a.toml", b"proxy = 'http://ann:hunter2@host'").unwrap_err();
        assert_eq!(error.excerpt, "proxy = 'http://***********@host'");
        assert_eq!(
            parse::<Sample>("a.toml", b"token = 'x'\r\n")
                .unwrap()
                .token
                .unwrap(),
            "x"
        );
    }
}
