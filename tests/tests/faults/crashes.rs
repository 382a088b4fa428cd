//! `kill -9` of each program, and power cuts.

use std::fs;

use dialhome_tests::process::{self, Signal};
use dialhome_tests::{Agent, Background, Server, wait_for, wait_until};
use serde_json::json;

use crate::rig::{GATE, NODE, Rig, gated, mark};

#[test]
fn a_restarted_agent_picks_up_a_step_that_still_runs() {
    let mut rig = Rig::start();
    let run = rig.begin_plan();
    rig.kill_agent();
    rig.start_agent();
    rig.open_gate();
    rig.assert_plan_survives(&run);
}

#[test]
fn a_step_that_ends_while_its_agent_is_dead_keeps_its_result() {
    let mut rig = Rig::start();
    let run = rig.submit(json!([format!("{}; exit 42", gated("a"))]));
    rig.wait_for_ledger("a");
    rig.kill_agent();
    rig.open_gate();
    wait_until("the step ends", || rig.agent.supervisors().is_empty());
    rig.start_agent();
    assert_eq!(rig.ends(&run, &["failed"])[0]["exit_code"], 42);
    assert_eq!(rig.logs(&run, 1).text(), "before\nafter\n");
    rig.assert_nothing_ran_but("a");
}

#[test]
fn a_step_that_restarts_the_agent_runs_once() {
    let mut rig = Rig::start();
    let stop = format!("{}; kill {}; {GATE}", mark("b"), rig.agent.pid());
    let run = rig.submit(json!([mark("a"), stop, mark("c")]));
    rig.agent.wait_for_exit();
    rig.start_agent();
    rig.open_gate();
    rig.ends(&run, &["succeeded"; 3]);
    assert_eq!(rig.ledger(), "a b c");
}

#[test]
fn a_second_agent_on_one_state_folder_is_refused() {
    let rig = Rig::start();
    let mut second = Agent::new(&rig.server.url(), "", NODE);
    second.state_dir = rig.agent.state_dir.clone();
    second.restart();
    assert_eq!(second.wait_for_exit().code(), Some(1));
    assert!(
        second.log().contains(rig.agent.state_dir.to_str().unwrap()),
        "{}",
        second.log()
    );
    rig.assert_nothing_ran_but("");
    assert_eq!(rig.proxy.dials(), 1);
}

#[test]
fn steps_go_on_while_the_server_is_dead() {
    let mut rig = Rig::start();
    let run = rig.begin_plan();
    rig.server.kill();
    rig.open_gate();
    rig.wait_for_ledger("a b c");
    rig.server.restart();
    rig.assert_plan_survives(&run);
}

#[test]
fn the_cli_follows_a_command_through_a_restart_of_the_server() {
    let mut rig = Rig::start();
    let cli = Background::start(&mut rig.command(&[], &format!("{}; exit 9", gated("a"))));
    cli.wait_for_text("before");
    rig.server.kill();
    rig.open_gate();
    rig.server.restart();
    assert_eq!(cli.finish().exits(9).text(), "before\nafter\n");
    assert_eq!(rig.ledger(), "a");
}

#[test]
fn a_plan_outlives_the_cli_that_applied_it() {
    let rig = Rig::start();
    let plan = rig.work.write(
        "plan.json",
        rig.plan_text(json!([mark("a"), gated("b"), mark("c")])),
    );
    let cli = rig.server.cli_in_background(&["apply", &plan]);
    rig.wait_for_ledger("a b");
    cli.signal(Signal::SIGKILL);
    cli.finish().exits(137);
    rig.open_gate();
    let run = rig.server.api().list("/v1/runs")[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    rig.server.cli(&["watch", &run]).ok();
    rig.assert_plan_survives(&run);
}

fn kill_supervisor(rig: &Rig) {
    let supervisors = rig.agent.supervisors();
    assert!(!supervisors.is_empty());
    supervisors
        .into_iter()
        .for_each(|pid| process::signal(pid, Signal::SIGKILL));
}

#[test]
fn a_step_whose_supervisor_is_killed_is_interrupted() {
    let rig = Rig::start();
    let run = rig.begin_plan();
    kill_supervisor(&rig);
    rig.ends(&run, &["succeeded", "interrupted", "skipped"]);
    rig.server
        .cli(&["watch", &run])
        .exits(1)
        .says("interrupted");
    rig.assert_nothing_ran_but("a b");
}

#[test]
fn a_step_starts_even_if_the_supervisor_that_waited_for_it_was_killed_or_stopped() {
    for fault in [Signal::SIGKILL, Signal::SIGSTOP] {
        let rig = Rig::start();
        let run = rig.begin_plan();
        let is_for_c = |pid: &u32| {
            process::strings(*pid, "cmdline")
                .iter()
                .any(|word| word.ends_with(".2"))
        };
        let spare = wait_for("a supervisor waits for c", || {
            rig.agent.supervisors().into_iter().find(is_for_c)
        });
        process::signal(spare, fault);
        rig.open_gate();
        rig.assert_plan_survives(&run);
    }
}

#[test]
fn an_interrupted_step_that_may_be_retried_never_runs_beside_itself() {
    let rig = Rig::start();
    let text = format!(
        "echo $$ > pid$DIALHOME_ATTEMPT; {}",
        gated("try$DIALHOME_ATTEMPT")
    );
    let run = rig.submit(json!([{ "run": text, "on_interrupt": "retry", "retry_delay": "100ms" }]));
    rig.wait_for_ledger("try1");
    kill_supervisor(&rig);
    rig.wait_for_ledger("try1 try2");
    assert!(
        !process::is_alive(rig.pid("pid1")),
        "the first attempt still runs"
    );
    rig.open_gate();
    assert_eq!(rig.ends(&run, &["succeeded"])[0]["attempts"], 2);
}

#[test]
fn a_power_cut_interrupts_the_running_step_and_repeats_none() {
    let mut rig = Rig::start();
    let run = rig.begin_plan();
    rig.cut_power();
    rig.open_gate();
    rig.start_agent();
    rig.ends(&run, &["succeeded", "interrupted", "skipped"]);
    rig.assert_nothing_ran_but("a b");
}

#[test]
fn a_journal_torn_by_a_power_cut_loses_no_identity_and_repeats_no_step() {
    let tears: [fn(&mut Vec<u8>); 4] = [
        |journal| journal.truncate(journal.len() - 3),
        |journal| journal.iter_mut().rev().take(9).for_each(|byte| *byte = 0),
        |journal| journal.extend([0; 4096]),
        |journal| journal.extend_from_within(journal.len() - 21..journal.len() - 4),
    ];
    for tear in tears {
        let mut rig = Rig::start();
        let id = rig.server.node(NODE)["id"].clone();
        let run = rig.begin_plan();
        rig.cut_power();
        let path = rig.agent.state_dir.join("journal");
        let mut journal = fs::read(&path).unwrap();
        tear(&mut journal);
        fs::write(&path, journal).unwrap();

        rig.open_gate();
        rig.start_agent();
        rig.ends(&run, &["succeeded", "interrupted", "skipped"]);
        rig.kill_agent();
        rig.start_agent();
        rig.assert_nothing_ran_but("a b");
        assert_eq!(rig.server.node(NODE)["id"], id);
    }
}

#[test]
fn files_half_written_at_a_power_cut_are_passed_over() {
    let mut rig = Rig::new(Server::new(), "");
    let litter = |rig: &Rig| {
        rig.agent
            .folder
            .write("state/identity.json.new", "{\"version\":1,\"se");
        rig.agent.folder.write("state/journal.new", "");
    };
    litter(&rig);
    rig.start_agent();
    rig.run(&mark("a")).ok();
    rig.cut_power();
    litter(&rig);
    rig.start_agent();
    rig.assert_nothing_ran_but("a");
    assert_eq!(rig.server.api().list("/v1/nodes").len(), 1);
}
