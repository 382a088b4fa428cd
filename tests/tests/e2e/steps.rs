//! The `run` and `script` actions, and the keys that any step takes.

use dialhome_tests::{is_root, require};

use crate::rig::{Rig, saved_on_windows};

#[test]
fn steps_run_in_order_and_a_failure_halts_the_rest() {
    let rig = Rig::start();
    rig.apply(&[
        "run: echo 1 >>WORK/order",
        "{ run: 'echo 2 >>WORK/order; exit 5', continue_on_error: true }",
        "run: echo 3 >>WORK/order; exit 6",
        "run: echo 4 >>WORK/order",
    ])
    .has("status", ["succeeded", "failed", "failed", "skipped"])
    .has(
        "exit_code",
        [Some(0), Some(5), Some(6), None].map(serde_json::Value::from),
    );
    assert_eq!(rig.work.read("order"), "1\n2\n3\n");
    rig.apply(&["{ run: 'false', continue_on_error: true }", "run: 'true'"])
        .succeeded();
}

#[test]
fn shell_text_stops_at_its_first_error_unless_another_shell_is_named() {
    let rig = Rig::start();
    rig.apply(&["run: false; touch WORK/after"])
        .has("status", ["failed"]);
    assert!(!rig.work.has("after"));
    rig.apply(&["run: false | true"]).has("status", ["failed"]);
    let run = rig
        .apply(&["{ run: 'basename $(head -zn1 /proc/$$/cmdline | tr -d \\\\0)', shell: sh }"])
        .succeeded();
    assert_eq!(rig.output(&run, 1), "sh\n");
}

#[test]
fn env_and_cwd_reach_the_command_as_they_were_typed() {
    let rig = Rig::start();
    let run = rig.apply(&[
        "{ run: [printenv, VERSION, ANSWER, CODE], env: { VERSION: 1.30, ANSWER: no, CODE: '$(exit 1) `x`' } }",
        "{ run: [pwd], cwd: WORK }",
        "run: [printenv, DIALHOME_NODE, DIALHOME_ATTEMPT]",
        "{ run: 'true', cwd: WORK/absent }",
    ]);
    assert_eq!(rig.output(&run, 1), "1.30\nno\n$(exit 1) `x`\n");
    assert_eq!(rig.output(&run, 2), rig.fill("WORK\n"));
    assert_eq!(rig.output(&run, 3), "web-1\n1\n");
    run.has("status", ["succeeded", "succeeded", "succeeded", "failed"])
        .says(4, "absent");
}

#[test]
fn a_step_does_not_see_the_agents_token() {
    let server = dialhome_tests::Server::start();
    let token = server.token(&[]);
    let _agent = server.admit(
        dialhome_tests::Agent::new(&server.url(), "", "web-1").env("DIALHOME_TOKEN", &token),
    );
    assert!(
        !server
            .cli(&["run", "web-1", "--", "env"])
            .ok()
            .prints("PATH=")
            .text()
            .contains(&token)
    );
}

#[test]
fn user_runs_a_command_or_a_script_as_that_user() {
    if !require("root", is_root()) {
        return;
    }
    let rig = Rig::start();
    rig.server.folder.write("who.sh", "id -un\n");
    let run = rig.apply(&[
        "{ run: 'echo $(id -un) $USER $(id -G | grep -cw 0)', user: nobody }",
        "{ script: who.sh, user: nobody }",
        "{ run: touch WORK/ran, user: nosuchuser }",
    ]);
    let run = run
        .has("status", ["succeeded", "succeeded", "failed"])
        .says(3, "nosuchuser");
    assert_eq!(
        [rig.output(&run, 1), rig.output(&run, 2)],
        ["nobody nobody 0\n", "nobody\n"]
    );
    assert!(!rig.work.has("ran"));
}

#[test]
fn creates_and_unless_make_a_step_safe_to_repeat() {
    let rig = Rig::start();
    let steps = [
        "{ run: echo ran >>WORK/a, creates: WORK/a }",
        "{ run: echo ran >>b, unless: test -e b, cwd: WORK }",
        "{ run: echo ran >>WORK/c, unless: [test, -e, WORK/c] }",
    ];
    rig.apply(&steps)
        .has("status", ["succeeded"; 3])
        .has("changed", [true; 3]);
    rig.apply(&steps)
        .succeeded()
        .has("status", ["skipped"; 3])
        .has("changed", [false; 3]);
    assert_eq!(
        ["a", "b", "c"].map(|name| rig.work.read(name)),
        ["ran\n"; 3]
    );
}

#[test]
fn timeouts_say_which_one_passed() {
    let rig = Rig::start();
    rig.apply(&[
        "{ run: 'while :; do echo busy; sleep 0.1; done', timeout: 1s, continue_on_error: true }",
        "{ run: sleep 600, idle_timeout: 1s }",
    ])
    .has("status", ["timed_out"; 2])
    .says(1, "1s")
    .says(2, "idle_timeout");
}

#[test]
fn retries_count_their_attempts() {
    let rig = Rig::start();
    let run = rig.apply(&[
        "{ run: 'echo $DIALHOME_ATTEMPT; test $DIALHOME_ATTEMPT = 3', retries: 5, retry_delay: 10ms }",
        "{ run: 'echo ran >>WORK/tries; false', retries: 1, retry_delay: 10ms }",
    ]);
    let run = run
        .has("status", ["succeeded", "failed"])
        .has("attempts", [3, 2]);
    assert_eq!(rig.output(&run, 1), "1\n2\n3\n");
    assert_eq!(rig.work.read("tries"), "ran\nran\n");
}

#[test]
fn a_script_is_found_beside_its_plan_and_its_shebang_is_honoured() {
    let rig = Rig::start();
    let folder = &rig.server.folder;
    folder.write(
        "site/sum.awk",
        "#!/usr/bin/awk -f\nBEGIN { print ENVIRON[\"N\"] + 1 }\n",
    );
    folder.write(
        "site/bin/plain.sh",
        "echo '${{ node.name }}'\nfalse\necho unreachable\n",
    );
    folder.write(
        "site/plan.yaml",
        "target: all\nsteps:\n  - { script: sum.awk, env: { N: 41 } }\n  - script: bin/plain.sh\n",
    );
    let run = rig.finish(
        &rig.server
            .cli(&["apply", "site/plan.yaml", "--detach"])
            .ok()
            .line(),
    );
    assert_eq!(
        [rig.output(&run, 1), rig.output(&run, 2)],
        ["42\n", "${{ node.name }}\n"]
    );
    run.has("status", ["succeeded", "failed"]);
}

#[test]
fn plans_and_scripts_saved_on_windows_work() {
    let rig = Rig::start();
    let plans = saved_on_windows(
        "target: all\nsteps:\n  - run: |\n      echo one\n      echo two\n  - script: s.sh\n",
    );
    for (plan, script) in plans
        .into_iter()
        .zip(saved_on_windows("#!/bin/sh\nword=café\necho \"$word\"\n"))
    {
        rig.server.folder.write("s.sh", script);
        let plan = rig.server.folder.write("windows.yaml", plan);
        let run = rig
            .finish(&rig.server.cli(&["apply", &plan, "--detach"]).ok().line())
            .succeeded();
        assert_eq!(
            [rig.output(&run, 1), rig.output(&run, 2)],
            ["one\ntwo\n", "café\n"]
        );
    }
}

#[test]
fn a_plan_may_be_json() {
    let rig = Rig::start();
    let plan = "{\n\t\"target\": \"all\",\n\t\"steps\": [{\"run\": [\"echo\", \"caf\\u00e9\"]}]\n}";
    let plan = rig.server.folder.write("plan.json", plan);
    let run = rig
        .finish(&rig.server.cli(&["apply", &plan, "--detach"]).ok().line())
        .succeeded();
    assert_eq!(rig.output(&run, 1), "café\n");
}

#[test]
fn what_a_failed_attempt_left_behind_does_not_satisfy_its_guard() {
    let rig = Rig::start();
    for guard in ["creates: WORK/half", "unless: test -e WORK/half"] {
        rig.shell("rm -f WORK/half").ok();
        let step =
            format!("{{ run: 'touch WORK/half; exit 3', {guard}, retries: 1, retry_delay: 1ms }}");
        rig.apply(&[&step])
            .has("status", ["failed"])
            .has("attempts", [2])
            .has("exit_code", [3]);
    }
}

#[test]
fn output_that_passes_through_a_logger_is_kept() {
    let rig = Rig::start();
    // The logger writes only once the step's own shell is gone.
    let logger = "until ! kill -0 $$ 2>/dev/null; do :; done; cat";
    rig.shell(&format!("exec > >({logger}); echo one; echo two"))
        .ok()
        .prints("one\ntwo\n");
}

#[test]
fn a_step_that_sets_its_own_path_keeps_the_strict_shell() {
    Rig::start()
        .apply(&["{ run: 'false | true', env: { PATH: /nowhere } }"])
        .has("exit_code", [1]);
}
