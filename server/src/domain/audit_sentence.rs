//! Says in a sentence what an entry of the audit log records.

use dialhome_shared::api::{AuditEntry, NewToken};
use dialhome_shared::text;

/// By action. `{node}` and `{detail}` stand for the entry's; a detail that has no place follows in brackets.
const SENTENCES: &[(&str, &str)] = &[
    ("console.link", "made a sign-in link for the console"),
    ("console.sign_in", "signed in to the console"),
    ("console.sign_out", "signed out of the console"),
    ("copy.fetched", "downloaded {detail}, fetched from {node}"),
    ("copy.from", "began to copy {detail} from {node}"),
    ("copy.from.end", "ended a copy from {node} {detail}"),
    ("copy.to", "began to copy {detail} on {node}"),
    ("copy.to.end", "ended a copy to {node} {detail}"),
    ("node.approve", "approved {node}"),
    ("node.change", "changed {node}: {detail}"),
    ("node.cut_off", "disconnected {node}: {detail}"),
    ("node.join", "let {node} join {detail}"),
    ("node.new_key", "accepted a new key from {node}"),
    ("node.remove", "removed {node}"),
    ("node.retire", "began to retire {node} {detail}"),
    ("node.revoke", "revoked {node}"),
    ("node.rotate_key", "asked {node} to replace its key"),
    ("operator.create", "added the operator {detail}"),
    ("operator.revoke", "revoked the operator {detail}"),
    ("operator.sign_in", "signed in {detail}"),
    ("refused.left_out", "counted {detail}"),
    ("run.cancel", "cancelled {detail}"),
    ("run.create", "ran {detail}"),
    ("run.drift", "started a drift check of {detail}"),
    ("run.dry", "started a dry run of {detail}"),
    ("run.retry", "retried {detail}"),
    ("schedule.create", "made the schedule: {detail}"),
    ("schedule.remove", "removed the schedule: {detail}"),
    ("schedule.stop", "stopped the schedule: {detail}"),
    ("secret.remove", "removed the secret {detail}"),
    ("secret.set", "set the secret {detail}"),
    (
        "session.exec",
        "began an interactive command on {node}: {detail}",
    ),
    (
        "session.exec.end",
        "ended an interactive command on {node} {detail}",
    ),
    (
        "session.forward",
        "opened a connection through {node} to {detail}",
    ),
    (
        "session.forward.end",
        "closed a connection through {node} {detail}",
    ),
    ("session.shell", "opened a shell on {node} {detail}"),
    ("session.shell.end", "closed a shell on {node} {detail}"),
    ("token.revoke", "revoked the join token {detail}"),
];

pub fn sentence(entry: &AuditEntry) -> String {
    let AuditEntry { action, detail, .. } = entry;
    let what = match (action.as_str(), &entry.operator) {
        ("refused", Some(_)) => format!("was refused {detail}"),
        ("refused", None) => format!("refused access: {detail}"),
        ("secret.read", _) if entry.run.is_some() => "read the secret outputs of a run".to_owned(),
        ("secret.read", _) => format!("read the secret {detail}"),
        ("token.create", _) => token(detail),
        _ => from_table(entry),
    };
    let who = entry.operator.as_deref().unwrap_or("The server");
    format!("{who} {}", what.trim_end())
}

fn from_table(entry: &AuditEntry) -> String {
    let AuditEntry { action, detail, .. } = entry;
    let found = SENTENCES.iter().find(|(known, _)| known == action);
    let pattern = found.map_or_else(
        || format!("did {action}"),
        |(_, pattern)| (*pattern).to_owned(),
    );
    // A name has no braces, so this order keeps a detail from being read as a pattern.
    let text = pattern.replace("{node}", entry.node.as_deref().unwrap_or("a node"));
    match pattern.contains("{detail}") {
        true => text.replace("{detail}", detail),
        false if detail.is_empty() => text,
        false => format!("{text} ({detail})"),
    }
}

/// The detail is the token's ID and then its terms in JSON, which a long list of labels leaves cut short.
fn token(detail: &str) -> String {
    let (id, json) = detail.split_once(' ').unwrap_or((detail, ""));
    let Ok(terms) = serde_json::from_str::<NewToken>(json) else {
        return format!("made the join token {id}");
    };
    let whom = match (&terms.name, terms.uses) {
        (Some(name), _) if terms.replace => format!("a machine that replaces {name}"),
        (Some(name), _) => name.clone(),
        (None, Some(uses)) => text::count(uses as usize, "machine"),
        (None, None) => "any number of machines".to_owned(),
    };
    let labels = Vec::from_iter(
        terms
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}")),
    );
    let parts = [
        Some(format!("made the join token {id} for {whom}")),
        (!labels.is_empty()).then(|| format!("labelled {}", labels.join(" and "))),
        (!terms.from.is_empty()).then(|| format!("only from {}", terms.from.join(" or "))),
        terms.approval.then(|| "needing approval".to_owned()),
        terms
            .ephemeral
            .map(|span| format!("removed after {span} offline")),
        Some(terms.ttl.map_or("never expiring".to_owned(), |ttl| {
            format!("valid for {ttl}")
        })),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(action: &str, detail: &str) -> String {
        sentence(&AuditEntry {
            operator: Some("ana".to_owned()),
            action: action.to_owned(),
            node: Some("web-1".to_owned()),
            detail: detail.to_owned(),
            ..AuditEntry::default()
        })
    }

    #[test]
    fn a_tokens_terms_are_words_and_never_json() {
        assert_eq!(
            said(
                "token.create",
                r#"1f {"labels":{"role":"web"},"uses":null,"approval":true}"#
            ),
            "ana made the join token 1f for any number of machines, labelled role=web, needing approval, valid for 1d"
        );
        assert_eq!(
            said("token.create", r#"1f {"labels":{"ro…"#),
            "ana made the join token 1f"
        );
    }

    #[test]
    fn no_detail_is_lost_or_read_as_a_pattern() {
        assert_eq!(
            said("node.remove", "retired"),
            "ana removed web-1 (retired)"
        );
        assert_eq!(said("run.create", "echo {node}"), "ana ran echo {node}");
        assert_eq!(said("new.thing", "x"), "ana did new.thing (x)");
    }

    #[test]
    fn each_action_in_the_docs_has_a_sentence() {
        let page = include_str!("../../../docs/access.md");
        let (_, table) = page.split_once("## The audit log").unwrap();
        let mut count = 0;
        for row in table.lines().filter(|line| line.starts_with("| `")) {
            let cells = Vec::from_iter(row.split('|'));
            let words = |cell: &'static str| cell.split('`').skip(1).step_by(2);
            for kind in words(cells[1]) {
                for verb in words(cells[2]).filter(|verb| !verb.contains('.') && *verb != kind) {
                    let action = format!("{kind}.{verb}");
                    assert!(!said(&action, "").contains("did "), "{action}");
                    count += 1;
                }
            }
        }
        assert!(count > 25, "{count}");
    }
}
