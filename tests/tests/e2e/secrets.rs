//! Secrets reach the steps that use them, and nothing else.

use std::fs::{self, File};

use dialhome_tests::{Finished, Folder, Server, run, wait_until};

use crate::fleet::Fleet;
use crate::rig::{UNTIL_GO, assert_contains};

pub const PASSWORD: &str = "correct-horse-battery";

pub fn set(server: &Server, value: impl AsRef<[u8]>, args: &[&str]) -> Finished {
    let elsewhere = Folder::new();
    let stdin = File::open(elsewhere.write("value", value)).unwrap();
    run(server
        .cli_command(&[&["secret", "set"], args].concat())
        .stdin(stdin))
}

/// All that an operator can read of the last run without asking for a secret.
fn records(fleet: &Fleet) -> String {
    let run = fleet.last_run();
    let read = |verb| {
        [
            fleet.server.cli(&[verb, &run]),
            fleet.server.cli(&[verb, &run, "--json"]),
        ]
    };
    ["show", "logs", "watch", "outputs"]
        .into_iter()
        .flat_map(read)
        .map(|read| read.to_string())
        .collect()
}

#[test]
fn a_secret_is_masked_on_the_node_and_rests_nowhere() {
    check_masking(&Fleet::of(&["db1"]));
}

pub fn check_masking(fleet: &Fleet) {
    set(
        &fleet.server,
        format!("\u{FEFF}{PASSWORD}\r\n"),
        &["password"],
    )
    .ok();
    let plan = r#"target: db1
steps:
  - file: { path: WORK/conf, content: "password = ${{ secrets.password }}\n" }
  - run: echo "given $P."; for i in $(seq 0 30); do printf %s "${P:i:1}" >&2; sleep 0.01; done
    env: { P: "${{ secrets.password }}" }
  - run: cat WORK/conf; exit 1"#;
    let applied = fleet
        .apply(plan, &[])
        .exits(1)
        .prints("given ***.")
        .says("| password = ***");
    assert_eq!(fleet.work.read("conf"), format!("password = {PASSWORD}\n"));
    let seen =
        applied.to_string() + &records(fleet) + &fleet.server.cli(&["secret", "list"]).ok().text();
    assert!(!seen.contains("horse"), "{seen}");
    fleet.assert_no_trace_of(PASSWORD);

    assert_eq!(
        fleet.server.cli(&["secret", "get", "password"]).ok().line(),
        PASSWORD
    );
    assert_contains(&fleet.server.log(), "secret read");
}

#[test]
fn a_secret_rests_only_on_a_node_whose_step_needs_it_and_only_until_that_ends() {
    let fleet = Fleet::of(&["db1", "web1"]);
    set(&fleet.server, PASSWORD, &["password"]).ok();
    let plan = format!(
        "target: all
steps:
  - run: MARK use; {UNTIL_GO}
    env: {{ P: '${{{{ secrets.password }}}}' }}
    if: node.name == 'db1'
  - run: MARK next; sleep 600"
    );
    let _apply = fleet.begin(&plan, &[]);
    fleet.wait_for_mark("use:db1");
    fleet.wait_for_mark("next:web1");
    let holders = fleet.agents["db1"].folder.files_holding(PASSWORD);
    assert!(
        !holders.is_empty(),
        "the search finds a secret that is there"
    );
    assert!(
        holders.iter().all(|file| fleet.work.mode(file) == 0o600),
        "{holders:?}"
    );
    assert_eq!(fleet.agents["web1"].folder.files_holding(PASSWORD), [""; 0]);

    fleet.work.write("go", "");
    fleet.wait_for_mark("next:db1");
    fleet.assert_no_trace_of(PASSWORD);
}

#[test]
fn a_scope_keeps_a_secret_from_other_nodes_also_after_a_new_value() {
    let fleet = Fleet::of(&["db1", "web1"]);
    let _intruder = fleet.server.join("db9");
    set(
        &fleet.server,
        "an older value",
        &["password", "--scope", "db*"],
    )
    .ok();
    set(&fleet.server, PASSWORD, &["password"]).ok();
    let plan = "target: all\nsteps: [file: { path: 'WORK/${{ node.name }}', content: '${{ secrets.password }}' }]";
    fleet
        .apply(plan, &[])
        .exits(1)
        .says("is only for `db*`")
        .says("chose for itself");
    assert_eq!(
        ["db1", "db9", "web1"].map(|name| fleet.work.read(name)),
        [PASSWORD, "", ""]
    );
}

#[test]
fn a_generated_secret_is_made_once_for_each_plan() {
    let fleet = Fleet::of(&["db1"]);
    let value = |name: &str| {
        let steps = "steps: [file: { path: WORK/key, content: '${{ secrets.key }}' }]";
        fleet
            .apply(
                &format!(
                    "name: {name}\nsecrets: {{ key: {{ generate: hex, length: 16 }} }}\ntarget: all\n{steps}"
                ),
                &[],
            )
            .ok();
        fleet.work.read("key")
    };
    let first = value("a");
    assert!(
        first.len() == 32 && first.bytes().all(|digit| digit.is_ascii_hexdigit()),
        "{first}"
    );
    assert_ne!(value("b"), first);
    assert_eq!(value("a"), first);
    assert_eq!(fleet.server.cli(&["secret", "get", "a/key"]).line(), first);
    fleet.server.cli(&["secret", "remove", "a/key"]).ok();
    assert_ne!(value("a"), first);
}

#[test]
fn a_secret_capture_reaches_the_next_stage_and_no_log() {
    let fleet = Fleet::of(&["db1", "web1"]);
    fleet.work.write("token", format!("{PASSWORD}\n"));
    let plan = r#"stages:
  - name: db
    target: db1
    steps:
      - { run: cat WORK/token, capture: { name: token, secret: true } }
      - { run: echo "own $(cat WORK/token)" }
      - { run: cat WORK/token, capture: open, continue_on_error: true }
      - fetch: { path: WORK/token, to: WORK/fetched }
  - name: web
    target: web1
    steps: [{ run: 'echo "got $T" | tee WORK/got', env: { T: "${{ stages.db.nodes[0].outputs.token }}" } }]"#;
    let applied = fleet
        .apply(plan, &[])
        .ok()
        .prints("own ***")
        .prints("got ***")
        .says("secret: true");
    assert_eq!(
        [fleet.work.read("got"), fleet.work.read("fetched")],
        [format!("got {PASSWORD}\n"), format!("{PASSWORD}\n")]
    );
    let seen = applied.to_string() + &records(&fleet);
    assert!(!seen.contains("horse"), "{seen}");
    fleet.assert_no_trace_of(PASSWORD);

    let run = fleet.last_run();
    fleet
        .server
        .cli(&["outputs", &run, "token"])
        .exits(2)
        .says("--reveal");
    assert_eq!(
        fleet
            .server
            .cli(&["outputs", &run, "token", "--reveal"])
            .line(),
        PASSWORD
    );
}

#[test]
fn bad_secrets_are_refused() {
    let fleet = Fleet::of(&["db1"]);
    set(&fleet.server, "\n", &["a"]).exits(2).says("not empty");
    set(&fleet.server, b"\x80\x81\x82", &["a"])
        .exits(2)
        .says("base64");
    set(&fleet.server, "a".repeat(1 << 20), &["a"])
        .exits(2)
        .says("at most 64");
    set(&fleet.server, PASSWORD, &["a b"])
        .exits(2)
        .says("not a name");
    set(&fleet.server, PASSWORD, &["password"]).ok();
    let plan =
        "target: all\nsteps: [run: MARK a, { run: b, env: { P: '${{ secrets.pasword }}' } }]";
    fleet
        .apply(plan, &[])
        .exits(2)
        .says("plan.yaml:2:")
        .says("did you mean `password`?");
    assert_eq!(fleet.ledger(), "");
}

#[test]
fn the_seal_key_may_live_elsewhere_and_no_other_will_do() {
    let vault = Folder::new();
    let mut server = Server::new()
        .args(&["--seal-key", &vault.path("key")])
        .launch();
    set(&server, PASSWORD, &["password"]).ok();
    let key = vault.read("key");
    assert_eq!(
        (vault.mode("key"), server.folder.files_holding(key.trim())),
        (0o600, Vec::new())
    );
    server.stop();

    let args = [
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--data-dir",
        &server.folder.path("data"),
    ]
    .map(str::to_owned);
    vault.write("key", "00".repeat(32));
    server.spawn(&args);
    wait_until("the server refuses", || {
        server.log().contains("is not the key that encrypted")
    });
    server.wait_for_exit();
    fs::remove_file(vault.join("key")).unwrap();
    server.spawn(&args);
    assert!(!server.wait_for_exit().success() && !vault.has("key"));

    vault.write("key", format!("\u{FEFF} {}\r\n", key.trim()));
    server.restart();
    assert_eq!(server.cli(&["secret", "get", "password"]).line(), PASSWORD);
}
