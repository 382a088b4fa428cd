//! Reads the secrets that a plan generates, and what its steps capture.

use super::Checker;
use crate::name;
use crate::plan::step_template::Capture;
use crate::plan::tree::{Data, Node};
use crate::plan::{Generator, keys, rules};

const DEFAULT_LENGTH: u32 = 32;

impl Checker<'_> {
    pub(super) fn declare_secrets(&mut self, node: &Node) -> Option<()> {
        let Data::Map(entries) = &node.data else {
            let message = "`secrets` holds those that the plan generates, such as `token: { generate: hex }`; \
                           one from `dialhome secret set` needs no declaring";
            return self.refuse(node.offset, message);
        };
        self.needs_a_name(node.offset, "a generated secret is kept");
        for entry in entries.iter() {
            self.accept(
                entry.offset,
                name::check_secret_name(&entry.key.replace('/', " ")),
            );
            let fields = self.fields(&entry.value, &keys::SECRET);
            let length = fields
                .as_ref()
                .and_then(|fields| self.number(fields, "length", 8..=1024))
                .unwrap_or(DEFAULT_LENGTH);
            let generator =
                match fields.and_then(|fields| self.choice(&fields, "generate", keys::ALPHABETS)) {
                    Some("hex") => Generator::Hex { bytes: length },
                    Some("base64") => Generator::Base64 { bytes: length },
                    _ => Generator::Alphanumeric { characters: length },
                };
            self.plan.generated.insert(entry.key.to_string(), generator);
        }
        Some(())
    }

    /// Call it last for a step, which cannot read its own output.
    pub(super) fn capture(&mut self, node: &Node) -> Option<Capture> {
        let (name, secret, json) = match node.text() {
            Some(_) => (node, false, false),
            None => {
                let fields = self.fields(node, &keys::CAPTURE)?;
                let json = self.choice(&fields, "format", keys::FORMATS) == Some("json");
                (
                    fields.get("name")?,
                    self.flag(&fields, "secret").unwrap_or(false),
                    json,
                )
            }
        };
        let name = self.setting(name, "capture", |name| match rules::env_name(name) {
            Ok(()) => Ok(name.to_owned()),
            Err(_) => Err(
                "a captured value's name has letters, digits and `_`, with no digit first"
                    .to_owned(),
            ),
        })?;
        for (stage, _, was_secret) in self
            .plan_context
            .captures
            .iter()
            .filter(|(_, known, _)| *known == name)
        {
            if *was_secret != secret {
                return self.refuse(
                    node.offset,
                    format!(
                        "`{name}` is captured both as a secret and as a plain value; rename one"
                    ),
                );
            }
            if *stage == self.plan_context.current && !self.step.is_conditional {
                return self.refuse(
                    node.offset,
                    format!("an earlier step of this stage captures `{name}` too; rename one"),
                );
            }
        }
        self.plan_context
            .captures
            .push((self.plan_context.current, name.clone(), secret));
        Some(Capture { name, secret, json })
    }
}
