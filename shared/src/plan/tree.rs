//! Reads YAML or JSON into a tree that remembers where each value was typed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle, Span, StrInput};

use super::problem::Problem;
use super::{MAX_ERRORS, hints};
use crate::limits::Limits;
use crate::units::Size;

/// What a value costs against the alias budget, beside its text.
const NODE_BYTES: u64 = 16;
/// Aliases may expand to this many times the limit on a plan's text.
const ALIAS_FACTOR: u64 = 4;

#[derive(Clone, Debug)]
pub struct Node {
    pub offset: usize,
    pub end: usize,
    pub data: Data,
    /// Bytes, with every alias expanded.
    weight: u64,
    /// Levels of lists and maps, counting this one.
    height: usize,
}

#[derive(Clone, Debug)]
pub enum Data {
    /// Nothing was typed.
    Empty,
    /// The text typed; what it means is up to the key.
    Scalar(Rc<str>, ScalarStyle),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Rc<str>,
    pub offset: usize,
    pub value: Node,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.data {
            Data::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    /// The text, if it was typed without quotes.
    pub fn plain(&self) -> Option<&str> {
        self.text()
            .filter(|_| matches!(&self.data, Data::Scalar(_, style) if style.is_plain()))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.data, Data::Empty)
            || matches!(self.plain(), Some("~" | "null" | "Null" | "NULL"))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Data::Map(entries) = &self.data else {
            return None;
        };
        entries
            .iter()
            .find(|entry| &*entry.key == key)
            .map(|entry| &entry.value)
    }

    pub fn one_or_many(&self) -> &[Node] {
        match &self.data {
            Data::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self.data {
            Data::Empty => "nothing",
            Data::Scalar(..) => "text",
            Data::List(_) => "a list",
            Data::Map(_) => "a map",
        }
    }
}

/// Gives the tree and its duplicate keys, or the error that ended the reading.
pub fn parse(source: &str, limits: &Limits) -> Result<(Node, Vec<Problem>), Problem> {
    let mut reader = Reader {
        source,
        limits,
        parser: Parser::new_from_str(source),
        anchors: BTreeMap::new(),
        expanded: 0,
        duplicates: Vec::new(),
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => break,
            (Event::DocumentStart { .. }, span) if root.is_some() => {
                let message =
                    "a plan is one YAML document; remove this second one, or give it its own file";
                return Err(Problem::new(start(&span), message));
            }
            (event, span) if event.is_node() => root = Some(reader.node(event, &span, 0)?),
            _ => {}
        }
    }
    let root = root
        .ok_or_else(|| Problem::new(0, "the file is empty; a plan needs `target` and `steps`"))?;
    Ok((root, reader.duplicates))
}

fn start(span: &Span) -> usize {
    span.start.byte_offset().unwrap_or(0)
}

struct Reader<'a> {
    source: &'a str,
    limits: &'a Limits,
    parser: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Node>,
    /// Bytes that aliases have stood for so far.
    expanded: u64,
    duplicates: Vec<Problem>,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        match self.parser.next() {
            Some(Ok(event)) => Ok(event),
            Some(Err(error)) => {
                let offset = error.marker().byte_offset().unwrap_or(0);
                // The parser looks ahead, so it can meet its own limit before we meet ours.
                if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
                    self.allow_depth(offset, Options::default().flow_nesting_limit)?;
                }
                Err(hints::syntax_error(self.source, offset, &error.info()))
            }
            None => Err(Problem::new(self.source.len(), "the plan ends too early")),
        }
    }

    fn node(&mut self, event: Event<'a>, span: &Span, depth: usize) -> Result<Node, Problem> {
        let offset = start(span);
        if event.tag().is_some() {
            return Err(Problem::new(
                span.tag_start()
                    .and_then(|mark| mark.byte_offset())
                    .unwrap_or(offset),
                "YAML tags are not supported; if the `!` is part of the value, put the value in quotes",
            ));
        }
        let anchor = event.anchor_id();
        let data = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, offset, depth),
            Event::Scalar { style, .. } if style.is_omitted() => Data::Empty,
            Event::Scalar { value, style, .. } => Data::Scalar(value.into(), style),
            Event::SequenceStart { .. } => Data::List(self.children(offset, depth)?.into()),
            Event::MappingStart { .. } => {
                let children = self.children(offset, depth)?;
                Data::Map(self.entries(&children)?.into())
            }
            _ => return Err(Problem::new(offset, "expected a value here")),
        };
        let (weight, height) = measure(&data);
        let node = Node {
            offset,
            end: span.end.byte_offset().unwrap_or(offset),
            data,
            weight,
            height,
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn children(&mut self, offset: usize, depth: usize) -> Result<Vec<Node>, Problem> {
        self.allow_depth(offset, depth + 1)?;
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => return Ok(children),
                (event, span) => children.push(self.node(event, &span, depth + 1)?),
            }
        }
    }

    fn allow_depth(&self, offset: usize, depth: usize) -> Result<(), Problem> {
        let most = self.limits.plan_nesting;
        if depth > most {
            let message =
                format!("lists and maps may nest at most {most} deep (limits.plan_nesting)");
            return Err(Problem::new(offset, message));
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, offset: usize, depth: usize) -> Result<Node, Problem> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(Problem::new(
                offset,
                "this alias is inside the value that it refers to",
            ));
        };
        self.allow_depth(offset, depth + node.height)?;
        self.expanded = self.expanded.saturating_add(node.weight);
        let budget = Size(self.limits.plan_text.0.saturating_mul(ALIAS_FACTOR));
        if self.expanded > budget.0 {
            let message =
                format!("aliases expand to more than {budget}; use fewer or smaller ones");
            return Err(Problem::new(offset, message));
        }
        Ok(node)
    }

    /// Pairs keys with values. A map's own keys win over those that `<<` merges in.
    fn entries(&mut self, children: &[Node]) -> Result<Vec<Entry>, Problem> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = BTreeSet::new();
        for [key, value] in children.as_chunks::<2>().0 {
            let Data::Scalar(name, _) = &key.data else {
                return Err(hints::syntax_error(
                    self.source,
                    key.offset,
                    "a key must be text",
                ));
            };
            if !seen.insert(name.clone()) {
                if self.duplicates.len() < MAX_ERRORS {
                    let message = format!(
                        "duplicate key `{name}`; remove one, or start a new item with `- `"
                    );
                    self.duplicates.push(Problem::new(key.offset, message));
                }
            } else if key.plain() == Some("<<") {
                merged = merge_sources(value)?;
            } else {
                let mut value = value.clone();
                if matches!(value.data, Data::Empty) {
                    value.offset = key.offset;
                }
                entries.push(Entry {
                    key: name.clone(),
                    offset: key.offset,
                    value,
                });
            }
        }
        entries.extend(
            merged
                .into_iter()
                .filter(|entry| seen.insert(entry.key.clone())),
        );
        Ok(entries)
    }
}

fn merge_sources(value: &Node) -> Result<Vec<Entry>, Problem> {
    let sources = match &value.data {
        Data::List(items) => items,
        _ => std::slice::from_ref(value),
    };
    let mut merged = Vec::new();
    for source in sources {
        let Data::Map(entries) = &source.data else {
            return Err(Problem::new(
                source.offset,
                "`<<` merges a map or a list of maps",
            ));
        };
        merged.extend(entries.iter().cloned());
    }
    Ok(merged)
}

/// The weight and height of a node.
fn measure(data: &Data) -> (u64, usize) {
    let add = |(weight, height): (u64, usize), child: &Node, key: &str| {
        (
            weight.saturating_add(child.weight + key.len() as u64),
            height.max(child.height + 1),
        )
    };
    match data {
        Data::Empty => (NODE_BYTES, 0),
        Data::Scalar(text, _) => (NODE_BYTES + text.len() as u64, 0),
        Data::List(items) => items
            .iter()
            .fold((NODE_BYTES, 1), |sum, item| add(sum, item, "")),
        Data::Map(entries) => entries
            .iter()
            .fold((NODE_BYTES, 1), |sum, e| add(sum, &e.value, &e.key)),
    }
}
