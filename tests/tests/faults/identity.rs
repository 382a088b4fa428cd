//! Clones, name clashes, stolen tokens and enrolments that are cut short.

use dialhome_tests::proxy::{Fault, Side};
use dialhome_tests::{Agent, Server, wait_for, wait_until};
use serde_json::Value;

use crate::rig::{NODE, Rig, copy_folder, mark, warning};

fn nodes(server: &Server) -> Vec<Value> {
    server.api().list("/v1/nodes")
}

fn wait_for_newcomer(server: &Server, old: &Value) -> Value {
    wait_for("a second node is online", || {
        nodes(server)
            .into_iter()
            .find(|node| node["id"] != old["id"] && node["status"] == "online")
    })
}

/// It dials past the proxy, which therefore sees only the original.
fn start_clone(rig: &Rig, token: &str) -> Agent {
    let clone = Agent::new(&rig.server.url(), token, NODE);
    copy_folder(&rig.agent.state_dir, &clone.state_dir);
    clone.launch()
}

#[test]
fn a_clone_with_no_good_token_is_named_and_kept_out() {
    let rig = Rig::start();
    let link = rig.link();
    let clone = start_clone(&rig, &rig.agent.token);
    clone.wait_for_log("clone");
    wait_until("the clone is reported", || {
        warning(&rig.server.node(NODE), "clone_suspected").is_some()
    });
    wait_until("the clone's token is refused", || {
        rig.server
            .api()
            .list("/v1/refusals")
            .iter()
            .any(|refusal| refusal["code"] == "token_spent")
    });
    rig.assert_nothing_ran_but("");
    assert_eq!(nodes(&rig.server).len(), 1);
    assert!(link.is_working(), "the original lost its link");
}

#[test]
fn a_clone_with_a_good_token_joins_as_a_new_node() {
    let rig = Rig::start();
    let original = rig.server.node(NODE);
    let link = rig.link();
    let _clone = start_clone(&rig, &rig.server.token(&[]));
    assert_ne!(wait_for_newcomer(&rig.server, &original)["name"], NODE);
    rig.assert_nothing_ran_but("");
    assert_eq!(rig.server.node(NODE)["id"], original["id"]);
    assert!(link.is_working(), "the original lost its link");
}

#[test]
fn two_machines_with_one_hostname_and_machine_id_are_two_nodes() {
    let server = Server::start();
    let token = server.token(&["--uses", "2"]);
    let _twins = [(); 2].map(|()| Agent::new(&server.url(), &token, "").launch());
    server
        .cli(&["wait", "all", "--count", "2", "--timeout", "1m"])
        .ok();
    wait_until("both have sent facts", || {
        nodes(&server)
            .iter()
            .all(|n| n["facts"]["hostname"].is_string())
    });
    let both = nodes(&server);
    assert_eq!(both[0]["facts"]["hostname"], both[1]["facts"]["hostname"]);
    assert_ne!(both[0]["id"], both[1]["id"]);
    assert_ne!(both[0]["name"], both[1]["name"]);
}

#[test]
fn a_rebuilt_machine_joins_beside_the_old_one_and_is_flagged() {
    let mut rig = Rig::start();
    rig.kill_agent();
    let old = rig.server.node(NODE);
    let _rebuilt = rig.server.agent(NODE).launch();
    let new = wait_for_newcomer(&rig.server, &old);
    assert!(new["name"].as_str().unwrap().starts_with("n1-"), "{new}");
    assert!(warning(&new, "name_clash").is_some(), "{new}");
    assert_eq!(rig.server.node(NODE)["id"], old["id"]);
}

#[test]
fn a_rebuilt_machine_takes_its_name_back_with_a_replace_token() {
    let mut rig = Rig::start();
    rig.kill_agent();
    let old = rig.server.node(NODE);
    let token = rig.server.token(&["--name", NODE, "--replace"]);
    let _rebuilt = Agent::new(&rig.server.url(), &token, NODE).launch();
    assert_eq!(wait_for_newcomer(&rig.server, &old)["name"], NODE);
    assert_eq!(
        rig.server.node(old["id"].as_str().unwrap())["status"],
        "revoked"
    );
    rig.assert_nothing_ran_but("");
}

#[test]
fn a_spent_token_is_refused_and_logged_without_its_secret() {
    let rig = Rig::start();
    let second = Agent::new(&rig.server.url(), &rig.agent.token, "second").launch();
    let refusal = wait_for("the refusal is listed", || {
        rig.server.api().list("/v1/refusals").pop()
    });
    assert_eq!(refusal["code"], "token_spent");
    let cause = format!(
        "token {} is spent",
        rig.agent.token.split('-').nth(1).unwrap()
    );
    rig.server.wait_for_log(&cause);
    second.wait_for_log(&cause);
    let secret = rig.agent.token.split('-').nth(2).unwrap();
    assert!(!rig.server.log().contains(secret) && !second.log().contains(secret));
    assert_eq!(nodes(&rig.server).len(), 1);
}

#[test]
fn an_enrolment_whose_reply_is_lost_succeeds_on_the_same_use_of_the_token() {
    // Shorter than the welcome, so that the cut which first lets the hello through also loses the reply.
    const STRIDE: usize = 40;
    let mut rig = Rig::new(Server::new(), "");
    let mut allowed = 0;
    let mut cuts_after_enrolling = 0;
    while cuts_after_enrolling < 6 {
        allowed += STRIDE;
        let cuts = |rig: &Rig| rig.proxy.hits().values().sum::<u64>();
        let before = cuts(&rig);
        rig.proxy
            .set_fault_for_new_links(Some(Fault::CutAfter(Side::Server, allowed)));
        rig.agent.restart();
        wait_until("the link is cut", || cuts(&rig) > before);
        rig.agent.kill();
        cuts_after_enrolling += nodes(&rig.server).len();
    }
    rig.proxy.set_fault_for_new_links(None);
    rig.start_agent();
    rig.run(&mark("joined")).ok();
    assert_eq!(nodes(&rig.server).len(), 1);
    assert_eq!(rig.server.api().list("/v1/tokens")[0]["used"], 1);
    assert_eq!(rig.server.api().list("/v1/refusals"), [] as [Value; 0]);
}

#[test]
fn a_clone_made_in_the_middle_of_a_plan_takes_no_part_in_it() {
    let rig = Rig::start();
    let original = rig.server.node(NODE);
    let run = rig.begin_plan();
    let _clone = start_clone(&rig, &rig.server.token(&[]));
    let newcomer = wait_for_newcomer(&rig.server, &original);
    rig.open_gate();
    rig.assert_plan_survives(&run);
    rig.server
        .cli(&["run", newcomer["name"].as_str().unwrap(), "--", "true"])
        .ok();
    rig.assert_nothing_ran_but("a b c");
}

#[test]
fn a_clone_that_carries_a_replace_token_does_not_displace_its_original() {
    let mut rig = Rig::new(Server::new(), "");
    rig.agent.token = rig
        .server
        .token(&["--name", NODE, "--replace", "--uses", "unlimited"]);
    let rig = rig.join();
    let original = rig.server.node(NODE);
    let _clone = start_clone(&rig, &rig.agent.token);
    assert_ne!(wait_for_newcomer(&rig.server, &original)["name"], NODE);
    assert_eq!(rig.server.node(NODE)["id"], original["id"]);
    rig.assert_nothing_ran_but("");
}

#[test]
fn a_revoked_node_starts_no_further_step() {
    let rig = Rig::start();
    let run = rig.begin_plan();
    rig.server.cli(&["node", "revoke", NODE]).ok();
    // The server cannot know how far the node gets before it hears.
    rig.ends(&run, &["succeeded", "interrupted", "interrupted"]);
    rig.agent.wait_for_log("refused this node");
    rig.open_gate();
    let steps = rig.agent.state_dir.join("steps");
    wait_until("the node has closed the job", || {
        steps.read_dir().unwrap().count() == 0
    });
    assert_eq!(rig.ledger(), "a b");
}
