//! `dialhome upgrade`, on agents that no init system watches.

use std::fs;

use dialhome_tests::{binary, process, wait_until};

use crate::fleet::Fleet;
use crate::rig::UNTIL_GO;

fn released() -> Vec<u8> {
    fs::read(binary("dialhome-agent")).unwrap()
}

/// Each agent runs from a file of its own.
fn fleet_of(names: &[&str]) -> Fleet {
    let mut fleet = Fleet::of(&[]);
    for name in names {
        let mut agent = fleet.expect(name, &[]);
        agent.program = agent
            .folder
            .write_executable("bin/dialhome-agent", released())
            .into();
        fleet.admit(agent);
    }
    fleet
}

/// Both its file and its process, which must be home.
#[track_caller]
fn assert_runs(fleet: &Fleet, name: &str, agent: &[u8]) {
    let supervisor = fleet
        .server
        .cli(&["run", name, "--", "cat /proc/$PPID/exe | sha256sum"])
        .ok();
    supervisor.prints(&dialhome_shared::id::Sha256::of(agent).to_string());
    assert!(fs::read(&fleet.agents[name].program).unwrap() == agent);
    assert_eq!(
        fs::read_dir(fleet.agents[name].folder.join("bin"))
            .unwrap()
            .count(),
        1
    );
}

#[test]
fn a_running_step_survives_an_upgrade() {
    let fleet = fleet_of(&["web1"]);
    let apply = fleet.begin(
        &format!("target: all\nsteps:\n- run: MARK a; {UNTIL_GO}; echo done\n- run: MARK b"),
        &[],
    );
    fleet.wait_for_mark("a:web1");
    let new = [&released()[..], b"a later release"].concat();
    let upgrade = [
        "upgrade",
        "all",
        "--agent",
        &fleet.server.folder.write("new", &new),
    ];
    fleet
        .server
        .cli(&upgrade)
        .ok()
        .says("now runs dialhome-agent");
    fleet.work.write("go", "");
    apply.finish().ok().prints("done");
    assert_eq!(fleet.ledger(), "a:web1 b:web1");
    assert_runs(&fleet, "web1", &new);
    let agent = fleet.agents["web1"].pid();
    wait_until("the agent has reaped its old supervisors", || {
        process::with_descendants(&[agent]) == [agent]
    });

    fleet
        .server
        .cli(&upgrade)
        .ok()
        .says("runs this agent already");
    fleet.server.cli(&["upgrade", "all"]).ok();
    assert_runs(&fleet, "web1", &released());
}

#[test]
fn an_agent_that_cannot_start_halts_the_rollout_at_its_first_node() {
    let fleet = fleet_of(&["web1", "web2"]);
    let old = released();
    let upgrade = |bytes: &[u8]| {
        fleet.server.cli(&[
            "upgrade",
            "all",
            "--agent",
            &fleet.server.folder.write("new", bytes),
        ])
    };
    upgrade(&old[..old.len() / 8])
        .exits(1)
        .says("rolled back: the new agent cannot start")
        .says("Never touched: web2");
    upgrade(&fs::read("/bin/true").unwrap())
        .exits(1)
        .says("it is not dialhome-agent");
    upgrade(b"<html>Not Found</html>").exits(2).says("not a");
    assert_runs(&fleet, "web1", &old);
}

#[test]
fn an_agent_that_cannot_get_home_is_rolled_back() {
    let fleet = fleet_of(&["web1"]);
    let old = released();
    let mut lost = old.clone();
    let route = dialhome_shared::wire::PATH.as_bytes();
    for at in (0..old.len()).filter(|at| old[*at] == b'/' && old[*at..].starts_with(route)) {
        lost[at + 1] = b'x';
    }
    let file = fleet.server.folder.write("lost", lost);
    fleet
        .server
        .cli(&["upgrade", "all", "--agent", &file, "--within", "3s"])
        .exits(1)
        .says("rolled back: the new agent did not connect in 3s");
    assert_runs(&fleet, "web1", &old);
}
