//! Makes up a name for a step that has none, with its templates rendered as far as they are the same for all nodes.

use super::Checker;
use super::state::Needs;
use crate::plan::engine::{self, Form};
use crate::plan::step_template::NameTemplate;
use crate::plan::tree::{Data, Node};
use crate::plan::{keys, names, scan};
use crate::step::syntax::{Rule, Text};

impl Checker<'_> {
    /// Also gives what renders the rest for each node. `suffix` names the item of `for_each`.
    pub(super) fn made_up_name(
        &mut self,
        action: &str,
        value: &Node,
        suffix: &str,
    ) -> (String, Option<NameTemplate>) {
        let typed = subject(action, value);
        let names_item = typed.iter().any(|word| {
            let references = scan::references(word, Form::Inline).unwrap_or_default();
            references
                .iter()
                .filter_map(|path| path.first())
                .any(|(name, _)| name == "item")
        });
        let rendered: Vec<Option<String>> = typed.iter().map(|word| self.known(word)).collect();
        let is_known = rendered.iter().all(Option::is_some);
        let words = typed.iter().zip(rendered);
        let words: Vec<String> = words
            .map(|(typed, rendered)| rendered.unwrap_or_else(|| typed.clone()))
            .collect();
        let own_suffix = if names_item { "" } else { suffix };
        let template = (!is_known).then(|| NameTemplate {
            prefix: self.frame.prefix.clone(),
            action: action.to_owned(),
            subject: typed.into_iter().map(plain_text).collect(),
            suffix: own_suffix.to_owned(),
        });
        let name = names::made_up(action, &words.join(" "));
        (name + if is_known { own_suffix } else { suffix }, template)
    }

    fn known(&mut self, word: &str) -> Option<String> {
        if !engine::is_template(word) {
            return Some(word.to_owned());
        }
        self.analyze(word, Form::Inline)
            .ok()
            .filter(|needs| *needs == Needs::Vars)?;
        let context = self.context();
        names::word(word, &mut self.names_engine, &context)
    }
}

fn plain_text(source: String) -> Text {
    Text {
        source,
        rule: Rule::Any,
        line: 0,
        keeps_lines: false,
    }
}

/// The value of the action's first key that is given. No such key may hold a secret.
fn subject(action: &str, value: &Node) -> Vec<String> {
    let keys = keys::table_of(action).map_or(&[][..], |table| table.keys);
    let first = keys
        .iter()
        .find_map(|key| Some((key.name, value.get(key.name)?)));
    match (first, &value.data) {
        _ if action == "reboot" => Vec::new(),
        (Some(("cloud_init", _)), _) => vec!["cloud-init".to_owned()],
        (Some((key @ "headroom", _)), _) => vec![key.to_owned()],
        (None, Data::Map(entries)) => entries.iter().map(|entry| entry.key.to_string()).collect(),
        _ => {
            let items = first.map_or(value, |(_, node)| node).one_or_many();
            items
                .iter()
                .filter_map(Node::text)
                .map(str::to_owned)
                .collect()
        }
    }
}
