//! Variables, templates and `if`.

use crate::rig::Rig;

#[test]
fn templates_read_vars_and_the_node_and_render_once() {
    let rig = Rig::start();
    let plan = r#"target: all
vars: { version: 1.30, greeting: hi, given: }
steps:
  - run: [echo, "${{ vars.version }} ${{ vars.greeting }} ${{ node.name }} ${{ node.labels.role }} ${{ node.facts.address }}"]
  - run: printf %s "$GIVEN"
    env: { GIVEN: "${{ vars.given }}" }
  - run: list=(a b); echo '{{.Names}}' ${#list[@]}
"#;
    let given = "${{ node.name }} $(exit 1) a=b";
    let run = rig.server.submit(
        plan,
        &[
            "--var",
            "greeting=hello",
            "--var",
            &format!("given={given}"),
        ],
    );
    let run = rig.finish(&run).succeeded();
    assert_eq!(rig.output(&run, 1), "1.30 hello web-1 web 127.0.0.1\n");
    assert_eq!(rig.output(&run, 2), given);
    assert_eq!(rig.output(&run, 3), "{{.Names}} 2\n");

    rig.server
        .cli(&["apply", "plan.yaml"])
        .exits(2)
        .says("given")
        .says("--var");
    rig.server
        .cli(&[
            "apply",
            "plan.yaml",
            "--var",
            "given=x",
            "--var",
            "greting=x",
        ])
        .exits(2)
        .says("greeting");
}

#[test]
fn if_reads_earlier_steps() {
    let rig = Rig::start();
    let steps = [
        "{ name: config, file: { path: WORK/config, content: a } }",
        "{ name: probe, run: exit 4, continue_on_error: true }",
        "{ run: 'true', if: steps.config.changed }",
        "{ run: 'true', if: \"steps.probe.exit_code == 4 and steps.probe.status == 'failed'\" }",
        "{ run: touch WORK/db, if: \"node.labels.role == 'db'\" }",
    ];
    rig.apply(&steps).succeeded().has(
        "status",
        ["succeeded", "failed", "succeeded", "succeeded", "skipped"],
    );
    rig.apply(&steps).succeeded().has(
        "status",
        ["succeeded", "failed", "skipped", "succeeded", "skipped"],
    );
    assert!(!rig.work.has("db"));
}

#[test]
fn a_value_that_is_undefined_or_no_boolean_fails_the_step() {
    let rig = Rig::start();
    let undefined = rig.apply(&[
        "run: 'true'",
        "run: [touch, 'WORK/ran${{ node.labels.zone }}']",
    ]);
    undefined
        .has("status", ["succeeded", "failed"])
        .says(2, "plan.yaml:4")
        .says(2, "zone");
    rig.apply(&["{ run: touch WORK/ran, if: node.labels.role }"])
        .has("status", ["failed"])
        .says(1, "true");
    assert!(!rig.work.has("ran"));
}

#[test]
fn a_template_file_has_loops_and_leaves_other_braces_alone() {
    let rig = Rig::start();
    rig.server.folder.write(
        "site.conf",
        "${% for n in [1, 2] %}${{ node.name }}:${{ n }} ${% endfor %}{{ a }} {% b %} ${#c}\n",
    );
    rig.apply(&["file: { path: WORK/site.conf, template: site.conf }"])
        .succeeded();
    assert_eq!(
        rig.work.read("site.conf"),
        "web-1:1 web-1:2 {{ a }} {% b %} ${#c}\n"
    );
}
