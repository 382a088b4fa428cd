//! Points from a command that does not exist to the one that was meant.

use clap::error::{ContextKind, ErrorKind};

/// What people type from habit, and what does it here.
const MEANT: &[(&[&str], &str)] = &[
    (
        &["ssh"],
        "`dialhome shell NODE` opens a terminal, and `dialhome run NODE -- COMMAND` runs a command",
    ),
    (
        &["scp", "rsync", "copy"],
        "`dialhome cp` copies files to and from a node",
    ),
    (
        &["exec"],
        "`dialhome run SELECTOR -- COMMAND` runs a command",
    ),
    (
        &["tunnel", "port-forward"],
        "`dialhome forward` forwards a local port through a node",
    ),
    (
        &["ls", "list", "hosts", "node list", "node ls"],
        "`dialhome nodes` lists the nodes",
    ),
    (
        &["node rm", "node delete"],
        "`dialhome node retire NODE` or `dialhome node remove NODE` removes a node",
    ),
    (
        &["node add", "node create"],
        "`dialhome bootstrap` prints the user-data with which a new machine joins",
    ),
    (
        &["node ssh", "node shell"],
        "`dialhome shell NODE` opens a terminal",
    ),
    (
        &["status"],
        "`dialhome nodes` lists the nodes, and `dialhome why` says what is wrong",
    ),
];

/// `words` are the command line's, without the program's name.
pub fn advice(error: &clap::Error, words: &[String]) -> Option<String> {
    if error.kind() != ErrorKind::InvalidSubcommand {
        return None;
    }
    let unknown = error.get(ContextKind::InvalidSubcommand)?.to_string();
    let before = words.iter().take_while(|word| **word != unknown);
    let command = crate::command();
    let parent = before
        .filter(|word| command.find_subcommand(word).is_some())
        .last();
    let typed = parent.map_or(unknown.clone(), |parent| format!("{parent} {unknown}"));
    let (_, meant) = MEANT.iter().find(|(habits, _)| habits.contains(&&*typed))?;
    Some(format!("there is no `dialhome {typed}`; {meant}"))
}
