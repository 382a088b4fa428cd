//! Renders the values that an action asks for.

use minijinja::Value;

use super::{Renderer, placed};
use crate::limits::Limits;
use crate::plan::engine::{self, Engine};
use crate::plan::problem::Problem;
use crate::plan::values;
use crate::step::syntax::{self, Entries, Rule, Text, TextRule};

impl Renderer<'_> {
    fn value<T>(
        &mut self,
        file: &str,
        text: &Text,
        rule: TextRule,
        render: impl FnOnce(&mut Engine, &Value, &Limits) -> Result<T, Problem>,
    ) -> Result<T, String> {
        self.sees_secrets = rule.may_hold_secret && self.reads.is_secret;
        let context = self.context();
        self.sees_secrets = false;
        render(&mut self.engine, &context?, self.limits)
            .map_err(|problem| placed(file, text, problem))
    }

    fn text_in(&mut self, file: &str, text: &Text, rule: TextRule) -> Result<String, String> {
        if !engine::is_template(&text.source) {
            return Ok(text.source.clone());
        }
        self.value(file, text, rule, |engine, context, limits| {
            values::text(text, rule, engine, context, limits)
        })
    }
}

impl syntax::Renderer for Renderer<'_> {
    fn text(&mut self, text: &Text, rule: TextRule) -> Result<String, String> {
        self.text_in(&self.step_template.file, text, rule)
    }

    fn list(&mut self, items: &[Text], rule: TextRule) -> Result<Vec<String>, String> {
        let file = &self.step_template.file;
        let mut all = Vec::new();
        for item in items {
            if !engine::is_template(&item.source) {
                all.push(item.source.clone());
                continue;
            }
            all.extend(self.value(file, item, rule, |engine, context, limits| {
                values::list(item, rule, engine, context, limits)
            })?);
        }
        Ok(all)
    }

    fn entries(
        &mut self,
        entries: &Entries,
        keys: TextRule,
        values: TextRule,
    ) -> Result<Vec<(String, String)>, String> {
        let file = &self.step_template.file;
        match entries {
            Entries::Each(entries) => entries
                .iter()
                .map(|(key, value)| Ok((key.clone(), self.text(value, values)?)))
                .collect(),
            Entries::Whole(text) => self.value(file, text, values, |engine, context, limits| {
                values::map(text, keys, values, engine, context, limits)
            }),
        }
    }

    fn template(&mut self, file: &str, text: &Text) -> Result<String, String> {
        self.text_in(file, text, TextRule::secret(Rule::Any))
    }

    fn has_changed(&self, places: &[u32]) -> bool {
        self.follows_changes && self.inputs.result(places)["changed"] == true
    }

    fn limits(&self) -> &Limits {
        self.limits
    }

    fn at_step(&self, cause: &str) -> String {
        format!(
            "{}:{}: {cause}",
            self.step_template.file, self.step_template.line
        )
    }
}
