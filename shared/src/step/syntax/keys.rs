//! How keys are described. The checker and the JSON Schema both read these descriptions.

use super::rules::Rule;

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Text(Rule),
    Flag,
    Count,
    Duration,
    Choice(&'static [&'static str]),
    /// Shell text, or a list of arguments.
    Command,
    /// One text or a list of them.
    Names,
    /// A map of texts, or a template that gives one.
    Entries,
    Env,
    Vars,
    Steps,
    Stages,
    /// A number or a percentage.
    Share,
    /// A list, or a template that gives one.
    List,
    /// A map of these, by name.
    Named(&'static Table),
    /// `true`, or nothing.
    Bare,
    False,
    Map(&'static Table),
    Either(&'static [Shape]),
}

impl Shape {
    pub fn has_key(&self, name: &str) -> bool {
        match self {
            Self::Map(table) => table.keys.iter().any(|key| key.name == name),
            Self::Either(shapes) => shapes.iter().any(|shape| shape.has_key(name)),
            _ => false,
        }
    }
}

pub struct Table {
    /// How errors speak of the map.
    pub what: &'static str,
    pub keys: &'static [Key],
    /// Exactly one of these must be given.
    pub one_of: &'static [&'static str],
}

pub const fn optional(name: &'static str, shape: Shape, help: &'static str) -> Key {
    Key {
        name,
        shape,
        required: false,
        help,
    }
}

pub const fn required(name: &'static str, shape: Shape, help: &'static str) -> Key {
    Key {
        name,
        shape,
        required: true,
        help,
    }
}

pub const LINE: Shape = Shape::Text(Rule::Line);
pub const NAME: Shape = Shape::Text(Rule::Name);
pub const PATH: Shape = Shape::Text(Rule::Path);

impl Shape {
    /// The keys of its form as a map.
    pub fn table(&self) -> Option<&'static Table> {
        match self {
            Self::Map(table) => Some(table),
            Self::Either(shapes) => shapes.iter().find_map(Self::table),
            _ => None,
        }
    }
}

impl Table {
    /// `ACTION: FIRST, KEY VALUE, …`, from what each key shows.
    pub fn describe(&self, action: &str, shown: &[Option<String>]) -> String {
        let part = |(index, (key, shown)): (usize, (&Key, &Option<String>))| match index {
            0 => shown.clone(),
            _ => Some(format!("{} {}", key.name, shown.as_ref()?)),
        };
        let parts = self.keys.iter().zip(shown).enumerate().filter_map(part);
        format!("{action}: {}", parts.collect::<Vec<_>>().join(", "))
    }
}

/// Some keys are words of Rust, such as `r#match`.
pub const fn without_raw_prefix(field: &'static str) -> &'static str {
    match field.as_bytes() {
        [b'r', b'#', ..] => field.split_at(2).1,
        _ => field,
    }
}
