//! Says whom a run waits for, whenever that changes.

use std::collections::BTreeMap;

use dialhome_shared::api::Waiting;
use dialhome_shared::text::some_names;

#[derive(Default)]
pub struct WaitingNotes(Vec<Waiting>);

impl WaitingNotes {
    /// One line for each reason that is new for some node.
    pub fn update(&mut self, now: &[Waiting]) -> Vec<String> {
        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for waiting in now.iter().filter(|waiting| !self.0.contains(waiting)) {
            by_reason
                .entry(&waiting.reason)
                .or_default()
                .push(&waiting.node);
        }
        self.0 = now.to_vec();
        by_reason
            .iter()
            .map(|(reason, nodes)| format!("Waiting for {}: {reason}", some_names(nodes)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_said_once() {
        let offline = ["a", "b"].map(|node| Waiting {
            node: node.into(),
            reason: "offline".into(),
        });
        let mut notes = WaitingNotes::default();
        assert_eq!(notes.update(&offline), ["Waiting for a, b: offline"]);
        assert!(notes.update(&offline[..1]).is_empty());
        assert_eq!(notes.update(&offline), ["Waiting for b: offline"]);
    }
}
