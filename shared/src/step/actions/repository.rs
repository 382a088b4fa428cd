//! `repository`: a source of packages, with its signing key.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{Flag, Kind, List, Name, Optional, OrDefault, text_kind};
use crate::step::syntax::{
    Definition, Effect, Properties, Reader, Renderer, Rule, StepKey, Text, TextRule, action_keys,
    check_url,
};
use serde::{Deserialize, Serialize};

use super::presence::Presence;
use crate::{pgp, text};

text_kind!(FileName: Name, file_name);
text_kind!(Address: Name, address);

/// apt passes over a file with any other sign in its name.
fn file_name(name: &str) -> Result<(), String> {
    let is_allowed = |sign: char| sign.is_ascii_alphanumeric() || "._-".contains(sign);
    if name.len() <= 100 && name.chars().all(is_allowed) && !name.starts_with('.') {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a name for a repository: use letters, digits, `.`, `_` and `-`",
        text::shorten(name, 80)
    ))
}

/// It may hold a manager's own variables, such as `$basearch`.
fn address(url: &str) -> Result<(), String> {
    if ["https://", "http://", "file:/"]
        .iter()
        .any(|scheme| url.starts_with(scheme))
    {
        return Ok(());
    }
    Err(format!(
        "`{}` is not an https://, http:// or file:/ URL",
        text::shorten(url, 80)
    ))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SigningKey {
    Url(String),
    Armored(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyTemplate {
    UrlOrKey(Text),
    /// From a file beside the plan.
    Armored(String),
}

const URL_OR_KEY: TextRule = TextRule {
    check: |text| url_or_key(text).map(drop),
    ..TextRule::plain(Rule::Any)
};

fn is_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}

fn url_or_key(text: &str) -> Result<SigningKey, String> {
    if is_url(text) {
        return check_url(text).map(|()| SigningKey::Url(text.to_owned()));
    }
    let key = pgp::armored_key(text.as_bytes());
    key.map(SigningKey::Armored)
        .map_err(|cause| format!("`key` {cause}"))
}

impl Kind for SigningKey {
    type Template = KeyTemplate;
    type Value = Self;
    const SHAPE: Shape = Shape::Text(Rule::Any);

    fn read(reader: &mut dyn Reader, key: &str) -> Option<KeyTemplate> {
        let typed = reader.text(key, TextRule::plain(Rule::Any))?.source;
        if is_url(&typed) || typed.starts_with("${{") || typed.contains("-----") {
            return reader.text(key, URL_OR_KEY).map(KeyTemplate::UrlOrKey);
        }
        pgp::armored_key(&reader.bytes(key)?)
            .map_err(|cause| reader.error_in_value(key, &format!("`{typed}` {cause}")))
            .map(KeyTemplate::Armored)
            .ok()
    }

    fn render(key: &KeyTemplate, renderer: &mut dyn Renderer) -> Result<Self, String> {
        match key {
            KeyTemplate::UrlOrKey(text) => url_or_key(&renderer.text(text, URL_OR_KEY)?),
            KeyTemplate::Armored(key) => Ok(Self::Armored(key.clone())),
        }
    }

    fn texts(key: &KeyTemplate) -> Vec<&Text> {
        match key {
            KeyTemplate::UrlOrKey(text) => vec![text],
            KeyTemplate::Armored(_) => Vec::new(),
        }
    }

    fn show(key: &Self) -> Option<String> {
        Some(match key {
            Self::Url(url) => url.clone(),
            Self::Armored(_) => "from the plan".to_owned(),
        })
    }
}

action_keys! {
    pub struct Repository as "repository" {
        /// Its name, and that of its files on the node.
        name: String = FileName,
        /// Where the packages are.
        url: Option<String> = Optional<Address>,
        /// The key that signs it: a URL, a file beside the plan, or the text. Default: the keys that the node has.
        key: Option<SigningKey> = Optional<SigningKey>,
        /// For apt. One that ends in / is a flat repository. Default: the node's release, such as bookworm.
        suite: Option<String> = Optional<Name>,
        /// For apt. Default: main.
        components: Vec<String> = OrDefault<List<Name>>,
        /// Accepts packages that nobody has signed.
        unsigned: bool = OrDefault<Flag>,
        /// Default: present.
        state: Presence = OrDefault<Presence>,
    }
}

impl Definition for Template {
    type Action = Repository;
    const KEY: Key = optional(
        "repository",
        Shape::Map(&TABLE),
        "Adds or removes a repository of apt, dnf, yum or zypper.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("repository", &TABLE)?;
        let repository = Self::read_keys(reader)?;
        if repository.state == Some(Presence::Absent) {
            let keys = ["url", "key", "suite", "components", "unsigned"];
            reader.refuse_beside(&keys, "`state: absent`");
        } else if !reader.has("url") {
            reader.error("url", "`repository` needs `url`");
        } else if repository.unsigned == Some(true) {
            reader.refuse_beside(&["key"], "`unsigned`");
        }
        Some(repository)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Repository, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Env, StepKey::IdleTimeout])
    }
}
