//! The kinds of value that keys take. A kind that only one action needs is in that action's file.

use std::fmt::{Debug, Display};
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::definition::{Reader, Renderer, TextRule};
use super::keys::Shape;
use super::rules::{self, Rule};
use super::template::{Entries, Text, Words};
use crate::id::{Blob, Sha256};
use crate::step::Command;
use crate::text;
use crate::units::Size;

/// What a compiled pattern may take.
const MAX_PATTERN_BYTES: usize = 1 << 20;

pub trait Kind {
    /// As a checked plan stores it.
    type Template: Clone + Debug + Serialize + DeserializeOwned;
    /// As a node gets it.
    type Value;
    const SHAPE: Shape;
    const IS_REQUIRED: bool = true;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Self::Template>;
    fn render(
        template: &Self::Template,
        renderer: &mut dyn Renderer,
    ) -> Result<Self::Value, String>;
    fn texts(template: &Self::Template) -> Vec<&Text>;
    /// For a dry run.
    fn show(value: &Self::Value) -> Option<String>;

    fn blob(_: &Self::Value) -> Option<Blob> {
        None
    }
}

/// A kind that is written as one text.
pub trait TextKind {
    type Value: Display;
    const RULE: Rule;
    const MAY_HOLD_SECRET: bool = false;

    /// If the text may hold a secret, an error must not repeat it.
    fn parse(text: &str) -> Result<Self::Value, String>;

    fn show(value: &Self::Value) -> String {
        value.to_string()
    }

    fn rule() -> TextRule {
        TextRule {
            rule: Self::RULE,
            check: |text| Self::parse(text).map(drop),
            may_hold_secret: Self::MAY_HOLD_SECRET,
        }
    }
}

impl<K: TextKind> Kind for K {
    type Template = Text;
    type Value = K::Value;
    const SHAPE: Shape = Shape::Text(K::RULE);

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Text> {
        reader.text(key, K::rule())
    }

    fn render(text: &Text, renderer: &mut dyn Renderer) -> Result<K::Value, String> {
        K::parse(&renderer.text(text, K::rule())?)
    }

    fn texts(text: &Text) -> Vec<&Text> {
        vec![text]
    }

    fn show(value: &K::Value) -> Option<String> {
        Some(<K as TextKind>::show(value))
    }
}

/// Declares a [`TextKind`] whose value is its text: `NAME: RULE`, or `NAME: RULE, CHECK`.
macro_rules! text_kind {
    ($(#[$doc:meta])* $name:ident: $rule:ident $(, $check:expr)?) => {
        $(#[$doc])*
        pub struct $name;

        impl $crate::step::syntax::kinds::TextKind for $name {
            type Value = String;
            const RULE: $crate::step::syntax::Rule = $crate::step::syntax::Rule::$rule;

            fn parse(text: &str) -> Result<String, String> {
                $($check(text)?;)?
                Ok(text.to_owned())
            }
        }
    };
}
pub(crate) use text_kind;

text_kind!(Path: Path);
text_kind!(AbsolutePath: Path, absolute_path);
text_kind!(OneLine: Line);
text_kind!(
    /// Of a user or a group, or its number.
    Name: Name
);
text_kind!(Url: Http);
text_kind!(Pattern: Line, pattern);
text_kind!(
    /// `system`, PEM text, or the path of a PEM file on the node.
    Authorities: Argument, authorities
);

fn absolute_path(path: &str) -> Result<(), String> {
    if path.starts_with('/') && !path.split('/').any(|part| part == "..") {
        return Ok(());
    }
    Err(format!(
        "`{}` must be an absolute path with no `..`",
        text::shorten(path, 80)
    ))
}

fn authorities(setting: &str) -> Result<(), String> {
    if setting.trim().is_empty() {
        return Err("the value is empty".to_owned());
    }
    if setting.contains("-----") {
        crate::tls::certificates(setting).map_err(|cause| format!("the PEM text {cause}"))?;
    }
    Ok(())
}

/// The node matches with this too.
pub fn pattern(text: &str) -> Result<regex_lite::Regex, String> {
    regex_lite::RegexBuilder::new(text)
        .size_limit(MAX_PATTERN_BYTES)
        .build()
        .map_err(|cause| {
            format!(
                "`{}` is not a regular expression: {cause}; write `\\` before a special character to match it literally",
                text::shorten(text, 80)
            )
        })
}

pub struct Mode;

impl TextKind for Mode {
    type Value = u32;
    const RULE: Rule = Rule::Mode;

    fn parse(text: &str) -> Result<u32, String> {
        rules::mode(text)
    }

    fn show(mode: &u32) -> String {
        format!("{mode:04o}")
    }
}

/// The number of a user or a group.
pub struct Id;

impl TextKind for Id {
    type Value = u32;
    const RULE: Rule = Rule::Line;

    fn parse(text: &str) -> Result<u32, String> {
        let id = text.parse().ok().filter(|id| *id < u32::MAX);
        id.ok_or_else(|| {
            format!(
                "`{}` is not the number of a user or a group",
                text::shorten(text, 80)
            )
        })
    }
}

pub struct Bytes;

impl TextKind for Bytes {
    type Value = Size;
    const RULE: Rule = Rule::Line;

    fn parse(text: &str) -> Result<Size, String> {
        match text.parse::<f64>() {
            Ok(_) => Err(format!("a size needs a unit, as in {text}MiB or {text}GiB")),
            Err(_) => text.parse(),
        }
    }
}

pub struct Hash;

impl TextKind for Hash {
    type Value = Sha256;
    const RULE: Rule = Rule::Line;

    fn parse(text: &str) -> Result<Sha256, String> {
        text.strip_prefix("sha256:").unwrap_or(text).parse()
    }
}

/// Any text, secrets too.
pub struct Body;

impl TextKind for Body {
    type Value = String;
    const RULE: Rule = Rule::Any;
    const MAY_HOLD_SECRET: bool = true;

    fn parse(text: &str) -> Result<String, String> {
        Ok(text.to_owned())
    }

    fn show(text: &String) -> String {
        format!("{:?}", text::shorten(text, 200))
    }
}

pub struct Flag;

impl Kind for Flag {
    type Template = bool;
    type Value = bool;
    const SHAPE: Shape = Shape::Flag;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<bool> {
        reader.flag(key)
    }

    fn render(flag: &bool, _: &mut dyn Renderer) -> Result<bool, String> {
        Ok(*flag)
    }

    fn texts(_: &bool) -> Vec<&Text> {
        Vec::new()
    }

    fn show(flag: &bool) -> Option<String> {
        Some(flag.to_string())
    }
}

/// A command that judges a file's new content.
pub struct Validator;

impl Kind for Validator {
    type Template = Words;
    type Value = Command;
    const SHAPE: Shape = Shape::Command;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Words> {
        reader.validator(key)
    }

    fn render(words: &Words, renderer: &mut dyn Renderer) -> Result<Command, String> {
        renderer.command(words)
    }

    fn texts(words: &Words) -> Vec<&Text> {
        words.texts()
    }

    fn show(command: &Command) -> Option<String> {
        Some(command.describe())
    }
}

/// A file beside the plan.
pub struct Source;

impl Kind for Source {
    type Template = Blob;
    type Value = Blob;
    const SHAPE: Shape = Shape::Text(Rule::Path);

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Blob> {
        reader.blob(key)
    }

    fn render(blob: &Blob, _: &mut dyn Renderer) -> Result<Blob, String> {
        Ok(*blob)
    }

    fn texts(_: &Blob) -> Vec<&Text> {
        Vec::new()
    }

    fn show(blob: &Blob) -> Option<String> {
        Some(format!("of {}", Size(blob.size)))
    }

    fn blob(blob: &Blob) -> Option<Blob> {
        Some(*blob)
    }
}

pub struct Optional<K>(PhantomData<K>);

impl<K: Kind> Kind for Optional<K> {
    type Template = Option<K::Template>;
    type Value = Option<K::Value>;
    const SHAPE: Shape = K::SHAPE;
    const IS_REQUIRED: bool = false;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Self::Template> {
        Some(K::read(reader, key))
    }

    fn render(given: &Self::Template, renderer: &mut dyn Renderer) -> Result<Self::Value, String> {
        given
            .as_ref()
            .map(|template| K::render(template, renderer))
            .transpose()
    }

    fn texts(given: &Self::Template) -> Vec<&Text> {
        given.iter().flat_map(K::texts).collect()
    }

    fn show(given: &Self::Value) -> Option<String> {
        given.as_ref().and_then(K::show)
    }

    fn blob(given: &Self::Value) -> Option<Blob> {
        given.as_ref().and_then(K::blob)
    }
}

pub struct OrDefault<K>(PhantomData<K>);

impl<K: Kind<Value: Default + PartialEq>> Kind for OrDefault<K> {
    type Template = Option<K::Template>;
    type Value = K::Value;
    const SHAPE: Shape = K::SHAPE;
    const IS_REQUIRED: bool = false;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Self::Template> {
        Optional::<K>::read(reader, key)
    }

    fn render(given: &Self::Template, renderer: &mut dyn Renderer) -> Result<K::Value, String> {
        Optional::<K>::render(given, renderer).map(Option::unwrap_or_default)
    }

    fn texts(given: &Self::Template) -> Vec<&Text> {
        Optional::<K>::texts(given)
    }

    fn show(value: &K::Value) -> Option<String> {
        K::show(value).filter(|_| *value != K::Value::default())
    }
}

/// One, or a list.
pub struct List<K>(PhantomData<K>);

impl<K: TextKind> Kind for List<K> {
    type Template = Vec<Text>;
    type Value = Vec<K::Value>;
    const SHAPE: Shape = Shape::Names;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Vec<Text>> {
        reader.list(key, K::rule())
    }

    fn render(items: &Vec<Text>, renderer: &mut dyn Renderer) -> Result<Self::Value, String> {
        let items = renderer.list(items, K::rule())?;
        items.iter().map(|item| K::parse(item)).collect()
    }

    fn texts(items: &Vec<Text>) -> Vec<&Text> {
        items.iter().collect()
    }

    fn show(items: &Self::Value) -> Option<String> {
        let items: Vec<String> = items.iter().map(<K as TextKind>::show).collect();
        Some(items.join(" "))
    }
}

pub struct Map<K, V>(PhantomData<(K, V)>);

impl<K: TextKind<Value = String>, V: TextKind<Value = String>> Kind for Map<K, V> {
    type Template = Entries;
    type Value = Vec<(String, String)>;
    const SHAPE: Shape = Shape::Entries;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Entries> {
        reader.entries(key, K::rule(), V::rule())
    }

    fn render(entries: &Entries, renderer: &mut dyn Renderer) -> Result<Self::Value, String> {
        let entries = renderer.entries(entries, K::rule(), V::rule())?;
        entries
            .iter()
            .map(|(key, value)| Ok((K::parse(key)?, V::parse(value)?)))
            .collect()
    }

    fn texts(entries: &Entries) -> Vec<&Text> {
        entries.texts()
    }

    fn show(entries: &Self::Value) -> Option<String> {
        let entries: Vec<String> = entries
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        Some(entries.join(" "))
    }
}
