//! The `service` action on real OpenRC.

use dialhome_tests::wait_until;

use crate::inventory::listed;
use crate::system::System;

const IN_BACKGROUND: &str = "command_background=true\npidfile=/run/$RC_SVCNAME.pid\n";
const SLEEPS: &str = "command=/bin/sleep\ncommand_args=600\n";
/// What OpenRC's own start-stop-daemon records, and Debian's does not. Only then does `status` say "crashed".
const RECORDS_DAEMON: &str = r#"start_post() {
  mkdir -p /run/openrc/daemons/$RC_SVCNAME
  printf 'exec=%s\npidfile=%s\n' "$command" "$pidfile" >/run/openrc/daemons/$RC_SVCNAME/001
}
"#;

fn script(system: &System, name: &str, parts: &[&str]) {
    system.write(
        &format!("/etc/init.d/{name}"),
        &format!("#!/sbin/openrc-run\n{}", parts.concat()),
    );
    system.shell(&format!("chmod +x /etc/init.d/{name}"));
}

fn crash(system: &System, name: &str) {
    let pid = system.shell(&format!("cat /run/{name}.pid")).line();
    system.shell(&format!("kill {pid}"));
    wait_until("its process has gone", || {
        system.rig.shell(&format!("test -e /proc/{pid}")).code == 1
    });
}

#[test]
fn a_crashed_service_is_started_again_or_stopped() {
    let Some(system) = System::with_openrc() else {
        return;
    };
    script(&system, "app", &[SLEEPS, IN_BACKGROUND, RECORDS_DAEMON]);
    script(&system, "unnoticed", &[SLEEPS, IN_BACKGROUND]);
    for (name, status) in [("app", "crashed"), ("unnoticed", "started")] {
        system.shell(&format!("rc-service {name} start"));
        crash(&system, name);
        system
            .shell(&format!("rc-service {name} status 2>&1 || true"))
            .prints(status);
        system.changes_once(&format!("service: {name}"));
        crash(&system, name);
        system.changes_once(&format!("service: {{ name: {name}, state: stopped }}"));
        system
            .rig
            .shell(&format!("rc-service {name} status"))
            .exits(3);
    }
}

#[test]
fn a_service_that_does_not_stay_up_fails() {
    let Some(system) = System::with_openrc() else {
        return;
    };
    let supervised = "supervisor=supervise-daemon\nrespawn_max=0\nrespawn_delay=1\n";
    script(&system, "dies", &["command=/bin/false\n", IN_BACKGROUND]);
    script(&system, "loops", &["command=/bin/false\n", supervised]);
    script(&system, "lives", &[SLEEPS, supervised]);
    system.fails("service: dies", "it is crashed");
    system.fails("service: loops", "does not stay up");
    system.fails("service: loops", "does not stay up");
    system.changes_once("service: { name: loops, state: stopped }");
    system.changes_once("service: lives");
    system.refuses("service: made-up", "no service `made-up`");
}

#[test]
fn enabled_covers_every_runlevel_of_a_boot() {
    let Some(system) = System::with_openrc() else {
        return;
    };
    script(&system, "app", &[SLEEPS, IN_BACKGROUND]);
    system.shell("rc-update add app boot");
    system.keeps("service: { name: app, enabled: true }");
    system.changes_once("service: { name: app, enabled: false }");
    system.changes_once("service: { name: app, enabled: true }");
    assert_eq!(
        system.shell("ls -d /etc/runlevels/*/app").line(),
        "/etc/runlevels/default/app"
    );
}

#[test]
fn the_inventory_has_each_services_state() {
    let Some(system) = System::with_openrc() else {
        return;
    };
    for name in ["crashed", "idle", "up"] {
        script(&system, name, &[SLEEPS, IN_BACKGROUND, RECORDS_DAEMON]);
    }
    system.shell("rc-service crashed start");
    crash(&system, "crashed");
    system.changes("service: { name: up, enabled: true, state: started }");
    let fields = ["name", "state", "enabled"];
    wait_until("they are listed", || {
        listed(&system.rig.server, &["services"], &fields)
            == [
                "crashed failed disabled",
                "idle stopped disabled",
                "up running enabled",
            ]
    });
}

#[test]
fn a_mask_is_refused_since_openrc_has_none() {
    let Some(system) = System::with_openrc() else {
        return;
    };
    script(&system, "app", &[SLEEPS, IN_BACKGROUND]);
    system.refuses("service: { name: app, masked: true }", "OpenRC");
}
