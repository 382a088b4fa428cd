//! Reads a stage's `require`, and the wait for `headroom`.

use super::Checker;
use super::fields::Fields;
use crate::plan::keys;
use crate::plan::tree::{Data, Node};
use crate::step::{Headroom, Requirement};
use crate::units::Size;

impl Checker<'_> {
    pub(super) fn requirement(&mut self, node: &Node) -> Option<Requirement> {
        let fields = self.fields(node, &keys::REQUIRE)?;
        let mut disk = std::collections::BTreeMap::new();
        match fields.get("disk").map(|node| (node, &node.data)) {
            Some((_, Data::Map(entries))) => {
                for entry in entries.iter() {
                    if !entry.key.starts_with('/') {
                        self.error(
                            entry.offset,
                            "a key of `disk` is an absolute path, such as /var",
                        );
                    }
                    disk.extend(
                        self.size(&entry.value, "disk")
                            .map(|size| (entry.key.to_string(), size)),
                    );
                }
            }
            Some((node, _)) => {
                disk.extend(self.size(node, "disk").map(|size| ("/".to_owned(), size)))
            }
            None => {}
        }
        let [arch, os] = ["arch", "os"].map(|key| {
            let items = fields.get(key).map_or(&[][..], Node::one_or_many);
            items
                .iter()
                .filter_map(|item| self.title(item, key))
                .collect()
        });
        let memory = fields
            .get("memory")
            .and_then(|node| self.size(node, "memory"));
        Some(Requirement {
            cpus: self.number(&fields, "cpus", 1..=100_000),
            memory,
            disk,
            arch,
            os,
        })
    }

    fn size(&mut self, node: &Node, key: &str) -> Option<Size> {
        self.setting(node, key, |text| match text.parse::<f64>() {
            Ok(_) => Err(format!("`{key}` needs a unit, as in {text}GiB")),
            Err(_) => text.parse(),
        })
    }

    pub(super) fn headroom(&mut self, node: &Node) -> Option<Headroom> {
        let fields = self.fields(node, &keys::HEADROOM)?;
        if fields.keys().next().is_none() {
            return Some(Headroom::USUAL);
        }
        let [cpu, memory, io] = ["cpu", "memory", "io"].map(|key| self.percentage(&fields, key));
        Some(Headroom { cpu, memory, io })
    }

    fn percentage(&mut self, fields: &Fields, key: &str) -> Option<u8> {
        self.setting(fields.get(key)?, key, |text| {
            let number = text
                .trim_end_matches('%')
                .trim()
                .parse()
                .ok()
                .filter(|number| (1..=100).contains(number));
            number.ok_or_else(|| format!("`{key}` is the most pressure to accept, from 1% to 100%"))
        })
    }
}
