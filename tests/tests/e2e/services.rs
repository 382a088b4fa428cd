//! The `service` action on real systemd, and `reboot` against a stand-in.

use dialhome_tests::wait_until;

use crate::rig::{Rig, assert_contains};
use crate::system::System;

const SLEEPS: &str = "[Service]\nExecStart=/bin/sleep 600\n";
/// Is up with no process, which spares a test the time for which one is watched.
const STAYS: &str = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n";
const INSTALL: &str = "[Install]\nWantedBy=multi-user.target\n";

fn unit(system: &System, name: &str, parts: &[&str]) {
    system.write(
        &format!("/etc/systemd/system/{name}"),
        &system.rig.fill(&parts.concat()),
    );
}

fn service(name: &str, keys: &str) -> String {
    format!("service: {{ name: {name}, {keys} }}")
}

#[track_caller]
fn assert_answers(system: &System, question: &str, answer: &str) {
    assert_eq!(
        system.rig.shell(&format!("systemctl {question}")).line(),
        answer
    );
}

#[test]
fn a_service_is_changed_only_as_far_as_needed() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    let notes = "ExecStartPost=sh -c 'echo start >>WORK/done'\nExecReload=sh -c 'echo reload >>WORK/done'\n";
    unit(&system, "app.service", &[SLEEPS, notes, INSTALL]);
    system.changes_once(&service("app", "state: started, enabled: true"));
    system.changes(&service("app", "state: restarted"));
    system.changes(&service("app", "state: reloaded"));
    system.changes_once(&service("app", "enabled: false"));
    assert_answers(&system, "is-active app", "active");
    system.changes_once(&service("app", "state: stopped"));
    assert_answers(&system, "is-active app", "inactive");
    assert_eq!(system.rig.work.read("done"), "start\nstart\nreload\n");
}

#[test]
fn a_service_that_crashes_fails_the_step_with_its_log() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    let late = "ExecStart=sh -c 'echo PORT IS TAKEN | tr A-Z a-z; sleep 1; exit 3'\n";
    for (name, settings, logged) in [
        (
            "loop",
            "ExecStart=/bin/false\nRestart=always\n",
            "status=1/FAILURE",
        ),
        (
            "patient",
            "ExecStart=/bin/false\nRestart=always\nRestartSec=1h\n",
            "status=1/FAILURE",
        ),
        ("late", &format!("{late}Restart=always\n"), "port is taken"),
        ("once", late, "port is taken"),
        ("quits", "ExecStart=/bin/true\n", "Deactivated successfully"),
    ] {
        unit(
            &system,
            &format!("{name}.service"),
            &["[Service]\n", settings],
        );
        // The later steps find it crashing already.
        for state in ["started", "started", "restarted"] {
            let run = system.fails(&service(name, &format!("state: {state}")), "stay up");
            assert_contains(&system.rig.output(&run, 1), logged);
            system.rig.server.why(run.id()).has("service_failed", name);
        }
    }
    system.changes_once(&service("patient", "state: stopped"));

    // Mended, it starts, though it has used up its limit on starts.
    unit(&system, "loop.service", &[STAYS]);
    system.changes_once("service: loop");
}

#[test]
fn a_reload_must_work_and_leave_the_service_running() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    unit(
        &system,
        "frail.service",
        &[
            SLEEPS,
            "ExecReload=sh -c 'kill -KILL $MAINPID'\nRestart=always\n",
        ],
    );
    unit(&system, "rigid.service", &[STAYS]);
    system.shell("systemctl start frail rigid");
    system.fails(&service("frail", "state: reloaded"), "frail");
    system.refuses(&service("rigid", "state: reloaded"), "cannot reload");
}

#[test]
fn a_service_that_is_still_starting_is_waited_for_or_restarted() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    let slow =
        "ExecStart=sh -c 'echo start >>WORK/starts; until test -e WORK/go; do sleep 0.1; done'\n";
    unit(&system, "slow.service", &[STAYS, slow]);
    system.shell("systemctl start --no-block slow");
    wait_until("it is starting", || system.rig.work.has("starts"));
    let run = system
        .rig
        .apply(&["{ service: slow, timeout: 2s }"])
        .has("status", ["timed_out"]);
    assert_contains(
        &system.rig.output(&run.says(1, "it is activating"), 1),
        "Starting slow.service",
    );

    let run = system.rig.submit(&[&service("slow", "state: reloaded")]);
    wait_until("it reads its settings again", || {
        system.rig.work.read("starts") == "start\nstart\n"
    });
    system.rig.work.write("go", "");
    system.rig.finish(&run).succeeded();
}

#[test]
fn a_start_that_systemd_skips_is_no_success() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    let condition = "[Unit]\nConditionPathExists=WORK/go\n";
    unit(&system, "daemon.service", &[condition, SLEEPS]);
    unit(
        &system,
        "task.service",
        &[
            condition,
            "[Service]\nType=oneshot\nExecStart=touch WORK/ran\n",
        ],
    );
    unit(
        &system,
        "unwilling.service",
        &["[Service]\nType=oneshot\nExecCondition=false\nExecStart=true\n"],
    );
    system.fails("service: daemon", "ConditionPathExists");
    system.fails("service: task", "ConditionPathExists");
    system.fails("service: unwilling", "was not started");
    system.rig.work.write("go", "");
    system.changes("service: task");
    assert!(system.rig.work.has("ran"));
}

#[test]
fn a_unit_that_cannot_be_started_says_why() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    unit(&system, "empty.service", &["[Service]\n"]);
    unit(
        &system,
        "ill.service",
        &["[Service]\nType=oneshot\nExecStart=false\n"],
    );
    system.shell("systemctl mask hidden");
    system.refuses(
        &service("made-up", "state: stopped"),
        "no service `made-up`",
    );
    system.refuses("service: empty", "cannot load `empty.service`");
    system.refuses("service: hidden", "is masked");
    system.refuses(&service("hidden", "enabled: true"), "is masked");
    system.keeps(&service("hidden", "state: stopped, enabled: false"));
    let run = system.fails("service: ill", "`systemctl start ill.service` failed");
    assert_contains(&system.rig.output(&run, 1), "status=1/FAILURE");
}

#[test]
fn a_stop_that_would_not_hold_fails() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    for name in ["app", "whole", "held", "timed"] {
        unit(&system, &format!("{name}.service"), &[STAYS]);
    }
    unit(
        &system,
        "app.socket",
        &["[Socket]\nListenStream=/run/app\n"],
    );
    unit(
        &system,
        "whole.socket",
        &["[Unit]\nPartOf=whole.service\n[Socket]\nListenStream=/run/whole\n"],
    );
    unit(&system, "held.path", &["[Path]\nPathExists=/etc\n"]);
    unit(&system, "timed.timer", &["[Timer]\nOnActiveSec=1h\n"]);
    system.shell(
        "systemctl start app.socket whole.socket timed.timer; systemctl start app whole held held.path",
    );
    system.refuses(
        &service("app", "state: stopped"),
        "`app.socket` would start `app.service` again",
    );
    system.changes_once(&service("app.socket", "state: stopped"));
    system.changes_once(&service("app", "state: stopped"));
    system.changes_once(&service("whole", "state: stopped"));
    system.fails(&service("held", "state: stopped"), "did not stay stopped");
    system
        .keeps(&service("timed", "state: stopped"))
        .says(1, "`timed.timer` is active");
}

#[test]
fn enabled_until_the_next_boot_is_not_enabled() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    unit(&system, "app.service", &[STAYS, INSTALL]);
    system.shell("systemctl enable --runtime app");
    system.changes_once(&service("app", "enabled: true"));
    assert_answers(&system, "is-enabled app", "enabled");
    system.changes_once(&service("app", "enabled: false"));
    assert_answers(&system, "is-enabled app", "disabled");
}

#[test]
fn enabled_follows_an_alias_a_link_and_an_indirect_unit() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    unit(&system, "real.service", &[STAYS, INSTALL]);
    unit(
        &system,
        "indirect.service",
        &[STAYS, "[Install]\nAlso=%N.socket\n"],
    );
    unit(
        &system,
        "indirect.socket",
        &["[Socket]\nListenStream=/run/indirect\n", INSTALL],
    );
    system.write("/opt/linked.service", &[STAYS, INSTALL].concat());
    system.shell(
        "ln -s real.service /etc/systemd/system/alias.service; systemctl link /opt/linked.service",
    );
    for (name, enabled) in [
        ("alias", "real"),
        ("indirect", "indirect.socket"),
        ("linked", "linked"),
    ] {
        system.keeps(&service(name, "enabled: false"));
        system.changes_once(&service(name, "enabled: true"));
        assert_answers(&system, &format!("is-enabled {enabled}"), "enabled");
    }
    system.changes_once(&service("indirect", "enabled: false"));
    system.changes_once(&service("linked", "enabled: false, state: started"));
    assert_answers(&system, "is-enabled linked", "linked");
}

#[test]
fn a_static_or_generated_unit_is_enabled_only_if_it_starts_at_boot() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    unit(&system, "static.service", &[STAYS]);
    system.refuses(
        &service("static", "enabled: true, state: started"),
        "no unit starts it at boot",
    );
    system.keeps(&service("static", "enabled: false"));
    system.keeps(&service("systemd-journald", "enabled: true"));
    system.refuses(
        &service("systemd-journald", "enabled: false"),
        "cannot be disabled",
    );

    system.shell("systemd-run --unit transient sleep 600");
    system.refuses(&service("transient", "enabled: true"), "is transient");

    let header =
        "### BEGIN INIT INFO\n# Provides: sysv\n# Default-Start: 2 3 4 5\n### END INIT INFO\n";
    system.write("/etc/init.d/sysv", &format!("#!/bin/sh\n{header}"));
    system.shell("chmod +x /etc/init.d/sysv; systemctl daemon-reload");
    system.changes_once(&service("sysv", "enabled: true"));
    system.changes_once(&service("sysv", "enabled: false"));
}

#[test]
fn a_reboot_that_does_not_happen_is_no_success() {
    let rig = Rig::with_stand_ins(&["reboot"], "");
    rig.apply(&[
        "{ reboot: { command: 'echo not now; exit 1' }, continue_on_error: true }",
        "{ reboot: { command: [WORK/bin/reboot] }, timeout: 3s }",
        "run: 'true'",
    ])
    .has("status", ["failed", "timed_out", "skipped"])
    .says(1, "not now")
    .says(2, "boot ID");
    assert_eq!(rig.work.read("calls"), "reboot \n");
}

#[test]
fn a_service_is_masked_and_unmasked_and_a_changed_unit_is_reloaded() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    let write = |text: &str| {
        system.shell("mkdir -p /usr/local/lib/systemd/system");
        system.write("/usr/local/lib/systemd/system/app.service", text);
    };
    write(&[STAYS, INSTALL].concat());
    system.shell("systemctl daemon-reload; systemctl start app");
    system.changes_once(&service("app", "state: stopped, masked: true"));
    assert_answers(&system, "is-enabled app", "masked");
    assert_answers(&system, "is-active app", "inactive");
    system.refuses(&service("app", "state: started"), "masked: false");
    system.changes_once(&service(
        "app",
        "state: started, enabled: true, masked: false",
    ));
    assert_answers(&system, "is-enabled app", "enabled");

    write(&["[Unit]\nDescription=Edited\n", STAYS, INSTALL].concat());
    system
        .rig
        .apply(&[&service("app", "state: started")])
        .succeeded();
    assert_answers(&system, "show --value -p Description app", "Edited");
}
