//! Reads a stage's `require`.

use super::Checker;
use crate::plan::keys;
use crate::plan::tree::{Data, Node};
use crate::step::Requirement;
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
}
