//! Full and read-only disks, on small tmpfs mounts.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use dialhome_tests::{Folder, Server, is_root, require, wait_until};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::json;

use crate::rig::{NODE, Rig, mark, warning};

struct Disk(Folder);

impl Disk {
    fn new(size: &str) -> Self {
        let folder = Folder::new();
        let options = format!("size={size}");
        mount(
            Some("tmpfs"),
            folder.root(),
            Some("tmpfs"),
            MsFlags::empty(),
            Some(options.as_str()),
        )
        .unwrap();
        Self(folder)
    }

    fn filler(&self) -> PathBuf {
        self.0.join("filler")
    }

    fn fill(&self) {
        let mut filler = File::options()
            .create(true)
            .append(true)
            .open(self.filler())
            .unwrap();
        let error = io::copy(&mut io::repeat(0).take(1 << 30), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    fn remount(&self, flags: MsFlags) {
        const NONE: Option<&Path> = None;
        // Linux refuses while any file on it is open for writing.
        wait_until("the disk is remounted", || {
            mount(NONE, self.0.root(), NONE, MsFlags::MS_REMOUNT | flags, NONE).is_ok()
        });
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = umount2(self.0.root(), MntFlags::MNT_DETACH);
    }
}

fn node_on(disk: &Disk) -> Rig {
    let mut rig = Rig::new(Server::new(), "");
    rig.agent.state_dir = disk.0.join("state");
    rig.agent.extra_args = vec!["--metrics-interval=1s".to_owned()];
    rig.join()
}

#[track_caller]
fn wait_for_storage_warning(rig: &Rig, expected: bool) {
    wait_until(&format!("a storage warning is shown: {expected}"), || {
        let nodes = rig.server.cli(&["nodes", "--json"]).ok().json();
        nodes[0]["status"] == "online" && warning(&nodes[0], "storage").is_some() == expected
    });
}

#[test]
fn a_node_with_a_full_disk_says_so_and_can_run_the_command_that_frees_it() {
    if !require("root", is_root()) {
        return;
    }
    let disk = Disk::new("32m");
    let rig = node_on(&disk);
    disk.fill();
    wait_for_storage_warning(&rig, true);
    assert_eq!(rig.run("echo looking").ok().text(), "looking\n");
    rig.run(&format!("rm {}", disk.filler().display())).ok();
    wait_for_storage_warning(&rig, false);
    assert_eq!(rig.proxy.dials(), 1);
}

#[test]
fn a_disk_that_fills_under_a_plan_loses_no_result() {
    if !require("root", is_root()) {
        return;
    }
    let disk = Disk::new("32m");
    let rig = node_on(&disk);
    let run = rig.begin_plan();
    disk.fill();
    rig.open_gate();
    rig.assert_plan_survives(&run);
}

#[test]
fn a_node_with_a_read_only_disk_says_so_and_runs_nothing_until_it_is_writable() {
    if !require("root", is_root()) {
        return;
    }
    let disk = Disk::new("32m");
    let mut rig = node_on(&disk);
    let assert_refuses = |rig: &Rig| {
        wait_for_storage_warning(rig, true);
        let refused = rig.run(&mark("refused")).exits(255).stderr.to_lowercase();
        assert!(
            refused.contains("read-only") && refused.contains("nothing ran"),
            "{refused}"
        );
    };
    disk.remount(MsFlags::MS_RDONLY);
    assert_refuses(&rig);
    rig.kill_agent();
    rig.start_agent();
    assert_refuses(&rig);

    disk.remount(MsFlags::empty());
    wait_for_storage_warning(&rig, false);
    rig.assert_nothing_ran_but("");
}

#[test]
fn a_server_with_a_full_disk_refuses_new_work_and_loses_none() {
    if !require("root", is_root()) {
        return;
    }
    let disk = Disk::new("256m");
    let mut server = Server::new();
    server.data_dir = disk.0.join("data");
    let mut rig = Rig::new(server, "");
    // A clean stop gives back the room in the database's log, which would take long to use up.
    rig.server.stop();
    rig.server.restart();
    rig.start_agent();
    let run = rig.begin_plan();
    let why = || rig.server.why_of_all();
    why().lacks("server_disk_low");
    disk.fill();
    why().has("server_disk_low", "of 256");

    // The database may have room of its own for a few more.
    let mut steps = vec![format!("true # {}", "x".repeat(100_000)); 5];
    steps.push("echo x >> accepted".to_owned());
    let text = rig.plan_text(json!(steps));
    let mut accepted = Vec::new();
    let refusal = loop {
        let reply = rig.server.api().post(
            "/v1/runs",
            &json!({ "plan": { "file": "p.json", "text": text } }),
        );
        if reply.status / 100 != 2 {
            break reply;
        }
        accepted.push(reply.json()["id"].as_str().unwrap().to_owned());
    };
    assert_eq!(refusal.expect(507)["code"], "storage_full");
    assert!(
        rig.server.api().get("/health").expect(503)["message"]
            .to_string()
            .contains("disk is full")
    );
    let refused = rig
        .server
        .cli(&["apply", "--detach", &rig.work.write("plan.json", &text)])
        .says("full");
    assert_ne!(refused.code, 0);
    rig.open_gate();
    rig.wait_for_ledger("a b c");

    fs::remove_file(disk.filler()).unwrap();
    wait_until("the server is well", || {
        rig.server.api().get("/health").status == 200
    });
    rig.assert_plan_survives(&run);
    accepted
        .iter()
        .for_each(|run| drop(rig.ends(run, &["succeeded"; 6])));
    rig.assert_nothing_ran_but("a b c");
    assert_eq!(rig.work.read("accepted").lines().count(), accepted.len());
    assert_eq!(rig.server.node(NODE)["status"], "online");
}

#[test]
fn a_command_that_prints_more_than_a_full_disk_can_spool_still_delivers_it_all() {
    if !require("root", is_root()) {
        return;
    }
    let disk = Disk::new("32m");
    let rig = node_on(&disk);
    disk.fill();
    let delivered = rig.run("head -c 6000000 /dev/zero").ok().stdout;
    assert_eq!(delivered.len(), 6_000_000);
    rig.run(&format!("rm {}", disk.filler().display())).ok();
}

#[test]
fn a_cancel_ends_a_step_even_while_the_journal_cannot_be_written() {
    let rig = Rig::start();
    let run = rig.begin_plan();
    let journal = rig.agent.state_dir.join("journal");
    let aside = rig.agent.state_dir.join("aside");
    fs::rename(&journal, &aside).unwrap();
    rig.server.cli(&["cancel", &run]).ok();
    wait_until("the step has ended", || rig.agent.supervisors().is_empty());
    wait_for_storage_warning(&rig, true);
    fs::rename(&aside, &journal).unwrap();
    rig.ends(&run, &["succeeded", "cancelled", "cancelled"]);
}
