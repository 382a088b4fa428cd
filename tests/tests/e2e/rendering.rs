//! What templates may cost, what they see of a node, and what of them reaches the log.

use dialhome_tests::wait_until;

use crate::fleet::Fleet;
use crate::rig::{Rig, assert_contains};
use crate::secrets;

fn bomb(element: &str, size: &str) -> String {
    let list = format!("[[[{element}]*{size}]*{size}]*{size}");
    format!("run: [echo, \"${{{{ {list} == {list} }}}}\"]")
}

#[test]
fn an_expression_that_asks_too_much_is_refused_or_fails_its_step_and_other_work_goes_on() {
    let mut rig = Rig::start();
    for step in [bomb("1", "99999"), bomb("node.facts.cpus", "99999")] {
        for verb in ["check", "apply"] {
            rig.server
                .cli(&[verb, &rig.plan(&[&step])])
                .exits(2)
                .says("too much");
        }
    }
    // Nobody can know its size until the step before it has run.
    let late = bomb("1", "(steps.size.exit_code * 999 + 1)");
    let run = rig.submit(&[
        "{ name: size, run: exit 99, continue_on_error: true }",
        &late,
    ]);
    rig.finish(&run)
        .has("status", ["failed", "failed"])
        .says(2, "too much");
    rig.server.restart();
    rig.shell("true").ok();
}

#[test]
fn whatever_is_rendered_from_a_secret_is_masked() {
    let rig = Rig::start();
    secrets::set(&rig.server, "it's \"sesame\"", &["pw"]).ok();
    let steps = ["b64encode", "tojson", "quote", "upper", "reverse"].map(|filter| {
        format!("{{ run: 'printf \"<%s>\" \"$P\"', env: {{ P: \"${{{{ secrets.pw | {filter} }}}}\" }} }}")
    });
    let run = rig.apply(&steps.each_ref().map(String::as_str)).succeeded();
    for step in 1..=steps.len() {
        assert_eq!(rig.output(&run, step), "<***>");
    }
    rig.work
        .write("json", r#"{"number": 99887766, "pin": "a1b2"}"#);
    let run = rig.apply(&[
        "{ run: cat WORK/json, capture: { name: c, secret: true, format: json } }",
        "{ run: echo $A $B, env: { A: '${{ node.outputs.c.number }}', B: '${{ node.outputs.c.pin }}' } }",
    ]);
    assert_eq!(rig.output(&run, 2), "*** ***\n");
}

#[test]
fn a_var_that_says_no_in_any_spelling_keeps_a_step_from_running() {
    let fleet = Fleet::of(&["db1"]);
    for word in ["False", "FALSE", "no", "off", "0"] {
        fleet
            .server
            .folder
            .write("vars.yaml", format!("wipe: {word}\n"));
        let plan = "target: all\nvars: { wipe: false }\nsteps:\n  - { run: MARK wiped, if: vars.wipe and true }";
        fleet.apply(plan, &["--var-file", "vars.yaml"]).ok();
        assert_eq!(fleet.ledger(), "", "{word}");
    }
}

#[test]
fn facts_follow_what_the_plan_has_done() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    let show = "run: [echo, '${{ node.facts.hostname }}']";
    rig.server.folder.write(
        "rename.yaml",
        format!("steps:\n- run: hostname third\n- {show}"),
    );
    let run = rig.apply(&[
        "run: hostname second",
        show,
        // It is decided once, so all its steps run.
        "{ include: rename.yaml, if: node.facts.hostname == 'second' }",
    ]);
    let run = run.has("status", ["succeeded"; 4]);
    assert_eq!(
        [rig.output(&run, 2), rig.output(&run, 4)],
        ["second\n", "third\n"]
    );
    assert_eq!(rig.server.node("web-1")["facts"]["hostname"], "third");

    let run = rig.apply(&["run: hostname fourth", "{ run: 'true', if: false }", show]);
    assert_eq!(rig.output(&run, 3), "fourth\n");
    rig.submit(&["run: hostname fifth", "run: sleep 600"]);
    wait_until("the server knows it in the middle of the plan", || {
        rig.server.node("web-1")["facts"]["hostname"] == "fifth"
    });
}

#[test]
fn a_step_is_told_that_nobody_answers_questions() {
    let rig = Rig::start();
    let run = rig.apply(&[
        "run: printenv DEBIAN_FRONTEND",
        "{ run: printenv DEBIAN_FRONTEND, env: { DEBIAN_FRONTEND: teletype } }",
    ]);
    assert_contains(&rig.output(&run, 1), "noninteractive");
    assert_contains(&rig.output(&run, 2), "teletype");
}
