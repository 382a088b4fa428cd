//! Output that is huge, binary, hostile or slowly read.

use std::io::Read;
use std::process::{Child, Stdio};
use std::time::Duration;

use dialhome_tests::proxy::{Fault, Side};
use dialhome_tests::{Server, process, wait_for, wait_until};
use serde_json::json;

use crate::rig::{GATE, NODE, Rig, mark};

/// Some 23 MB from `seq`: more than every buffer between a step and its reader.
const LINES: u32 = 3_000_000;

fn numbers(last: u32) -> Vec<u8> {
    dialhome_tests::run(std::process::Command::new("seq").arg(last.to_string()))
        .ok()
        .stdout
}

fn rig_with_limits(limits: &str) -> Rig {
    Rig::new(
        Server::new(),
        &format!("[limits]\nstep_output = \"256KiB\"\n{limits}"),
    )
    .join()
}

/// A `dialhome run` that prints a great deal into a pipe which nobody reads yet.
fn start_flood(rig: &Rig) -> Child {
    let mut cli = rig.command(
        &[],
        &format!("{}; seq {LINES}; {}; exit 4", mark("began"), mark("ended")),
    );
    cli.stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn bytes_that_are_not_text_arrive_and_are_stored_as_they_were() {
    let rig = Rig::start();
    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    rig.work.write("bytes", &bytes);
    let passed = rig
        .run("cat bytes; printf 'no newline' >&2; exit 3")
        .exits(3);
    assert!(passed.stdout == bytes);
    assert_eq!(passed.stderr, "no newline");

    let run = rig.submit(json!(["cat bytes"]));
    rig.ends(&run, &["succeeded"]);
    assert!(rig.logs(&run, 1).stdout == bytes);
}

#[test]
fn escape_codes_are_harmless_wherever_output_is_mixed_with_other_lines() {
    let rig = Rig::start();
    rig.work
        .write("codes", "\x1b]0;title\x07\x1b[2J\u{9b}2Jseen\n");
    let text = format!("cat {}; exit 1", rig.work.path("codes"));
    let plan = rig
        .work
        .write("plan.json", rig.plan_text(json!(["echo first", text])));
    let applied = rig.server.cli(&["apply", &plan]).exits(1);
    let run = rig.server.api().list("/v1/runs")[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let logs = rig.server.cli(&["logs", &run]).ok();
    for shown in [
        applied,
        logs,
        rig.server.cli(&["run", "all", "--", &text]).exits(1),
    ] {
        let all = shown.text() + &shown.stderr;
        assert!(
            all.contains("seen") && !all.contains(['\x1b', '\x07', '\u{9b}']),
            "{all:?}"
        );
    }
}

#[test]
fn long_output_keeps_its_start_its_end_and_its_exit_code_with_the_cut_marked() {
    let rig = rig_with_limits("");
    let run = rig.submit(json!([format!("seq {LINES}; exit 4")]));
    let step = &rig.ends(&run, &["failed"])[0];
    let all = numbers(LINES);
    assert_eq!(
        (&step["exit_code"], &step["output_bytes"]),
        (&json!(4), &json!(all.len()))
    );
    let kept = rig.logs(&run, 1).says("cut").stdout;
    assert!(kept.len() < 400_000, "{} bytes were kept", kept.len());
    assert!(kept.starts_with(&all[..100_000]) && kept.ends_with(&all[all.len() - 100_000..]));
}

#[test]
fn the_nodes_memory_and_disk_stay_flat_while_a_step_floods_a_dead_link() {
    let rig = rig_with_limits("");
    let flood = format!(
        "{GATE}; head -c 200000000 /dev/zero; {}; sleep 600",
        mark("flooded")
    );
    let run = rig.submit(json!([flood]));
    rig.wait_for_step(&run, 0, "running");
    let supervisor = wait_for("the supervisor starts", || rig.agent.supervisors().pop());
    let peak_kib = |pid| -> u64 {
        process::status_field(pid, "VmHWM")
            .unwrap()
            .trim_end_matches(" kB")
            .parse()
            .unwrap()
    };
    // Its growth, since most of what a debug build holds is its own code.
    let peak = || peak_kib(rig.agent.pid()) + peak_kib(supervisor);
    wait_until("the command starts", || {
        process::with_descendants(&[supervisor]).len() > 1
    });
    let before = peak();
    rig.proxy.refuse();
    rig.open_gate();
    rig.wait_for_ledger("flooded");
    let grown = peak().saturating_sub(before);
    assert!(
        grown < 10 << 10,
        "the agent and the supervisor grew by {grown} KiB"
    );
    let du = dialhome_tests::run(
        std::process::Command::new("du")
            .arg("-sk")
            .arg(&rig.agent.state_dir),
    )
    .line();
    assert!(
        du.split('\t').next().unwrap().parse::<u64>().unwrap() < 20 << 10,
        "{du}"
    );
}

#[test]
fn a_slow_reader_holds_the_command_back_and_gets_every_byte_through_faults() {
    let mut rig = rig_with_limits("");
    let mut cli = start_flood(&rig);
    let mut stdout = cli.stdout.take().unwrap();
    let mut received = Vec::new();
    let mut read = |most| (&mut stdout).take(most).read_to_end(&mut received).unwrap();
    for _ in 0..20 {
        read(50_000);
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(rig.ledger(), "began", "the command ran ahead of its reader");
    assert!(rig.link().inject(Fault::CutAfter(Side::Client, 100_001)));
    read(3_000_000);
    rig.agent.restart();
    read(3_000_000);
    rig.server.restart();
    read(u64::MAX);
    let ended = cli.wait_with_output().unwrap();
    assert_eq!(
        ended.status.code(),
        Some(4),
        "{}",
        String::from_utf8_lossy(&ended.stderr)
    );
    assert!(
        received == numbers(LINES),
        "{} bytes arrived",
        received.len()
    );
    assert_eq!(rig.ledger(), "began ended");
}

#[test]
fn a_reader_that_stops_for_too_long_frees_the_command_and_exits_255() {
    let rig = rig_with_limits("reader_patience = \"1s\"");
    let cli = start_flood(&rig);
    rig.wait_for_ledger("began ended");
    let ended = cli.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&ended.stderr);
    assert_eq!(ended.status.code(), Some(255), "{stderr}");
    assert!(stderr.contains("cut"), "{stderr}");
    wait_until("the exit code is stored", || {
        let run = rig.server.api().list("/v1/runs").remove(0);
        let step = rig.steps(run["id"].as_str().unwrap()).remove(0);
        step["node"] == NODE && step["exit_code"] == 4
    });
}
