//! The actions that compare a node with a plan. What needs a kernel of its own is in the VM suite.

mod accounts;
mod archives;
mod commands;
mod contract;
mod downloads;
mod edits;
mod paths;
mod repositories;
mod requests;

use dialhome_shared::id::Sha256;
use dialhome_tests::{has_program, require};

use crate::rig::{Ended, Rig};

fn has_nginx() -> bool {
    require("nginx", has_program("nginx"))
}

fn sha256(content: impl AsRef<[u8]>) -> String {
    Sha256::of(content.as_ref()).to_string()
}

#[track_caller]
fn changes_once(rig: &Rig, step: &str) {
    rig.apply(&[step]).succeeded().has("changed", [true]);
    rig.apply(&[step]).succeeded().has("changed", [false]);
}

/// The step fails with these words, and changes nothing in `WORK`.
#[track_caller]
fn refuses(rig: &Rig, step: &str, words: &str) -> Ended {
    let list = "cd WORK; find . -printf '%p %y %m %U %l\\n' | sort; find . -type f -exec cksum {} + | sort";
    let before = rig.shell(list).ok().text();
    let ended = rig.apply(&[step]).has("status", ["failed"]);
    assert_eq!(rig.shell(list).ok().text(), before, "{step}");
    ended.says(1, words).has("changed", [false])
}

/// `check` refuses the step with these words.
#[track_caller]
fn is_no_plan(rig: &Rig, step: &str, words: &str) {
    let checked = rig.server.cli(&["check", &rig.plan(&[step])]);
    checked.exits(2).says(words);
}
