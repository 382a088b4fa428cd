//! Steps that fail for a cause that can be shown.

use dialhome_tests::network::{self, HOST_ADDRESS};
use dialhome_tests::{Background, Machine, Server, has_program, is_root, require, wait_until};

use crate::rig::{Rig, beside_others};

#[test]
fn a_full_disk_is_blamed_only_by_those_that_write_to_it() {
    Rig::shared(|rig| {
        rig.shell(
            "mkdir space inodes; mount -t tmpfs -o size=1M a space; mount -t tmpfs -o nr_inodes=20 b inodes",
        )
        .ok();
        rig.why("run: echo a >WORK/space/a; echo a >/dev/full")
            .is(&[]);
        rig.server
            .why("n1")
            .lacks("disk_full")
            .lacks("inodes_exhausted");

        rig.why("run: cat /dev/zero >WORK/space/a")
            .is(&["disk_full"])
            .has("disk_full", "0 B of 1 MiB is free");
        rig.why("file: { path: WORK/space/b, content: b }")
            .is(&["disk_full"]);
        rig.why("run: touch WORK/inodes/{1..30}")
            .is(&["inodes_exhausted"])
            .has("inodes_exhausted", "0 of 20 inodes");
        rig.why("run: exit 1").is(&[]);
        wait_until("the node shows both", || {
            rig.server
                .why("n1")
                .codes()
                .starts_with(&["disk_full", "inodes_exhausted"])
        });
    });
}

#[test]
fn a_hung_mount_stops_neither_samples_nor_results() {
    Rig::shared(|rig| {
        // A FUSE filesystem whose daemon never answers.
        rig.shell("mkdir hung; exec 3<>/dev/fuse; mount -i -c -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung $PWD/hung; sleep 600 &>/dev/null &").ok();
        rig.shell("timeout -s KILL 1 stat -f hung").exits(137);
        rig.why("{ run: stat -f WORK/hung, timeout: 1s }")
            .is(&["mount_hangs"])
            .has("mount_hangs", "/hung, on fuse");
        let samples = || rig.server.api().list("/v1/nodes/n1/metrics");
        let before = samples().len();
        wait_until("more samples come", || samples().len() > before + 2);
        assert!(samples().last().unwrap()["disk_total_bytes"].is_u64());
    });
}

#[test]
fn a_missing_command_is_named() {
    Rig::shared(|rig| {
        rig.why("run: kubeadmm init")
            .is(&["command_not_found"])
            .has("command_not_found", "kubeadmm");
        rig.why("run: [kubeadmm]").is(&["command_not_found"]);
        rig.why("run: exit 127").is(&[]);
        rig.why("run: kubeadmm || exit 3").is(&[]);
    });
}

#[test]
fn a_held_package_lock_is_named_with_its_holder() {
    if !require("root and apt", is_root() && has_program("apt-get")) {
        return;
    }
    let _turn = beside_others();
    network::enter();
    let machine = Machine::at("192.0.2.2");
    let mut server = Server::new();
    server.address = format!("{HOST_ADDRESS}:8443").parse().unwrap();
    let server = server.launch();
    let mut agent = server.agent("n1");
    agent.prefix = machine.prefix();
    let _agent = server.admit(agent);
    let by_hand = "target: n1\nsteps: [run: apt-get -y remove no-such-package]";
    let why = |plan| {
        server.why(
            server.finish(&server.submit(plan, &[]))["id"]
                .as_str()
                .unwrap(),
        )
    };
    why(by_hand).is(&["package_unknown"]);

    let hold = "import fcntl, time; lock = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(lock, fcntl.LOCK_EX); print('held'); time.sleep(600)";
    let holder = Background::start(&mut machine.command(&format!("python3 -uc \"{hold}\"")));
    holder.wait_for_text("held\n");
    why(by_hand)
        .is(&["package_lock_held"])
        .has("package_lock_held", "(python3)");
    let waiting = server.submit(
        "target: n1\nsteps: [package: { name: curl, state: absent }]",
        &[],
    );
    wait_until("the running step is explained", || {
        server.why(&waiting).codes() == ["package_lock_held"]
    });
}

#[test]
fn a_machine_that_is_too_small_runs_nothing() {
    Rig::shared(|rig| {
        let apply = |require: &str| {
            rig.apply(&format!(
                "{{ run: touch WORK/ran, continue_on_error: true }}\nrequire: {require}"
            ))
        };
        apply("{ cpus: 4096, os: plan9 }")
            .exits(1)
            .says("n1: wanted 4096 CPUs, found")
            .says("wanted the OS plan9, found");
        rig.server.why(&rig.last_run()).is(&["requirement_unmet"]);
        rig.shell("mkdir data; mount -t tmpfs -o size=2M a data")
            .ok();
        apply("{ disk: { WORK/data/new: 3MiB } }")
            .exits(1)
            .says("wanted 3 MiB free in")
            .says("found 2 MiB");
        rig.server.why(&rig.last_run()).is(&["requirement_unmet"]);
        apply("{ memory: 4 }").exits(2).says("needs a unit");
        assert!(!rig.work.has("ran"));

        apply(&format!(
            "{{ cpus: 1, memory: 64MiB, disk: {{ WORK/data: 1MiB }}, arch: {} }}",
            std::env::consts::ARCH
        ))
        .ok();
        assert!(rig.work.has("ran"));
        rig.server.why(&rig.last_run()).is(&[]);
    });
}
