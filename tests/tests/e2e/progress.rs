//! How a run reads while it is followed: the steps' names and numbers, a failure, and progress lines.

use std::process::Command;

use dialhome_tests::run;

use crate::fleet::Fleet;
use crate::rig::assert_contains;
use crate::secrets::{self, PASSWORD};

/// With stdout and stderr in one stream, as on a terminal.
fn apply(fleet: &Fleet, plan: &str) -> String {
    let cli = fleet.server.cli_command(&[]);
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$0\" apply \"$1\" 2>&1"]);
    shell.arg(cli.get_program()).arg(fleet.plan(plan));
    run(shell.env("DIALHOME_CONFIG", fleet.server.admin_config())).text()
}

#[test]
fn a_step_without_a_name_shows_what_it_rendered_to_and_no_secret() {
    let fleet = Fleet::of(&["db1"]);
    secrets::set(&fleet.server, PASSWORD, &["word"]).ok();
    let plan = "target: db1
vars: { d: WORK }
steps:
  - file: { path: '${{ vars.d }}/${{ node.name }}', content: '${{ secrets.word }}' }
  - { run: 'echo $WORD', env: { WORD: '${{ secrets.word }}' }, capture: word }
  - run: [test, -n, '${{ node.outputs.word }}']
";
    let followed = apply(&fleet, plan);
    let shown = fleet.server.cli(&["show", &fleet.last_run()]).ok().text();
    for text in [followed, shown] {
        assert_contains(&text, &format!("file: {}", fleet.work.path("db1")));
        assert!(
            !text.contains("${{ vars") && !text.contains(PASSWORD),
            "{text}"
        );
    }
}

#[test]
fn a_step_of_a_later_stage_has_one_number_and_its_failure_is_said_once() {
    let fleet = Fleet::of(&["db1"]);
    let plan = "stages:
  - { name: first, target: db1, steps: [run: 'true', run: 'true'] }
  - name: second
    target: db1
    steps: [run: 'true', run: 'true', { name: last, run: echo no room | tr a-z A-Z >&2; exit 7 }]
";
    let followed = apply(&fleet, plan);
    assert_contains(&followed, "[5/5]");
    assert_contains(&followed, "step 5");
    assert!(!followed.contains("[3/3]"), "{followed}");
    for words in ["NO ROOM", "exit code 7"] {
        assert_eq!(followed.matches(words).count(), 1, "{followed}");
    }
}

#[test]
fn a_progress_line_shows_as_its_last_state() {
    let fleet = Fleet::of(&["db1", "db2"]);
    let plan =
        r"{ target: all, steps: [{ name: a, run: 'printf ''1%%\r2%%\r3%%\nend''; exit 1' }] }";
    let followed = apply(&fleet, plan);
    let logs = fleet.server.cli(&["logs", &fleet.last_run()]).text();
    let why = fleet.server.cli(&["why", &fleet.last_run()]).text();
    assert_contains(&followed, "3%");
    assert_contains(&logs, "3%");
    for text in [followed, logs, why] {
        assert!(
            !text.contains("1%\\r") && !text.contains("1%\r") && !text.contains("2%\n"),
            "{text}"
        );
    }
}
