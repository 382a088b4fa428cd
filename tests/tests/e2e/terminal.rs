//! What `apply` and `top` show on a terminal and in a pipe.

use dialhome_tests::terminal::Terminal;

use crate::rig::{Rig, assert_contains};

/// `web-2` prints 200 lines and an escape code, then fails.
const PLAN: &str = r#"target: all
steps:
  - { name: prepare, run: sleep 1 }
  - name: compile
    run: |
      test $DIALHOME_NODE = web-1 && exit
      seq -f 'line %g.' 200
      printf '\033]0;title\007the last words\n'
      exit 3
"#;

#[test]
fn on_a_terminal_it_shows_progress_then_each_failures_last_lines() {
    let rig = Rig::start();
    let _other = rig.server.join("web-2");
    let mut terminal = Terminal::start(
        rig.server
            .cli_command(&["apply", &rig.server.folder.write("plan.yaml", PLAN)]),
    );
    assert_eq!(terminal.finish(), Some(1));
    let shown = terminal.shown();
    let (progress, summary) = shown.rsplit_once("\x1b[2K").expect("lines are redrawn");
    for part in ["web-1", "web-2", "prepare"] {
        assert_contains(progress, part);
    }
    for part in [
        "web-2",
        "compile",
        "line 200.",
        "the last words",
        "dialhome logs",
    ] {
        assert_contains(summary, part);
    }
    assert!(
        !summary.contains("line 1.") && !shown.contains("\x1b]0;"),
        "{shown:?}"
    );
}

#[test]
fn in_a_pipe_it_prints_plain_lines() {
    let rig = Rig::start();
    let _other = rig.server.join("web-2");
    let applied = rig
        .server
        .cli(&["apply", &rig.server.folder.write("plan.yaml", PLAN)])
        .exits(1);
    let applied = applied
        .prints("line 1.")
        .says("web-1")
        .says("compile")
        .says("the last words");
    assert!(
        applied.text().lines().all(|line| line.starts_with("web-2")),
        "{applied}"
    );
    assert!(
        !(applied.text() + &applied.stderr).contains(['\x1b', '\r', '\x07']),
        "{applied}"
    );
}

#[test]
fn top_follows_the_fleet_until_it_is_left() {
    let rig = Rig::start();
    let mut terminal = Terminal::start(rig.server.cli_command(&["top"]));
    terminal.expect("web-1");
    let _late = rig.server.join("late");
    terminal.expect("late");
    terminal.press("q");
    assert_eq!(terminal.finish(), Some(0));
}
