//! Input that is well formed, and yet not what was meant.

use crate::fleet::Fleet;
use crate::secrets;

#[test]
fn a_mistyped_exclusion_is_refused_and_one_that_may_be_meant_is_warned_of() {
    let fleet = Fleet::of(&["master1", "worker1"]);
    let mark = format!("echo $DIALHOME_NODE >>{}", fleet.work.path("ledger"));
    for (selector, advice) in [
        ("rol!=master", "did you mean `role!=master`"),
        ("name!=master1", "not a label"),
    ] {
        let plan = format!("name: a\ntarget: {selector}\nsteps: [run: MARK ran]");
        for refused in [
            fleet.server.cli(&["run", selector, "--", &mark]),
            fleet.apply(&plan, &[]),
            fleet.apply(&plan, &["--standing"]),
            fleet.server.cli(&["nodes", selector]),
            fleet.server.cli(&["wait", selector]),
            fleet.server.cli(&[
                "operator", "add", "ada", "--role", "operator", "--scope", selector,
            ]),
            secrets::set(&fleet.server, "value", &["key", "--scope", selector]),
        ] {
            refused.exits(2).says(advice);
        }
    }
    assert_eq!(fleet.ledger(), "");

    let warning = "warning: `drained!=yes` leaves out no node";
    fleet
        .server
        .cli(&["run", "drained!=yes,role!=master", "--", &mark])
        .ok()
        .says(warning);
    assert_eq!(fleet.ledger(), "worker1");
    fleet
        .server
        .cli(&["nodes", "drained!=yes"])
        .ok()
        .says(warning);
    secrets::set(&fleet.server, "value", &["key", "--scope", "drained!=yes"])
        .ok()
        .says(warning);
    let add = [
        "operator",
        "add",
        "ada",
        "--role",
        "viewer",
        "--scope",
        "drained!=yes",
    ];
    fleet.server.cli(&add).ok().says(warning);
    fleet
        .server
        .cli(&["wait", "drained!=yes"])
        .ok()
        .says(warning);
    fleet
        .server
        .cli(&["run", "role!=mastr", "--", "true"])
        .ok()
        .says("did you mean `role!=master`");
}

#[test]
fn an_empty_var_file_and_a_template_without_its_dollar_are_pointed_out() {
    let fleet = Fleet::of(&["db1"]);
    fleet.server.folder.write("empty.yaml", "# nothing yet\n");
    let plan = "target: all\nsteps:\n  - run: echo {{ node.name }}";
    let checked = fleet
        .server
        .cli(&["check", &fleet.plan(plan), "--var-file", "empty.yaml"]);
    for shown in [checked, fleet.apply(plan, &["--var-file", "empty.yaml"])] {
        shown
            .ok()
            .says("warning: empty.yaml")
            .says("${{ node.name }}");
    }
    fleet
        .apply("target: all\nsteps:\n  - apt: nginx", &[])
        .exits(2)
        .says("did you mean `package`");
}
