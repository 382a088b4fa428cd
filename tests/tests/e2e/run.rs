//! `dialhome run`: one command, with its bytes and its exit code.

use dialhome_tests::process::{Signal, is_alive};
use dialhome_tests::wait_until;

use crate::rig::{Rig, UNTIL_GO, random_bytes};

#[test]
fn one_word_goes_to_a_shell_and_several_are_never_split() {
    let rig = Rig::start();
    assert_eq!(rig.shell("echo $((6 * 7)) | tr 4 5").ok().text(), "52\n");
    let argv = rig.server.cli(&[
        "run",
        "web-1",
        "--",
        "printf",
        "[%s]",
        "a b",
        "$HOME",
        "",
        "*",
        "; true",
        "${{ node.name }}",
    ]);
    assert_eq!(
        argv.ok().text(),
        "[a b][$HOME][][*][; true][${{ node.name }}]"
    );
}

#[test]
fn a_named_node_gives_its_streams_and_its_exit_code() {
    let rig = Rig::start();
    let ended = rig.shell("printf out; printf err >&2; exit 42").exits(42);
    assert_eq!(
        (ended.text().as_str(), ended.stderr.as_str()),
        ("out", "err")
    );
    rig.shell("kill -KILL $$").exits(137);
    rig.server
        .cli(&["run", "web-1", "--", "no-such-program", "x"])
        .exits(127)
        .says("no-such-program");
    rig.server
        .cli(&["run", "web-1", "--timeout", "1s", "--", "sleep", "600"])
        .exits(124)
        .says("1s");
}

#[test]
fn a_named_node_gives_its_bytes_unaltered() {
    let rig = Rig::start();
    let bytes = random_bytes(3 << 20);
    rig.work.write("bytes", &bytes);
    assert!(rig.shell("cat WORK/bytes").ok().stdout == bytes);
}

#[test]
fn output_is_live() {
    let rig = Rig::start();
    let text = rig.fill(&format!("echo EARLY | tr A-Z a-z; {UNTIL_GO}"));
    let clients = ["web-1", "all"].map(|selector| {
        rig.server
            .cli_in_background(&["run", selector, "--", &text])
    });
    clients
        .iter()
        .for_each(|client| client.wait_for_text("early"));
    rig.work.write("go", "");
    for client in clients {
        client.finish().ok();
    }
}

#[test]
fn any_other_selector_names_the_node_on_each_line() {
    let rig = Rig::start();
    let _other = rig.server.join("web-2");
    let ended = rig.server.cli(&[
        "run",
        "web-*",
        "--",
        "echo one; printf two; test $DIALHOME_NODE = web-1",
    ]);
    let printed = ended.exits(1).says("web-2").text();
    for node in ["web-1", "web-2"] {
        let words: Vec<_> = printed
            .lines()
            .filter(|line| line.starts_with(node))
            .map(|line| line.rsplit(' ').next())
            .collect();
        assert_eq!(words, [Some("one"), Some("two")], "{printed}");
    }
    assert!(
        rig.server
            .cli(&["run", "role=web", "--", "echo alone"])
            .ok()
            .line()
            .starts_with("web-1")
    );
}

#[test]
fn lines_that_carry_a_name_cannot_steer_the_terminal() {
    let rig = Rig::start();
    let ended = rig.server.cli(&[
        "run",
        "all",
        "--",
        r"printf 'a\033[2Jb\rforged\a\302\233c\377\n' | tee /dev/stderr; exit 1",
    ]);
    for printed in [
        String::from_utf8(ended.stdout.clone()).unwrap(),
        ended.exits(1).prints("forged").stderr,
    ] {
        assert!(
            !printed.contains(['\x1b', '\r', '\x07', '\u{9b}']),
            "{printed:?}"
        );
    }
}

#[test]
fn ctrl_c_cancels_the_command() {
    let rig = Rig::start();
    let client = rig
        .server
        .cli_in_background(&["run", "web-1", "--", "echo $$; exec sleep 600"]);
    wait_until("the command starts", || client.stdout().ends_with('\n'));
    let pid = client.stdout().trim().parse().unwrap();
    client.signal(Signal::SIGINT);
    assert_ne!(client.finish().code, 0);
    wait_until("the run is cancelled", || {
        rig.server.cli(&["runs", "--json"]).json()[0]["status"] == "cancelled"
    });
    assert!(!is_alive(pid));
}

#[test]
fn online_leaves_out_the_nodes_that_are_off() {
    let rig = Rig::start();
    drop(rig.server.join("web-2"));
    rig.server.wait_for_node("web-2", "offline");
    assert!(
        rig.server
            .cli(&["run", "all", "--online", "--", "echo hi"])
            .ok()
            .line()
            .starts_with("web-1")
    );
    rig.server
        .cli(&["run", "all", "--start-within", "2s", "--", "true"])
        .exits(1)
        .says("web-2")
        .says("offline");
}
