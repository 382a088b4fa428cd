//! `changed_if`.

use super::is_no_plan;
use crate::rig::Rig;

#[test]
fn changed_if_decides_from_stdout_and_the_exit_code_and_later_steps_see_that() {
    let rig = Rig::start();
    rig.apply(&[
        "{ name: same, run: echo up to date, changed_if: \"'updated' in stdout\" }",
        "{ name: new, run: echo 2 updated, changed_if: \"'updated' in stdout\" }",
        "{ run: exit 3, changed_if: exit_code == 2, continue_on_error: true }",
        "{ run: touch WORK/same, if: steps.same.changed }",
        "{ run: touch WORK/new, if: steps.new.changed, changed_if: 'false' }",
    ])
    .has("changed", [false, true, false, false, false])
    .has(
        "status",
        ["succeeded", "succeeded", "failed", "skipped", "succeeded"],
    );
    assert!(rig.work.has("new") && !rig.work.has("same"));
}

#[test]
fn a_changed_if_that_cannot_be_decided_stops_the_plan() {
    let rig = Rig::start();
    is_no_plan(&rig, "{ run: a, changed_if: stdot == 1 }", "stdout");
    is_no_plan(&rig, "{ directory: /a, changed_if: 'true' }", "changed_if");
    let ended = rig.apply(&[
        "{ run: echo many, changed_if: stdout | int > 0 }",
        "run: touch WORK/next",
    ]);
    let ended = ended.says(1, "gives neither true nor false");
    assert_eq!(ended.0["status"], "failed");
    assert!(!rig.work.has("next"));
    rig.apply(&["{ run: echo a, changed_if: \"stdout.find('a') != -1\" }"])
        .says(1, "find");
}
