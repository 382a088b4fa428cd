//! Finds the hosts and paths that a line or a command speaks of.

use std::net::IpAddr;

/// Where a program went. What the text does not say is empty or 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoint {
    pub scheme: String,
    /// An IPv6 address is held without its brackets.
    pub host: String,
    pub port: u16,
    /// From its first slash, without the query.
    pub path: String,
    /// The URL has a login or a query, which may be a password and is never kept.
    pub is_private: bool,
}

impl Endpoint {
    /// From a URL, `HOST:PORT` or git's `USER@HOST:PATH`.
    pub fn parse(word: &str) -> Option<Self> {
        let word = bare(word);
        let (scheme, rest) = word.split_once("://").unwrap_or(("", word));
        let scheme = scheme
            .rsplit(|letter: char| !letter.is_ascii_alphanumeric())
            .next()?;
        // etcd's client writes its own name before the address.
        if scheme == "endpoint" {
            return Self::parse(rest.split_once('/')?.1);
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()),
            _ => (authority, None),
        };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let scheme = if scheme.is_empty() && !login.is_empty() && port.is_none() {
            "ssh"
        } else {
            scheme
        };
        let usual = match scheme {
            "http" | "ws" => Some(80),
            "https" | "wss" => Some(443),
            "ssh" => Some(22),
            "git" => Some(9418),
            "ftp" => Some(21),
            _ => None,
        };
        // A time of day, or a file's name and line.
        let is_other = scheme.is_empty()
            && (!host.contains(char::is_alphabetic) && host.parse::<IpAddr>().is_err()
                || [
                    ".go", ".py", ".c", ".conf", ".yaml", ".yml", ".sh", ".rb", ".js",
                ]
                .iter()
                .any(|end| host.ends_with(end)));
        (is_host(&host) && !is_other).then_some(Self {
            scheme: scheme.to_owned(),
            host,
            port: port.or(usual)?,
            path: path.to_owned(),
            is_private: !query.is_empty() || !login.is_empty(),
        })
    }

    pub fn authority(&self) -> String {
        match (self.port, self.host.contains(':')) {
            (0, _) => self.host.clone(),
            (port, true) => format!("[{}]:{port}", self.host),
            (port, false) => format!("{}:{port}", self.host),
        }
    }

    pub fn url(&self) -> String {
        match (&*self.scheme, self.port) {
            ("", _) => self.authority(),
            ("http", 80) | ("https", 443) if !self.host.contains(':') => {
                format!("{}://{}{}", self.scheme, self.host, self.path)
            }
            _ => format!("{}://{}{}", self.scheme, self.authority(), self.path),
        }
    }
}

pub fn is_host(word: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    word.parse::<IpAddr>().is_ok()
        || word.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && word.chars().all(is_allowed)
}

/// Without the quotes and punctuation round it.
pub fn bare(word: &str) -> &str {
    let is_quote = |letter: char| "'\"`‘’“”«»()<>,;\\ \t".contains(letter);
    word.trim_start_matches(is_quote)
        .trim_end_matches(|letter| is_quote(letter) || ".:!?".contains(letter))
}

pub fn words(text: &str) -> Vec<&str> {
    let is_gap = |letter: char| letter.is_whitespace() || "'\"`‘’“”()<>,;|\\".contains(letter);
    text.split(is_gap).filter(|word| !word.is_empty()).collect()
}

/// In their order. `HOST port N` and Python's `host='…', port=N` count too.
pub fn endpoints(line: &str) -> Vec<Endpoint> {
    let words = words(line);
    let mut found = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let port = match word.strip_prefix("port=") {
            None if *word == "port" => words.get(at + 1).copied(),
            port => port,
        };
        let spelled_out = port.and_then(|port| {
            let host = words[..at]
                .last()
                .map(|host| bare(host))
                .filter(|host| is_host(host))?;
            Endpoint::parse(&format!("[{host}]:{}", bare(port)))
        });
        let value = match word.split_once('=') {
            Some((name, value)) if !name.contains('/') => value,
            _ => word,
        };
        found.extend(spelled_out.or_else(|| Endpoint::parse(value)));
    }
    found
}

/// What may be a path in an error's line, the likeliest first: what stands before the error, what is quoted, what has a slash.
pub fn paths(line: &str) -> Vec<&str> {
    // `./a.sh: line 3: ` and `sh: 1: ` say where, and not what.
    let fields: Vec<&str> = line.split(": ").collect();
    let is_place = |field: &&str| field.trim_start_matches("line ").parse::<u32>().is_ok();
    let skipped = match fields.iter().position(is_place) {
        Some(place) if place + 2 < fields.len() => place + 1,
        _ => usize::from(fields.len() > 2 && !fields[0].contains(' ')),
    };
    let mut quoted = Vec::new();
    let mut slashed = Vec::new();
    let mut alone = Vec::new();
    for field in &fields[skipped.min(fields.len())..] {
        let parts = field.split(['\'', '"', '`', '‘', '’']).collect::<Vec<_>>();
        for (at, part) in parts.iter().enumerate().skip(1) {
            let is_opened = parts[at - 1].is_empty()
                || parts[at - 1].ends_with([' ', '(', '=', '[', 'b', '\\']);
            if is_opened && at + 1 < parts.len() && !part.starts_with([' ', ',']) {
                quoted.push(part.trim_end_matches('\\'));
            }
        }
        for word in words(field) {
            let word = word.rsplit('=').next().unwrap_or(word);
            let word = word
                .strip_prefix("unix://")
                .or(word.strip_prefix("file://"))
                .unwrap_or(word);
            let word = word
                .strip_prefix("file:")
                .or(word.strip_prefix("unix:"))
                .unwrap_or(word);
            if word.contains('/') && !word.contains("://") {
                slashed.push(bare(word.split(':').next().unwrap_or(word)));
            }
        }
        let last = field.rsplit(' ').next().unwrap_or_default();
        if Some(field) != fields.last() && (!field.contains(' ') || last.contains('.')) {
            alone.push(bare(last));
        }
    }
    quoted.retain(|path| !path.contains("://") && (path.starts_with('/') || !path.contains(' ')));
    let (mut found, plain): (Vec<&str>, Vec<&str>) =
        quoted.into_iter().partition(|path| path.contains('/'));
    for path in slashed.into_iter().chain(plain).chain(alone) {
        if !path.is_empty() && !found.iter().any(|known| known.contains(path)) {
            found.push(path);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn hosts_are_found_as_programs_write_them() {
        for (line, expected) in [
            (
                "curl: (7) Failed to connect to a.test port 81 after 0 ms",
                "a.test:81",
            ),
            (
                "HTTPSConnectionPool(host='a.test', port=443): Max retries",
                "a.test:443",
            ),
            (
                "E0102 04:31:07.1 memcache.go:265] dial tcp [::1]:8080: connect: no",
                "[::1]:8080",
            ),
            (
                "unable to access 'https://u:p@A.test/x.git/?k=v': no",
                "https://a.test/x.git/",
            ),
            ("git clone git@a.test:team/x.git", "ssh://a.test:22/x.git"),
            (
                "pip install --index-url=http://a.test:81/simple x",
                "http://a.test:81/simple",
            ),
        ] {
            let found: Vec<String> = endpoints(line).iter().map(Endpoint::url).collect();
            assert_eq!(found, [expected], "{line}");
        }
    }

    #[test]
    fn paths_are_found_as_programs_write_them() {
        for (line, expected) in [
            (
                "/opt/a.sh: line 3: /srv/x: Permission denied",
                &["/srv/x"][..],
            ),
            ("sh: 1: cannot create x.log: Permission denied", &["x.log"]),
            (
                "cp: cannot stat '/srv/a b': No such file or directory",
                &["/srv/a b"],
            ),
            (
                "/usr/bin/python3: can't open file 'x.py': [Errno 2] No such file",
                &["x.py"],
            ),
            ("cat: notes: No such file or directory", &["notes"]),
            (
                "Error: open /etc/x.yaml: no such file or directory",
                &["/etc/x.yaml"],
            ),
        ] {
            assert_eq!(paths(line), expected, "{line}");
        }
    }

    proptest! {
        #[test]
        fn any_line_is_read(line in "([a1é/:@'‘ =?.\\[\\]]|: |port|://|line ){0,14}") {
            prop_assert!(paths(&line).iter().all(|path| line.contains(path)));
            prop_assert!(endpoints(&line).iter().all(|found| is_host(&found.host)));
        }
    }
}
