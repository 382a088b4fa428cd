//! The main job: from user-data to a running service.

use std::process::Command;

use dialhome_shared::id::Blob;
use dialhome_tests::{Folder, run, wait_until_within};

use crate::guest::SLOW;
use crate::rig::{ADDRESS, NODE, Rig};

pub fn it_joins_with_the_servers_agent_and_no_open_port(rig: &mut Rig) {
    rig.cli(&["wait", "role=web", "--count", "1", "--timeout", "280s"])
        .ok();
    rig.shell("command -v sshd").exits(1);
    assert_eq!(
        rig.shell("ss -Hltn").ok().text(),
        "",
        "nothing listens in the guest"
    );
    assert_eq!(
        rig.shell("systemctl is-enabled dialhome-agent").ok().line(),
        "enabled"
    );
    assert_eq!(
        rig.shell("stat -c %a /etc/dialhome/agent.toml").ok().line(),
        "600"
    );

    let facts = &rig.server.node(NODE)["facts"];
    assert_eq!(
        (&facts["os"], &facts["address"]),
        (&"debian".into(), &ADDRESS.into()),
        "{facts}"
    );
    let info = rig.server.api().get("/v1/info").expect(200);
    assert_eq!(info["agents"][0]["static"], true);
    rig.shell("sha256sum /usr/local/bin/dialhome-agent")
        .ok()
        .prints(info["agents"][0]["sha256"].as_str().unwrap());
}

const CONTROL: &str = "Package: greeter
Version: 1.0
Architecture: all
Maintainer: Tests <tests@example.com>
Description: Serves /srv/www
";

const UNIT: &str = "[Service]
ExecStart=/usr/bin/python3 -m http.server --bind 127.0.0.1 --directory /srv/www 8080
[Install]
WantedBy=multi-user.target
";

/// The locks that apt's daily job takes, in its order.
const LOCKS: [&str; 2] = ["/var/lib/apt/lists/lock", "/var/lib/dpkg/lock-frontend"];

/// Holds each lock that it is given until that lock's `.release` file exists.
const HOLD_LOCKS: &str = "import fcntl, os, sys, time
locks = [open(path, 'w') for path in sys.argv[1:]]
for lock in locks: fcntl.lockf(lock, fcntl.LOCK_EX)
open('/run/held', 'w').close()
for lock in locks:
    while not os.path.exists(lock.name + '.release'): time.sleep(0.5)
    lock.close()";

const PLAN: &str = r#"target: role=web
steps:
  - run: mkdir -p /srv/www /srv/repo
    creates: /srv/repo
  - file: { path: /srv/www/index.html, content: "hello from ${{ node.name }}\n", mode: "0644" }
  - file: { path: /srv/repo/greeter.deb, source: greeter.deb, mode: "0644" }
  - file: { path: /srv/repo/Packages, source: Packages, mode: "0644" }
  - file: { path: /etc/apt/sources.list.d/local.list, content: "deb [trusted=yes] file:/srv/repo ./\n" }
  - package: greeter
  - service: { name: greeter, state: started, enabled: true }
  - wait: { http: "http://127.0.0.1:8080/" }
"#;

fn make_repository(folder: &Folder) {
    folder.write("greeter/DEBIAN/control", CONTROL);
    folder.write("greeter/lib/systemd/system/greeter.service", UNIT);
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX", &folder.path("greeter")])).ok();
    run(Command::new("dpkg-deb").args(["--build", &folder.path("greeter")])).ok();
    let Blob { sha256, size } = Blob::of(&std::fs::read(folder.join("greeter.deb")).unwrap());
    folder.write(
        "Packages",
        format!("{CONTROL}Filename: ./greeter.deb\nSize: {size}\nSHA256: {sha256}\n"),
    );
}

pub fn a_plan_installs_and_starts_a_service(rig: &mut Rig) {
    make_repository(&rig.server.folder);
    ends_with_a_running_service(rig, &rig.server.submit(PLAN, &[]));
}

pub fn a_package_step_waits_for_apts_locks_and_names_their_holder(rig: &mut Rig) {
    make_repository(&rig.server.folder);
    rig.cli(
        &[
            &[
                "run",
                NODE,
                "--",
                "systemd-run",
                "python3",
                "-c",
                HOLD_LOCKS,
            ],
            &LOCKS[..],
        ]
        .concat(),
    )
    .ok();
    rig.shell("until [ -e /run/held ]; do sleep 0.5; done").ok();

    let run = rig.server.submit(PLAN, &[]);
    for lock in LOCKS {
        rig.wait_for_output(
            &run,
            &format!("waiting for the package lock: Could not get lock {lock}."),
        );
        assert_eq!(rig.server.show(&run)["steps"][5]["status"], "running");
        rig.shell(&format!("touch {lock}.release")).ok();
    }
    rig.cli(&["logs", &run]).prints("(python3)");
    ends_with_a_running_service(rig, &run);
}

fn ends_with_a_running_service(rig: &Rig, run: &str) {
    let (statuses, shown) = rig.finish(run);
    assert_eq!(
        statuses,
        ["succeeded"; 8],
        "{shown:#}\n{}",
        rig.cli(&["logs", run])
    );
    assert!(
        (1..7).all(|step| shown["steps"][step]["changed"] == true),
        "{shown:#}"
    );
    assert_eq!(
        rig.shell("curl -fsS http://127.0.0.1:8080/").ok().text(),
        "hello from vm\n"
    );
}

pub fn a_second_run_changes_nothing(rig: &mut Rig) {
    let (_, again) = rig.finish(&rig.server.submit(PLAN, &[]));
    assert_eq!(again["status"], "succeeded", "{again:#}");
    assert!(
        (0..8).all(|step| again["steps"][step]["changed"] == false),
        "{again:#}"
    );
}

pub fn its_metrics_can_be_read(rig: &mut Rig) {
    wait_until_within(
        SLOW,
        "a sample shows the guest's own CPU, memory and network",
        || {
            rig.cli(&["metrics", NODE, "--json"])
                .json()
                .as_array()
                .unwrap()
                .iter()
                .any(|sample| {
                    let number = |name: &str| sample[name].as_f64().unwrap_or_default();
                    (4e8..5.4e8).contains(&number("memory_total_bytes"))
                        && number("cpu_percent") > 0.0
                        && number("network_received_bytes_per_second") > 0.0
                })
        },
    );
}

/// A static binary cannot load the C library's user modules, and must not crash trying.
pub fn steps_run_as_known_users_only(rig: &mut Rig) {
    let plan = "target: vm\nsteps:\n  - { run: id -un, user: nobody }\n  - { run: touch /tmp/ran, user: nosuchuser }\n";
    let run = rig.server.submit(plan, &[]);
    let (statuses, shown) = rig.finish(&run);
    assert_eq!(statuses, ["succeeded", "failed"], "{shown:#}");
    assert!(
        shown["steps"][1]["message"]
            .as_str()
            .unwrap()
            .contains("nosuchuser"),
        "{shown:#}"
    );
    assert_eq!(
        rig.cli(&["logs", &run, "--node", NODE, "--step", "1"])
            .line(),
        "nobody"
    );
    rig.shell("test -e /tmp/ran").exits(1);
}
