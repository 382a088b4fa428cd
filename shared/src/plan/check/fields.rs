//! Checks a map's keys against its table.

use super::Checker;
use crate::plan::keys;
use crate::plan::tree::{Data, Entry, Node};
use crate::step::syntax::keys::{Key, Shape, Table};
use crate::step::syntax::{Text, TextRule};
use crate::text;

/// What other tools call our keys.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("file", "path"),
    ("when", "if"),
    ("hosts", "target"),
    ("tasks", "steps"),
    ("command", "run"),
    ("cmd", "run"),
    ("copy", "file"),
    ("dest", "path"),
    ("src", "source"),
    ("chdir", "cwd"),
    ("become_user", "user"),
    ("ignore_errors", "continue_on_error"),
    ("retry", "retries"),
    ("register", "capture"),
    ("loop", "for_each"),
    ("with_items", "for_each"),
    ("serial", "batch"),
    ("rescue", "on_failure"),
    ("delegate_to", "run_on"),
    ("dest", "to"),
    ("apt", "package"),
    ("apk", "package"),
    ("dnf", "package"),
    ("yum", "package"),
    ("zypper", "package"),
    ("pkg", "package"),
    ("install", "package"),
    ("pkg", "name"),
    ("systemd", "service"),
    ("systemd_service", "service"),
    ("systemctl", "service"),
    ("unit", "name"),
    ("exec", "run"),
    ("raw", "run"),
    ("runcmd", "run"),
    ("inline", "run"),
    ("write_files", "file"),
    ("template", "file"),
    ("wait_for", "wait"),
    ("slurp", "fetch"),
    ("include_tasks", "include"),
    ("import_tasks", "include"),
    ("environment", "env"),
    ("delay", "retry_delay"),
    ("permissions", "mode"),
    ("user", "owner"),
    ("variables", "vars"),
    ("lineinfile", "line"),
    ("blockinfile", "block"),
    ("get_url", "download"),
    ("unarchive", "unpack"),
    ("uri", "http"),
    ("modprobe", "kernel_module"),
    ("apt_repository", "repository"),
    ("deb822_repository", "repository"),
    ("yum_repository", "repository"),
    ("zypper_repository", "repository"),
    ("apt_key", "repository"),
    ("authorized_key", "account"),
    ("users", "account"),
    ("mkdir", "directory"),
    ("symlink", "link"),
    ("changed_when", "changed_if"),
    ("line", "text"),
    ("block", "text"),
    ("content", "text"),
    ("regexp", "match"),
    ("insertafter", "after"),
    ("insertbefore", "before"),
    ("checksum", "sha256"),
    ("fstype", "type"),
    ("opts", "options"),
    ("src", "device"),
    ("src", "to"),
    ("baseurl", "url"),
    ("gpgkey", "key"),
    ("status_code", "status"),
    ("ssh_authorized_keys", "ssh_keys"),
];

/// Keys of other tools that have no one counterpart: the key, one that our map has, and what to do.
const OTHER_WAYS: &[(&str, &str, &str)] = &[
    (
        "notify",
        "run",
        "name this step in the `restart_on` of a `service` step",
    ),
    (
        "become",
        "run",
        "every step runs as root, unless it has `user`",
    ),
    (
        "become",
        "steps",
        "every step runs as root, unless it has `user`",
    ),
    (
        "state",
        "content",
        "for a folder, a link or a removal, use `directory`, `link` or `remove`",
    ),
];

/// The known keys of a map, in the order typed.
pub struct Fields<'n> {
    found: Vec<(&'static Key, &'n Entry)>,
    /// The one key of the table's `one_of` that was given.
    pub chosen: Option<(&'static str, &'n Node)>,
    pub has_unknown_keys: bool,
}

impl<'n> Fields<'n> {
    fn find(&self, name: &str) -> Option<(&'static Key, &'n Entry)> {
        self.found.iter().copied().find(|(key, _)| key.name == name)
    }

    pub fn get(&self, name: &str) -> Option<&'n Node> {
        self.find(name).map(|(_, entry)| &entry.value)
    }

    pub fn keys(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.found
            .iter()
            .map(|(key, entry)| (key.name, entry.offset))
    }

    pub fn key_offset(&self, name: &str) -> Option<usize> {
        self.find(name).map(|(_, entry)| entry.offset)
    }
}

impl Checker<'_> {
    pub(super) fn fields<'n>(
        &mut self,
        node: &'n Node,
        table: &'static Table,
    ) -> Option<Fields<'n>> {
        let Data::Map(entries) = &node.data else {
            let required = table
                .keys
                .iter()
                .filter(|key| key.required)
                .map(|key| key.name);
            let mut wanted: Vec<&str> = required.chain(table.one_of.iter().copied()).collect();
            if wanted.is_empty() {
                wanted.extend(table.keys.iter().map(|key| key.name));
            }
            return self.wrong_type(
                node,
                table.what,
                &format!("a map with keys such as {}", wanted.join(", ")),
            );
        };
        let mut fields = Fields {
            found: Vec::new(),
            chosen: None,
            has_unknown_keys: false,
        };
        for entry in entries.iter() {
            match table.keys.iter().find(|key| key.name == &*entry.key) {
                Some(key) => fields.found.push((key, entry)),
                None if self.has_enough_errors() => return None,
                None => {
                    let is_given = |name: &str| entries.iter().any(|other| &*other.key == name);
                    self.error(entry.offset, unknown_key(&entry.key, table, is_given));
                }
            }
        }
        let mut choices = fields
            .found
            .iter()
            .filter(|(key, _)| table.one_of.contains(&key.name));
        fields.chosen = choices.next().map(|(key, entry)| (key.name, &entry.value));
        if let (Some((first, _)), Some((second, entry))) = (fields.chosen, choices.next()) {
            let what = table.what;
            let all = table.one_of.join(", ");
            let message = format!(
                "{what} takes only one of {all}; this has `{first}` and `{}`",
                second.name
            );
            self.error(entry.offset, message);
        }
        fields.has_unknown_keys = fields.found.len() < entries.len();
        // A key that is missing beside an unknown one is most likely that one, mistyped.
        if !fields.has_unknown_keys {
            for key in table
                .keys
                .iter()
                .filter(|key| key.required && fields.get(key.name).is_none())
            {
                self.error(node.offset, format!("{} needs `{}`", table.what, key.name));
            }
            if fields.chosen.is_none()
                && let Some(offset) = fields.key_offset("user")
            {
                let message = "`user` only sets the user that a command runs as, and this step has none; did you mean `account`?";
                return self.refuse(offset, message);
            }
            if fields.chosen.is_none() && !table.one_of.is_empty() {
                let advice = match fields.get("shell") {
                    Some(_) => "; `shell` only chooses the shell, so for a command, write `run`",
                    None => "",
                };
                self.error(
                    node.offset,
                    format!(
                        "{} needs one of {}{advice}",
                        table.what,
                        table.one_of.join(", ")
                    ),
                );
            }
        }
        Some(fields)
    }

    /// Reads a key that its table declares as text, under the rule given there.
    pub(super) fn field(&mut self, fields: &Fields, name: &str) -> Option<Text> {
        let (
            Key {
                shape: Shape::Text(rule),
                ..
            },
            entry,
        ) = fields.find(name)?
        else {
            return None;
        };
        self.text(&entry.value, name, TextRule::plain(*rule))
    }
}

fn unknown_key(name: &str, table: &Table, is_given: impl Fn(&str) -> bool) -> String {
    let owner = table
        .keys
        .iter()
        .find(|key| is_given(key.name) && key.shape.has_key(name));
    let known: Vec<&str> = table.keys.iter().map(|key| key.name).collect();
    let is_inside_step = table.what.starts_with('`');
    // As in `ansible.builtin.apt`.
    let short = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let other_way = OTHER_WAYS
        .iter()
        .find(|(other, beside, _)| *other == short && known.contains(beside));
    let advice = match OTHER_NAMES
        .iter()
        .find(|(other, ours)| *other == short && known.contains(ours))
    {
        Some((_, ours)) => format!("did you mean `{ours}`?"),
        None if is_inside_step && keys::STEP.keys.iter().any(|key| key.name == name) => {
            format!("it is a key of the step, so put it beside {}", table.what)
        }
        None => match (owner, other_way) {
            (Some(Key { name: owner, .. }), _) => {
                format!("it is a key of `{owner}`, so indent it under that")
            }
            (None, Some((.., advice))) => (*advice).to_owned(),
            (None, None) => text::suggest(name, &known),
        },
    };
    format!(
        "unknown key `{}` in {}; {advice}",
        text::shorten(name, 80),
        table.what
    )
}
