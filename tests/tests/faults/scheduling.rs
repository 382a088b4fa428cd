//! Offline nodes, deadlines, order, cancelling and retries.

use dialhome_shared::api::IDEMPOTENCY_HEADER;
use dialhome_tests::{Background, wait_until};
use serde_json::json;

use crate::rig::{NODE, Rig, assert_says, mark};

#[test]
fn work_for_an_offline_node_waits_for_it_and_says_so() {
    let mut rig = Rig::start();
    rig.kill_agent();
    let cli = Background::start(&mut rig.command(&[], "echo here"));
    cli.wait_for_text("offline");
    rig.start_agent();
    assert_eq!(cli.finish().ok().text(), "here\n");
}

#[test]
fn work_past_its_start_deadline_never_runs() {
    let mut rig = Rig::start();
    rig.kill_agent();
    let run = rig.server.submit(
        &rig.plan_text(json!([mark("stale")])),
        &["--start-within", "1s"],
    );
    let step = &rig.ends(&run, &["timed_out"])[0];
    assert_eq!(step["attempts"], 0);
    rig.start_agent();
    rig.assert_nothing_ran_but("");
}

#[test]
fn the_start_deadline_also_holds_for_a_plan_queued_on_the_node() {
    let rig = Rig::start();
    let first = rig.begin_plan();
    let queued = rig.server.submit(
        &rig.plan_text(json!([mark("stale")])),
        &["--start-within", "1s"],
    );
    assert_says(&rig.ends(&queued, &["timed_out"])[0], "start");
    rig.open_gate();
    rig.assert_plan_survives(&first);
    rig.assert_nothing_ran_but("a b c");
}

#[test]
fn a_cancel_is_only_a_request_until_the_node_confirms_it() {
    let mut rig = Rig::start();
    let run = rig.begin_plan();
    rig.kill_agent();
    rig.server
        .api()
        .post(&format!("/v1/runs/{run}/cancel"), &json!({}))
        .expect(200);
    rig.server.restart();
    assert_eq!(rig.server.show(&run)["status"], "cancelling");
    assert_eq!(rig.steps(&run)[1]["status"], "cancelling");
    rig.start_agent();
    rig.ends(&run, &["succeeded", "cancelled", "cancelled"]);
    rig.assert_nothing_ran_but("a b");
}

#[test]
fn steps_that_finished_before_a_cancel_arrived_keep_their_true_result() {
    let rig = Rig::start();
    let run = rig.begin_plan();
    rig.proxy.refuse();
    rig.server
        .api()
        .post(&format!("/v1/runs/{run}/cancel"), &json!({}))
        .expect(200);
    rig.open_gate();
    rig.wait_for_ledger("a b c");
    wait_until("the last step ends", || rig.agent.supervisors().is_empty());
    rig.proxy.resume();
    rig.assert_plan_survives(&run);
}

#[test]
fn a_repeated_api_call_makes_no_second_run_even_after_a_crash() {
    let mut rig = Rig::start();
    let post = |rig: &Rig, name: &str| {
        let body =
            json!({ "plan": { "file": "p.json", "text": rig.plan_text(json!([mark(name)])) } });
        rig.server.api().call(
            "POST",
            "/v1/runs",
            &[(IDEMPOTENCY_HEADER, "k")],
            body.to_string().as_bytes(),
        )
    };
    let first = post(&rig, "a").expect(200);
    rig.server.restart();
    assert_eq!(post(&rig, "a").expect(200)["id"], first["id"]);
    post(&rig, "other").expect(409);
    rig.assert_nothing_ran_but("a");
}

#[test]
fn plans_take_turns_in_order_while_a_command_goes_straight_through() {
    let rig = Rig::start();
    rig.begin_plan();
    for name in ["d", "e", "f", "g"] {
        rig.submit(json!([mark(name)]));
    }
    rig.run(&mark("look")).ok();
    rig.open_gate();
    rig.assert_nothing_ran_but("a b look c d e f g");
}

#[test]
fn plans_issued_to_an_offline_node_keep_their_order() {
    let mut rig = Rig::start();
    rig.kill_agent();
    for name in ["a", "b", "c", "d", "e", "f"] {
        rig.submit(json!([mark(name)]));
    }
    rig.start_agent();
    rig.assert_nothing_ran_but("a b c d e f");
}

#[test]
fn retry_goes_on_from_the_failed_step_of_the_failed_node() {
    let rig = Rig::start();
    let _healthy = rig.server.join("n2");
    let note = |name| format!("echo {name} >> $DIALHOME_NODE");
    let check = format!("{}; [ -e gate ] || [ $DIALHOME_NODE = n2 ]", note("b"));
    let plan = rig
        .plan_text(json!([note("a"), check, note("c")]))
        .replace("\"n1\"", "\"all\"");
    let run = rig.server.submit(&plan, &[]);
    assert_eq!(rig.server.finish(&run)["status"], "failed");
    rig.open_gate();
    rig.server.cli(&["retry", &run]).ok();
    assert_eq!(rig.work.read(NODE), "a\nb\nb\nc\n");
    assert_eq!(rig.work.read("n2"), "a\nb\nc\n");
}
