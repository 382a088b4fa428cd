//! Reads the kernel's table of mounts.

use std::io;

/// A line of `/proc/self/mountinfo`, with its escapes.
pub struct Line<'a> {
    pub id: &'a str,
    pub parent: &'a str,
    /// `MAJOR:MINOR`.
    pub device: &'a str,
    /// The folder of the filesystem that is mounted.
    pub folder: &'a str,
    pub path: &'a str,
    pub options: &'a str,
    pub kind: &'a str,
    pub source: &'a str,
    pub filesystem_options: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut words = mount.split(' ');
        let mut more = filesystem.split(' ');
        Some(Self {
            id: words.next()?,
            parent: words.next()?,
            device: words.next()?,
            folder: words.next()?,
            path: words.next()?,
            options: words.next()?,
            kind: more.next()?,
            source: more.next()?,
            filesystem_options: more.next()?,
        })
    }

    pub fn is_mounted_for_writing(&self) -> bool {
        self.options.starts_with("rw")
    }
}

pub struct Mounted {
    pub path: String,
    /// `MAJOR:MINOR`.
    pub device: String,
    pub kind: String,
    pub source: String,
    /// The mount's own, and then its filesystem's.
    pub options: Vec<String>,
}

/// In the order in which they were mounted.
pub fn read() -> io::Result<Vec<Mounted>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let mounted = |line: Line| Mounted {
        path: unescape(line.path),
        device: line.device.to_owned(),
        kind: line.kind.to_owned(),
        source: unescape(line.source),
        options: line
            .options
            .split(',')
            .chain(line.filesystem_options.split(','))
            .map(str::to_owned)
            .collect(),
    };
    let table = String::from_utf8_lossy(&table);
    Ok(table.lines().filter_map(Line::parse).map(mounted).collect())
}

/// fstab and `/proc/swaps` have them too.
const ESCAPES: [(&str, &str); 4] = [
    ("\\040", " "),
    ("\\011", "\t"),
    ("\\012", "\n"),
    ("\\134", "\\"),
];

pub fn unescape(path: &str) -> String {
    ESCAPES
        .iter()
        .fold(path.to_owned(), |path, (escape, plain)| {
            path.replace(escape, plain)
        })
}

pub fn escape(path: &str) -> String {
    ESCAPES
        .iter()
        .rfold(path.to_owned(), |path, (escape, plain)| {
            path.replace(plain, escape)
        })
}
