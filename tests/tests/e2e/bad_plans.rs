//! `check`, `apply` and the API refuse the same plans, at the same place, before anything runs.

use dialhome_tests::{Folder, command, run};
use serde_json::json;

use crate::rig::{Rig, assert_contains, text};

/// The plan's fourth line and any more; the place of the error; words of its message.
const CASES: &[(&str, &str, &str)] = &[
    ("  - { run: 'true', timout: 5s }", "4:20", "timeout"),
    ("  - { run: 'true', cwd: /, cwd: /tmp }", "4:28", "cwd"),
    ("  - { run: 'true', retries: many }", "4:29", "retries"),
    ("  - { run: 'true', timeout: soon }", "4:29", "soon"),
    (
        "  - file: { path: WORK/a, content: a,\n      mode: 999 }",
        "5:13",
        "octal",
    ),
    (
        "  - { run: 'true', env: { A: '${{ vars.nope }}' } }",
        "4:",
        "nope",
    ),
    ("  - run: echo ${{ node.name }}", "4:", "env"),
    ("  - script: missing.sh", "4:13", "missing.sh"),
    ("  - { run: 'true', wait: { path: / } }", "4:", "one of run"),
    ("  - { name: idle }", "4:", "one of run"),
    ("  - run: 'true'\n\t- run: 'true'", "5:", "tab"),
    ("stepz: []", "4:1", "steps"),
];

#[test]
fn every_door_refuses_the_same_plans() {
    let rig = Rig::start();
    for (rest, place, words) in CASES {
        let plan = rig.fill(&format!(
            "target: web-1\nsteps:\n  - run: touch WORK/ran\n{rest}\n"
        ));
        rig.server.folder.write("plan.yaml", &plan);
        let body = json!({ "plan": { "file": "plan.yaml", "text": plan } });
        let error = rig.server.api().post("/v1/runs", &body).expect(422);
        assert_eq!(error["code"], "bad_plan");
        let found = &error["diagnostics"][0];
        let exact = format!("plan.yaml:{}:{}: ", found["line"], found["column"]);
        assert!(
            exact.starts_with(&format!("plan.yaml:{place}")),
            "{rest}: {error}"
        );
        assert_contains(text(&found["message"]), words);

        let line = plan
            .lines()
            .nth(found["line"].as_u64().unwrap() as usize - 1)
            .unwrap();
        for verb in ["check", "apply"] {
            rig.server
                .cli(&[verb, "plan.yaml"])
                .exits(2)
                .says(&exact)
                .says(words)
                .says(line.trim());
        }
    }
    assert_eq!(rig.server.cli(&["runs", "--json"]).json(), json!([]));
    assert!(!rig.work.has("ran"));
}

#[test]
fn check_needs_no_server_and_no_config() {
    let folder = Folder::new();
    let check = |file: &str| {
        run(command("dialhome")
            .args(["check", file])
            .env("HOME", folder.root()))
    };
    check(&folder.write(
        "plan.yaml",
        "target: all\nvars: { later: }\nsteps:\n  - run: 'true'\n",
    ))
    .ok();
    check(&folder.path("absent.yaml"))
        .exits(2)
        .says("absent.yaml");
    check(&folder.write("empty.yaml", ""))
        .exits(2)
        .says("empty.yaml:1:1");
    check(&folder.write("latin1.yaml", b"name: caf\xE9\n"))
        .exits(2)
        .says("latin1.yaml:1:10")
        .says("UTF-8");
}
