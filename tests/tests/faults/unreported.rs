//! Steps that ran while the server was down, and whose results never reach it.

use std::fs;

use dialhome_tests::wait_until;

use crate::rig::{NODE, Rig};

/// Leaves the server and the agent stopped, with `b` and `c` done and unreported.
fn finish_unheard(rig: &mut Rig) -> String {
    let run = rig.begin_plan();
    rig.server.kill();
    rig.open_gate();
    rig.wait_for_ledger("a b c");
    wait_until("the agent has the last result", || {
        rig.agent.log().matches("step succeeded").count() == 3
    });
    rig.agent.kill();
    run
}

#[test]
fn they_are_interrupted_once_their_node_is_removed_revoked_or_replaced() {
    for verb in ["remove", "revoke", "replace"] {
        let mut rig = Rig::start();
        let run = finish_unheard(&mut rig);
        rig.server.restart();
        let _rebuilt = match verb {
            "replace" => Some(rig.server.join_with(NODE, &["--name", NODE, "--replace"])),
            _ => {
                rig.server.cli(&["node", verb, NODE]).ok();
                None
            }
        };
        rig.ends(&run, &["succeeded", "interrupted", "interrupted"]);
    }
}

#[test]
fn none_is_skipped_or_run_again_after_a_bit_of_the_journal_has_flipped() {
    for tenth in 0..10 {
        let mut rig = Rig::start();
        let run = finish_unheard(&mut rig);
        let path = rig.agent.state_dir.join("journal");
        let mut journal = fs::read(&path).unwrap();
        let place = journal.len() * (2 * tenth + 1) / 20;
        journal[place] ^= 4;
        fs::write(&path, journal).unwrap();

        rig.server.restart();
        rig.start_agent();
        let ended = rig.server.finish(&run);
        for step in ended["steps"].as_array().unwrap() {
            assert!(
                step["status"] == "succeeded" || step["status"] == "interrupted",
                "byte {place}: {ended:#}"
            );
        }
        rig.assert_nothing_ran_but("a b c");
    }
}
