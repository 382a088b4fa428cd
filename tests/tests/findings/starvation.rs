//! Machines that are too slow.

use dialhome_tests::cli::busy_loops;
use dialhome_tests::wait_until;

use crate::rig::Rig;

const LONG_SUM: &str = "{ run: 'while :; do :; done', timeout: 3s }";

#[test]
fn a_starved_node_stays_online_and_its_time_out_is_explained() {
    Rig::alone(|rig| {
        let healthy = rig.why(LONG_SUM).is(&[]);
        assert!(
            healthy.0["failures"][0]["machine"]
                .as_str()
                .unwrap()
                .contains("was healthy"),
            "{}",
            healthy.0
        );
        rig.server.why("n1").lacks("cpu_starved");

        let hogs = busy_loops(&rig.work);
        rig.apply("run: for ((i = 0; i < 200000; i++)); do :; done")
            .ok();
        rig.apply(LONG_SUM)
            .exits(1)
            .says("starved of CPU [cpu_starved]")
            .says(&format!("hog ×{}", hogs.len()));
        rig.server.why(&rig.last_run()).is(&["cpu_starved"]);
        let slept = rig.why("{ run: sleep 100, timeout: 3s }").is(&[]);
        assert!(!slept.0.to_string().contains("healthy"), "{:#}", slept.0);
        let unrelated = rig.why("run: sleep 1; echo syntax error; exit 2").is(&[]);
        assert_eq!(unrelated.0["failures"][0]["last_lines"][0], "syntax error");
        wait_until("the node is called starved", || {
            rig.server.why("n1").codes().contains(&"cpu_starved")
        });
        rig.server
            .cli(&["top"])
            .ok()
            .prints("hog")
            .prints("cpu_starved");
        assert!(
            !rig.server
                .cli(&["metrics", "n1", "--json"])
                .text()
                .contains("a-secret-argument")
        );
        assert_eq!(rig.agent.log().matches("connected to").count(), 1);

        let held = rig
            .server
            .submit("target: n1\nsteps: [wait: { headroom: true }]", &[]);
        wait_until("the wait says why", || {
            rig.server
                .cli(&["logs", &held])
                .stderr
                .contains("CPU pressure is")
        });
        drop(hogs);
        assert_eq!(rig.server.finish(&held)["status"], "succeeded");
    });
}

/// No test can make a hypervisor steal, so the node reads `/proc/stat` from a file.
#[test]
fn stolen_time_is_named() {
    let stat = |idle, steal| {
        format!(
            "cpu  0 0 0 0\ncpu0 74608 2520 24433 {idle} 6176 4054 0 {steal} 0 0\nintr 1462898\n"
        )
    };
    Rig::alone(|rig| {
        for (name, text) in [
            ("stat", stat(1117073, 100)),
            ("calm", stat(1117270, 103)),
            ("robbed", stat(1117330, 243)),
        ] {
            rig.work.write(name, text);
        }
        rig.shell("mount --bind stat /proc/stat").ok();
        rig.why("{ run: cat WORK/calm >WORK/stat; yes >/dev/null, timeout: 2s }")
            .is(&[]);
        rig.why("{ run: cat WORK/robbed >WORK/stat; yes >/dev/null, timeout: 2s }")
            .is(&["cpu_stolen"])
            .has("cpu_stolen", "70% of CPU");
    });
}

/// The disk is a file on a filesystem that is frozen for a while. The step outlasts that, or it would stay frozen.
#[test]
fn a_stalled_disk_is_named() {
    Rig::alone(|rig| {
        rig.shell("truncate -s 16M outer; mkfs.ext4 -q outer; mkdir m; mount -o loop outer m; truncate -s 1M m/disk").ok();
        let step = |first: &str| {
            let disk = "cd WORK/; disk=$(losetup --find --show m/disk); exec 3<$disk; losetup --detach $disk";
            format!(
                "run: {disk}; {first}; timeout 2 sh -c \"dd if=/dev/zero of=$disk oflag=direct bs=4k count=1; sleep 9\" || {{ wait; exit 124; }}"
            )
        };
        rig.why(&step("true")).is(&[]);
        rig.why(&step(
            "(sleep 3; fsfreeze --unfreeze m) & fsfreeze --freeze m",
        ))
        .has("io_stalled", "waited for a disk");
    });
}
