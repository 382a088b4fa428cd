//! Takes in settings that come one key at a time, and remembers where each came from.

use std::str::FromStr;

use dialhome_shared::collect::Insert;
use dialhome_shared::config::List;
use dialhome_shared::name::{self, Label};
use dialhome_shared::text;

use super::Settings;
use super::sources::{Entry, KEYS};

impl Settings {
    /// Takes the entry unless an earlier source gave its key. A bad value holds its key's place,
    /// so that a later source's never stands in for it unnoticed.
    pub(super) fn with_entry(mut self, entry: &Entry) -> Self {
        let Some(key) = KEYS.into_iter().find(|key| *key == entry.key) else {
            self.problems.push(match &entry.value {
                Err(cause) if entry.key.is_empty() => format!("{} is bad: {cause}", entry.place),
                _ => dialhome_shared::config::without_secrets(&format!(
                    "{} is not a setting; {}",
                    entry.place,
                    text::suggest(&entry.key, &KEYS)
                )),
            });
            return self;
        };
        if !self.origins.contains_key(key) {
            self.origins.insert(key, entry.place.clone());
            if let Err(cause) = entry.value.clone().and_then(|value| self.set(key, &value)) {
                // A token or a login that was put under the wrong key would be quoted.
                let cause = dialhome_shared::config::without_secrets(&text::shorten(&cause, 300));
                self.problems
                    .push(format!("{} is bad: {cause}", entry.place));
            }
        }
        self
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        fn list<T: FromStr<Err = String>>(value: &str) -> Result<Vec<T>, String> {
            value.parse().map(|list: List<T>| list.0)
        }
        match key {
            "token" => self.token = Some(value.parse()?),
            "server" => self.server = list(value)?,
            "name" => self.name = Some(value.parse()?),
            "labels" => self.labels = name::collect_labels(list::<Label>(value)?)?,
            "proxy" => self.proxy = Some(value.parse()?),
            "no_proxy" => self.no_proxy = Some(value.to_owned()),
            "ca" => self.ca = Some(value.to_owned()),
            "ip" => self.ip = list(value)?,
            "gateway" => self.gateway = list(value)?,
            "dns" => self.dns = list(value)?,
            "interface" => self.interface = Some(value.to_owned()),
            _ => return Err("this source cannot set it".to_owned()),
        }
        Ok(())
    }

    /// Records the origin of every key that is set.
    pub(super) fn placed(mut self, place_of: impl Fn(&str) -> String) -> Self {
        self.origins = self.shown().map(|(key, _)| (key, place_of(key))).inserted();
        self
    }

    pub fn origin(&self, key: &str) -> Option<&str> {
        self.origins.get(key).map(String::as_str)
    }

    /// A line for each key that is set, with its origin, and one for each problem. No secret is in them.
    pub fn describe(&self) -> Vec<String> {
        let line = |(key, value): (&str, String)| {
            format!(
                "{key} = {}, from {}",
                text::shorten(&value, 300),
                self.origin(key).unwrap_or("nowhere")
            )
        };
        self.shown()
            .map(line)
            .chain(self.problems.clone())
            .map(|line| text::harmless(&line))
            .collect()
    }

    fn shown(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        fn joined(items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
            items
                .into_iter()
                .map(|item| item.to_string())
                .reduce(|all, item| format!("{all},{item}"))
        }
        let ca = self.ca.as_deref().map(|ca| {
            if ca.contains("-----") {
                "(PEM text)"
            } else {
                ca
            }
        });
        let values = [
            ("server", joined(&self.server)),
            (
                "token",
                self.token
                    .as_ref()
                    .map(|token| format!("(ID {})", token.id())),
            ),
            ("name", self.name.clone().map(|name| name.0)),
            (
                "labels",
                joined(
                    self.labels
                        .iter()
                        .map(|(key, value)| format!("{key}={value}")),
                ),
            ),
            (
                "proxy",
                self.proxy.as_ref().map(|proxy| proxy.address.authority()),
            ),
            ("no_proxy", self.no_proxy.clone()),
            ("ca", joined(ca)),
            ("ip", joined(&self.ip)),
            ("gateway", joined(&self.gateway)),
            ("dns", joined(&self.dns)),
            ("interface", self.interface.clone()),
            ("guestinfo", joined(self.guestinfo)),
            ("shell", joined(self.shell)),
            ("forward", joined(self.forward)),
            ("metrics_only", joined(self.metrics_only)),
            ("metrics_interval", joined(self.metrics_interval)),
            ("metrics_backlog", joined(self.metrics_backlog)),
            ("reserve", joined(self.reserve)),
        ];
        values
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(entries: &[(&str, &str)]) -> Settings {
        let entry =
            |(key, value): &(&str, &str)| Entry::new(key, format!("<{key}>"), value.as_bytes());
        entries
            .iter()
            .filter_map(entry)
            .fold(Settings::default(), |all, entry| all.with_entry(&entry))
    }

    #[test]
    fn the_first_value_wins_even_when_it_is_bad() {
        let settings = from(&[
            ("name", "a"),
            ("name", "b c"),
            ("ip", "10.0.0.1"),
            ("ip", "10.0.0.2/8"),
        ]);
        assert_eq!(settings.describe()[0], "name = a, from <name>");
        assert!(settings.ip.is_empty());
        assert!(matches!(&settings.problems[..], [only] if only.starts_with("<ip> is bad")));
        assert_eq!(
            from(&[("tokn", "x")]).problems,
            ["<tokn> is not a setting; did you mean `token`?"]
        );
    }

    #[test]
    fn a_secret_under_the_wrong_key_is_not_quoted() {
        let token = format!(
            "dh1-{}-{}-{}",
            "0".repeat(12),
            "5e".repeat(16),
            "1".repeat(64)
        );
        for key in KEYS {
            for secret in [&token, "http://ann:5e5e-pass@proxy:3128"] {
                let problems = from(&[(key, secret)]).problems.join("\n");
                assert!(!problems.contains("5e5e"), "{problems}");
            }
        }
    }
}
