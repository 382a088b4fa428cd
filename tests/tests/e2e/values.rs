//! Values that pass between steps and nodes.

use serde_json::json;

use crate::fleet::Fleet;
use crate::rig::Rig;

pub const PASSING: &str = r#"stages:
  - name: db
    target: role=db
    steps:
      - { run: 'printf "$DIALHOME_NODE \$(id) \${%s x }}\n\n" {', capture: text }
      - { run: 'echo "{\"port\": 54${DIALHOME_NODE#db}}"', capture: { name: info, format: json } }
      - { run: [test, "${{ node.outputs.info.port + 1 }}", -gt, 541] }
  - name: web
    target: role=web
    steps:
      - run: test -e WORK/go
      - file:
          path: WORK/seen
          content: >-
            ${{ stages.db.nodes[1].outputs.text }}${{ stages.db.nodes | map(attribute='outputs.info.port') | join(',') }}
"#;

#[test]
fn captured_values_reach_later_stages_also_through_a_retry() {
    check_passing(&Fleet::of(&["db1", "db2", "web1"]));
}

pub fn check_passing(fleet: &Fleet) {
    fleet.apply(PASSING, &[]).exits(1);
    fleet.work.write("go", "");
    fleet.server.cli(&["retry", &fleet.last_run()]).ok();
    assert_eq!(fleet.work.read("seen"), "db2 $(id) ${{ x }}\n541,542");

    let run = fleet.last_run();
    let outputs = |args: &[&str]| fleet.server.cli(&[&["outputs", &run], args].concat());
    outputs(&[]).ok().prints("db2").prints(r#"{"port":542}"#);
    assert_eq!(
        outputs(&["info", "--node", "db1"]).ok().json(),
        json!({ "port": 541 })
    );
    assert_eq!(outputs(&["--json"]).json().as_array().unwrap().len(), 4);
    outputs(&["info"]).exits(2).says("choose with --node");
    outputs(&["inf"]).exits(2).says("did you mean `info`?");
}

#[test]
fn a_value_that_cannot_be_captured_fails_its_step() {
    let rig = Rig::start();
    for (step, words) in [
        (
            "{ run: echo oops, capture: { name: a, format: json } }",
            "JSON",
        ),
        (
            "{ run: head -c 262145 /dev/zero | tr '\\0' a, capture: a }",
            "captured_value",
        ),
        ("{ run: printf '\\377', capture: a }", "text"),
    ] {
        rig.apply(&[step, "run: touch WORK/later"])
            .has("status", ["failed", "skipped"])
            .says(1, words);
        assert!(!rig.work.has("later"), "{step}");
    }
}

#[test]
fn only_the_last_attempt_is_captured_and_a_skipped_step_captures_nothing() {
    let rig = Rig::start();
    let run = rig.apply(&[
        "{ run: 'echo $DIALHOME_ATTEMPT; echo noise >&2; test $DIALHOME_ATTEMPT = 2', capture: a, retries: 1, retry_delay: 1ms }",
        "{ run: echo b, capture: b, creates: WORK }",
        "run: [test, '${{ node.outputs.a }}', =, 2]",
        "run: [echo, '${{ node.outputs.b }}']",
    ]);
    run.has("status", ["succeeded", "skipped", "succeeded", "failed"])
        .says(4, "node.outputs.b");
}

#[test]
fn files_of_vars_and_of_steps_travel_with_the_plan() {
    let fleet = Fleet::of(&["web1"]);
    let files = &fleet.server.folder;
    files.write(
        "lib/page.yaml",
        "params: { path: }\nsteps: [file: { path: '${{ params.path }}', template: page }]",
    );
    files.write("lib/page", "${{ node.name }}");
    let plan = "target: all\nvars: { pages: }
steps: [{ include: lib/page.yaml, with: { path: 'WORK/${{ item }}' }, for_each: '${{ vars.pages }}' }]";
    fleet
        .apply(
            plan,
            &[
                "--var-file",
                &files.write("site.yaml", "\u{FEFF}pages: [a, b]\r\n"),
            ],
        )
        .ok();
    assert_eq!([fleet.work.read("a"), fleet.work.read("b")], ["web1"; 2]);
    fleet
        .apply(
            plan,
            &["--var-file", &files.write("site.yaml", "page: [a]")],
        )
        .exits(2)
        .says("site.yaml:1:1");
}
