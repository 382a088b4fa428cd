//! `account`: a user, with groups, SSH keys and the right to use sudo.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{
    AbsolutePath, Flag, Id, List, Name, Optional, OrDefault, TextKind, text_kind,
};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, Rule, action_keys};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::group::AccountName;
use super::presence::Presence;
use crate::text;

text_kind!(Field: Path, field);

/// It goes into `/etc/passwd`.
fn field(path: &str) -> Result<String, String> {
    if path.contains(':') {
        return Err(format!("`{}` cannot hold a `:`", text::shorten(path, 80)));
    }
    AbsolutePath::parse(path)
}

pub struct SshKey;

impl TextKind for SshKey {
    type Value = String;
    const RULE: Rule = Rule::Argument;

    /// A key's data starts with its type, and is a row of lengths and what they count, so a cut one shows.
    fn parse(text: &str) -> Result<String, String> {
        let line = text.trim().trim_start_matches('\u{FEFF}');
        if line.contains("PRIVATE KEY") {
            return Err("this is a private key; give the line in the .pub file".to_owned());
        }
        if line.contains(|sign| sign != '\t' && text::is_hazard(sign)) {
            return Err("a key is one line; for several, write a list".to_owned());
        }
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_key = |(kind, data): (&&str, &&str)| {
            let data = STANDARD.decode(data).unwrap_or_default();
            parts(&data).is_some_and(|parts| parts.len() > 1 && parts[0] == kind.as_bytes())
        };
        if words.iter().zip(words.iter().skip(1)).any(is_key) {
            return Ok(line.to_owned());
        }
        Err(format!(
            "`{}` is not a whole SSH public key; copy the line in the .pub file",
            text::shorten(line, 40)
        ))
    }

    fn show(line: &String) -> String {
        text::shorten(line.rsplit(' ').next().unwrap_or_default(), 40)
    }
}

fn parts(mut data: &[u8]) -> Option<Vec<&[u8]>> {
    let mut parts = Vec::new();
    while !data.is_empty() {
        let (length, rest) = data.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        parts.push(part);
        data = rest;
    }
    Some(parts)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sudo {
    Never,
    /// What follows the user's name in sudoers.
    Rule(String),
}

impl std::fmt::Display for Sudo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Never => f.write_str("false"),
            Self::Rule(rule) => f.write_str(rule),
        }
    }
}

impl TextKind for Sudo {
    type Value = Self;
    const RULE: Rule = Rule::Line;

    fn parse(text: &str) -> Result<Self, String> {
        match text::flag(text) {
            Some(true) => Ok(Self::Rule("ALL=(ALL:ALL) NOPASSWD: ALL".to_owned())),
            Some(false) => Ok(Self::Never),
            None if text.contains('=') => Ok(Self::Rule(text.trim().to_owned())),
            None => Err(
                "`sudo` is true, false, or a rule such as `ALL=(root) NOPASSWD: /usr/bin/id`"
                    .to_owned(),
            ),
        }
    }
}

action_keys! {
    pub struct Account as "account" {
        /// The user's name.
        name: String = AccountName,
        /// Default: the account's own, or the next that is free.
        uid: Option<u32> = Optional<Id>,
        /// The primary group. Default: the account's own, or one with the user's name.
        group: Option<String> = Optional<Name>,
        /// Groups to add the user to. It stays in any others.
        groups: Vec<String> = OrDefault<List<Name>>,
        /// The login shell. Default: the account's own, or bash; for a system account, nologin.
        shell: Option<String> = Optional<Field>,
        /// The home folder. It is made if it is missing.
        home: Option<String> = Optional<Field>,
        /// A new account gets a low number, and no home unless one is given.
        system: bool = OrDefault<Flag>,
        /// Public keys that may log in. One that leaves this list loses that right.
        ssh_keys: Option<Vec<String>> = Optional<List<SshKey>>,
        /// True for all commands with no password, false for none, or a rule of sudoers.
        sudo: Option<Sudo> = Optional<Sudo>,
        /// Default: present. An account that is removed leaves its files.
        state: Presence = OrDefault<Presence>,
    }
}

impl Definition for Template {
    type Action = Account;
    const KEY: Key = optional(
        "account",
        Shape::Either(&[Shape::Text(Rule::Name), Shape::Map(&TABLE)]),
        "Adds, changes or removes a user.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("account", &TABLE)?;
        let account = Self::read_keys(reader)?;
        if account.state == Some(Presence::Absent) {
            let keys = [
                "uid", "group", "groups", "shell", "home", "system", "ssh_keys", "sudo",
            ];
            reader.refuse_beside(&keys, "`state: absent`");
        }
        Some(account)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Account, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}
