//! Edits a text file by the line, and keeps every other byte: its byte-order mark, its line ends, and what is not UTF-8.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use dialhome_shared::step::syntax::kinds::pattern;
use dialhome_shared::step::{Command, Verdict};
use dialhome_shared::units::Size;

use super::context::Context;
use super::ensure::Comparison;
use super::files::{self, FoundFile, Source, WantedFile};
use super::ownership::Ownership;
use crate::supervisor::verdict::{cannot, wrong_kind};

const MAX_SIZE: Size = Size(16 << 20);
const BOM: &[u8] = b"\xEF\xBB\xBF";

/// The pure part. An error is a cause.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lines {
    has_bom: bool,
    /// Each with its end.
    lines: Vec<Vec<u8>>,
    pub notes: Vec<String>,
}

/// Where new lines go. With neither pattern, at the end.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub after: Option<&'a str>,
    pub before: Option<&'a str>,
}

fn end_of(line: &[u8]) -> &'static [u8] {
    match line {
        [.., b'\r', b'\n'] => b"\r\n",
        [.., b'\n'] => b"\n",
        _ => b"",
    }
}

impl Lines {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            return Err("it is UTF-16; save it as UTF-8, or write it whole with `file`".to_owned());
        }
        if bytes.contains(&0) {
            return Err("it is not text: it holds a NUL byte".to_owned());
        }
        if bytes.contains(&b'\r') && !bytes.contains(&b'\n') {
            return Err("its lines end in CR alone; save it with LF or CRLF".to_owned());
        }
        let text = bytes.strip_prefix(BOM);
        let lines = text.unwrap_or(bytes).split_inclusive(|byte| *byte == b'\n');
        Ok(Self {
            has_bom: text.is_some(),
            lines: lines.map(Vec::from).collect(),
            notes: Vec::new(),
        })
    }

    pub fn bytes(&self) -> Vec<u8> {
        [if self.has_bom { BOM } else { b"" }, &self.lines.concat()].concat()
    }

    /// Without their ends.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> + ExactSizeIterator {
        let lines = self.lines.iter();
        lines.map(|line| String::from_utf8_lossy(&line[..line.len() - end_of(line).len()]))
    }

    /// The indexes of the lines that `is_meant` holds for.
    pub fn find(&self, is_meant: impl Fn(&str) -> bool) -> Vec<usize> {
        let found = self.iter().enumerate().filter(|(_, line)| is_meant(line));
        found.map(|(index, _)| index).collect()
    }

    pub fn matching(&self, expression: &str) -> Result<Vec<usize>, String> {
        self.check_encoding(expression)?;
        let expression = pattern(expression)?;
        Ok(self.find(|line| expression.is_match(line)))
    }

    /// Spaces at the end of a line do not count.
    pub fn has(&self, range: Range<usize>, wanted: &[&str]) -> bool {
        let own: Vec<_> = self.iter().take(range.end).skip(range.start).collect();
        let wanted = wanted.iter().map(|line| line.trim_end());
        own.iter().map(|line| line.trim_end()).eq(wanted)
    }

    /// New lines end as their neighbour does.
    pub fn splice(&mut self, range: Range<usize>, new: &[&str]) -> Result<(), String> {
        new.iter().try_for_each(|line| self.check_encoding(line))?;
        let neighbours = self.lines.iter().take(range.end.max(1)).rev();
        let end = neighbours
            .map(|line| end_of(line))
            .find(|end| !end.is_empty());
        let end = end.unwrap_or(b"\n");
        let mut new: Vec<Vec<u8>> = new
            .iter()
            .map(|line| [line.as_bytes(), end].concat())
            .collect();
        let is_at_the_end = range.end == self.lines.len();
        if let (Some(last), Some(new_last)) = (self.lines.last_mut(), new.last_mut())
            && is_at_the_end
            && end_of(last).is_empty()
        {
            match range.is_empty() {
                true => last.extend(end),
                false => new_last.truncate(new_last.len() - end.len()),
            }
        }
        self.lines.splice(range, new);
        Ok(())
    }

    pub fn insert(&mut self, place: Place, new: &[&str]) -> Result<(), String> {
        let (key, index) = match place {
            Place {
                after: Some(after), ..
            } => (
                Some("after"),
                self.matching(after)?.last().map(|index| index + 1),
            ),
            Place {
                before: Some(before),
                ..
            } => (Some("before"), self.matching(before)?.first().copied()),
            _ => (None, None),
        };
        let unmatched = key.filter(|_| index.is_none());
        self.notes.extend(
            unmatched.map(|key| format!("no line matches `{key}`, so the text goes at the end")),
        );
        let index = index.unwrap_or(self.lines.len());
        self.splice(index..index, new)
    }

    /// Makes the last of `candidates` this line, or else adds it.
    pub fn set(&mut self, candidates: &[usize], line: &str, place: Place) -> Result<(), String> {
        match candidates.last() {
            Some(&last) if self.has(last..last + 1, &[line]) => Ok(()),
            Some(&last) => self.splice(last..last + 1, &[line]),
            None => self.insert(place, &[line]),
        }
    }

    pub fn prefix(&mut self, index: usize, text: &str) {
        if let Some(line) = self.lines.get_mut(index) {
            line.splice(..0, text.bytes());
        }
    }

    /// `indexes` are in order.
    pub fn remove(&mut self, indexes: &[usize]) {
        let mut all = 0..;
        self.lines.retain(|_| {
            all.next()
                .is_some_and(|index| indexes.binary_search(&index).is_err())
        });
    }

    /// The lines between two markers, which are made if they are missing. `None` removes all three.
    pub fn set_block(
        &mut self,
        [begin, end]: &[String; 2],
        content: Option<&[&str]>,
        place: Place,
    ) -> Result<(), String> {
        let is_marker = |line: &&str| [begin, end].iter().any(|marker| line.trim() == *marker);
        if content.is_some_and(|lines| lines.iter().any(is_marker)) {
            return Err("the text holds one of the block's own markers".to_owned());
        }
        let [begins, ends] = [begin, end].map(|marker| self.find(|line| line.trim() == marker));
        match (&begins[..], &ends[..], content) {
            ([], [], None) => Ok(()),
            ([], [], Some(lines)) => {
                self.insert(place, &[&[begin.as_str()], lines, &[end]].concat())
            }
            (&[first], &[last], _) if first < last => match content {
                None => self.splice(first..last + 1, &[]),
                Some(lines) if self.has(first + 1..last, lines) => Ok(()),
                Some(lines) => self.splice(first + 1..last, lines),
            },
            _ => Err(format!(
                "it must have `{begin}` once and then `{end}` once, or neither; fix that by hand"
            )),
        }
    }

    /// Nothing says which encoding such a file has.
    fn check_encoding(&self, text: &str) -> Result<(), String> {
        if text.is_ascii() || self.lines.iter().all(|line| str::from_utf8(line).is_ok()) {
            return Ok(());
        }
        Err(
            "it is not UTF-8, so only ASCII can be written or matched in it; convert it with iconv"
                .to_owned(),
        )
    }
}

/// `comment` starts a comment, and after a space ends one.
pub fn markers(comment: &str, name: &str) -> [String; 2] {
    let (open, close) = comment
        .trim()
        .split_once(' ')
        .unwrap_or((comment.trim(), ""));
    ["BEGIN", "END"].map(|word| {
        format!("{open} {word} dialhome {} {}", name.trim(), close.trim())
            .trim_end()
            .to_owned()
    })
}

pub struct Edit {
    pub path: PathBuf,
    /// What a change is for, to follow "would".
    pub task: String,
    pub ownership: Ownership,
    pub validate: Option<Command>,
    /// The path is the plan's author's, so a folder that is missing is likely a slip.
    pub needs_its_folder: bool,
}

impl Edit {
    pub fn new(path: impl Into<PathBuf>, task: String) -> Self {
        Self {
            path: path.into(),
            task,
            ownership: Ownership::default(),
            validate: None,
            needs_its_folder: false,
        }
    }

    /// A file that is missing counts as empty.
    pub fn compare(
        self,
        context: &mut Context,
        found: &mut Comparison,
        edit: &mut dyn FnMut(&mut Lines) -> Result<(), String>,
    ) -> Result<(), Verdict> {
        let (file, old) = context.on_path("edit", &self.path, read)?;
        let refuse = |cause: String| cannot("edit", &self.path, &wrong_kind(&cause));
        let mut lines = Lines::parse(&old).map_err(refuse)?;
        edit(&mut lines).map_err(refuse)?;
        let new = lines.bytes();
        let is_missing = file.location.found.is_none();
        if is_missing && new.is_empty() {
            return Ok(());
        }
        if self.needs_its_folder && is_missing {
            let no_folder =
                "its folder does not exist; check the path, or make the folder in an earlier step";
            file.location
                .parent()
                .map_err(|_| refuse(no_folder.to_owned()))?;
            found.note(format!("there was no {}", self.path.display()));
        }
        lines.notes.into_iter().for_each(|note| found.note(note));
        let wanted = WantedFile {
            path: self.path,
            source: Source::Bytes(new.into()),
            ownership: self.ownership,
            validate: self.validate,
        };
        files::compare_found(context, wanted, file, Some(self.task), found)
    }
}

/// A file that is missing has none, nor has a link to `/dev/null`.
pub fn read_lines(context: &mut Context, path: &Path) -> Result<Lines, Verdict> {
    context.on_path("read", path, |path| match path.is_file() {
        true => Lines::parse(&read(path)?.1).map_err(io::Error::other),
        false => Ok(Lines::default()),
    })
}

fn read(path: &Path) -> io::Result<(FoundFile, Vec<u8>)> {
    let file = FoundFile::at(path)?;
    let mut bytes = Vec::new();
    if let Some(old) = &file.location.found {
        old.open()?.take(MAX_SIZE.0 + 1).read_to_end(&mut bytes)?;
    }
    match bytes.len() as u64 > MAX_SIZE.0 {
        true => Err(io::Error::other(format!(
            "it is larger than {MAX_SIZE}, the limit for edits"
        ))),
        false => Ok((file, bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines of `a`, `b` and Latin-1, with either end, perhaps a BOM, and perhaps no last newline.
    fn saved(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = if random.bool() {
            BOM.to_vec()
        } else {
            Vec::new()
        };
        for _ in 0..random.usize(..6) {
            bytes.extend(random.choice([&b"a"[..], b"b ", b"caf\xE9", b""]).unwrap());
            bytes.extend(random.choice([&b"\n"[..], b"\r\n"]).unwrap());
        }
        bytes.extend(random.choice([&b""[..], b"a"]).unwrap());
        bytes
    }

    #[test]
    fn what_is_added_and_removed_again_leaves_every_other_byte() {
        let mut random = fastrand::Rng::with_seed(3);
        let markers = markers("<!-- -->", "x");
        assert_eq!(markers[1], "<!-- END dialhome x -->");
        for _ in 0..2000 {
            let before = saved(&mut random);
            let [after, before_line] =
                [(); 2].map(|()| random.choice([None, Some("^a"), Some("b")]).unwrap());
            let place = Place {
                after,
                before: before_line,
            };
            let mut lines = Lines::parse(&before).unwrap();
            assert_eq!(lines.bytes(), before);

            lines.set_block(&markers, Some(&["1", "2"]), place).unwrap();
            lines.set(&[], "new", Place::default()).unwrap();
            let mut lines = Lines::parse(&lines.bytes()).unwrap();
            let edited = lines.clone();
            lines.set_block(&markers, Some(&["1", "2"]), place).unwrap();
            let new = lines.find(|line| line == "new");
            lines.set(&new, "new", place).unwrap();
            assert_eq!((new.len(), &lines), (1, &edited));

            lines.remove(&new);
            lines.set_block(&markers, None, place).unwrap();
            let added = lines.bytes().strip_prefix(&before[..]).unwrap().to_vec();
            assert!(
                added.is_empty() || before.ends_with(b"a") && added == end_of(&added),
                "{before:?}"
            );
        }
    }

    #[test]
    fn a_new_line_ends_as_its_neighbour_does() {
        for (before, index, after) in [
            ("a\r\nb\n", 0..0, "x\r\na\r\nb\n"),
            ("a\r\nb\n", 1..2, "a\r\nx\n"),
            ("a\r\nb", 1..2, "a\r\nx"),
            ("a\r\nb", 2..2, "a\r\nb\r\nx\r\n"),
            ("\u{FEFF}", 0..0, "\u{FEFF}x\n"),
        ] {
            let mut lines = Lines::parse(before.as_bytes()).unwrap();
            lines.splice(index, &["x"]).unwrap();
            assert_eq!(lines.bytes(), after.as_bytes(), "{before:?}");
        }
    }
}
