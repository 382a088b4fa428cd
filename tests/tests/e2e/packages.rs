//! The `package` action on real apt, dnf and zypper, and on a stand-in for apk.

use dialhome_tests::{Background, Folder, command, run, wait_until};

use crate::rig::{Rig, assert_contains};
use crate::secrets;
use crate::system::System;

fn absent(name: &str) -> String {
    format!("package: {{ name: '{name}', state: absent }}")
}

#[track_caller]
fn assert_debs(system: &System, expected: &str) {
    let list = "dpkg-query -W -f '${db:Status-Status} ${binary:Package}=${Version}\\n' | sed -n 's/^installed //p'";
    assert_eq!(system.shell(&format!("{list} | xargs")).line(), expected);
}

#[track_caller]
fn assert_rpms(system: &System, expected: &str) {
    assert_eq!(
        system
            .shell("rpm -qa --queryformat '%{NAME}=%{VERSION}\\n' | sort | xargs")
            .line(),
        expected
    );
}

/// Starts `step`, and ends `holder` once the step has named it.
#[track_caller]
fn assert_waits_for_lock(system: &System, step: &str, holder: Background, sign: &str) {
    let run = system.rig.submit(&[step]);
    wait_until("the step names the lock's holder", || {
        let logs = system.rig.server.cli(&["logs", &run]).stderr;
        logs.lines()
            .any(|line| line.contains("waiting for the package lock") && line.contains(sign))
    });
    drop(holder);
    system.rig.finish(&run).succeeded().has("changed", [true]);
}

#[test]
fn check_refuses_what_is_more_than_a_name() {
    let folder = Folder::new();
    let packages = [
        "foo-",
        "foo=1.0-",
        "foo*",
        "~i",
        "./foo.deb",
        "@core",
        "foo>1",
        "${{ vars.name }}",
    ];
    let services = ["service: 'ssh*'", "service: { name: /home }"].map(str::to_owned);
    for step in packages
        .map(|name| format!("package: '{name}'"))
        .into_iter()
        .chain(services)
    {
        let plan = folder.write(
            "plan.yaml",
            format!("target: all\nvars: {{ name: a- }}\nsteps:\n  - {step}\n"),
        );
        let checked = run(command("dialhome").args(["check", &plan]));
        assert!(
            checked.code != 0 && checked.stderr.contains("is not one name"),
            "{step}: {checked}"
        );
    }
}

#[test]
fn apt_takes_a_name_only_as_a_name() {
    let Some(system) = System::with_apt() else {
        return;
    };
    for name in ["g++-13", "fo.", "foo+", "foo=1.0+"] {
        system.refuses(
            &format!("package: [dated, {name}]"),
            &format!("offer no package `{name}`"),
        );
    }
    assert_debs(&system, "");
    system.changes_once("package: [c++, postbox]");
    system.changes_once(&absent("c++"));
    assert_debs(&system, "postbox=1.0");
}

#[test]
fn a_name_that_is_known_only_in_the_run_is_no_order_to_remove() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system.changes("package: foo");
    let steps = [
        "{ run: echo foo-, capture: picked }",
        "package: ${{ node.outputs.picked }}",
    ];
    system
        .rig
        .apply(&steps)
        .has("status", ["succeeded", "failed"])
        .says(2, "`foo-` is not one name");
    assert_debs(&system, "foo=2.0");
}

#[test]
fn a_dry_run_leaves_the_indexes_to_the_run() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system.shell("rm -r /var/lib/apt/lists/*");
    system
        .dry_run("package: foo")
        .has("changed", [true])
        .says(1, "would install foo if they then offer it");
    assert_eq!(system.shell("ls /var/lib/apt/lists").text(), "");
    system.rig.apply(&["package: foo"]).succeeded();
    assert_debs(&system, "foo=2.0");
}

/// `real` is a package that pigeon also provides.
fn check_virtual_names(system: &System, real: &str) {
    system.refuses("package: mailer", "those that provide it: pigeon, postbox");
    system.refuses("package: Bird", "offer no package `Bird`");
    system
        .changes("package: bird")
        .says(1, "pigeon provides `bird`");
    system.keeps("package: [bird, mailer]");
    system
        .keeps(&absent("mailer"))
        .says(1, "pigeon provides `mailer`, and stays");
    system.changes_once(&format!("package: {real}"));
    system.changes_once(&absent(real));
}

#[test]
fn apt_installs_the_only_provider_of_a_virtual_name_and_removes_none() {
    let Some(system) = System::with_apt() else {
        return;
    };
    check_virtual_names(&system, "foo");
    assert_debs(&system, "pigeon=1.0");
    system.fails(
        "package: dropped",
        "only another version of fickle provides `dropped`",
    );
}

#[test]
fn dnf_and_zypper_install_the_only_provider_of_a_virtual_name_and_remove_none() {
    for manager in ["dnf", "zypper"] {
        let Some(system) = System::with_rpm(manager) else {
            return;
        };
        check_virtual_names(&system, "dated");
        assert_rpms(&system, "pigeon=1.0");
        system.changes_once("package: foo-minimal");
        system
            .keeps("package: foo")
            .says(1, "foo-minimal provides `foo`");
    }
}

#[test]
fn apt_goes_down_and_up_to_a_version() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system.changes_once("package: foo");
    system.changes_once("package: foo=1.0");
    system.keeps("package: foo");
    assert_debs(&system, "foo=1.0");
    system.changes_once("package: [foo=2.0, 'dated=1:1.0-1']");
    system.refuses("package: dated=1.0-1", "only dated=1:1.0-1");
    assert_debs(&system, "dated=1:1.0-1 foo=2.0");
}

#[test]
fn apt_removes_a_version_unless_it_is_held() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system.shell("apt-get install -y foo=1.0");
    system.changes_once(&absent("foo=1.0"));
    assert_debs(&system, "");
    system.shell("apt-get install -y foo=1.0; apt-mark hold foo");
    system
        .keeps(&absent("foo=2.0"))
        .says(1, "foo=1.0 stays installed");
    system.keeps("package: foo=1.0");
    system.refuses("package: foo=2.0", "foo=1.0 is held");
    system.refuses(&absent("foo"), "foo=1.0 is held");
}

#[test]
fn apt_tells_architectures_apart() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system.changes_once("package: [libtwo:s390x, foreign]");
    system.changes_once("package: libtwo");
    system.changes_once(&absent("libtwo:native"));
    assert_debs(&system, "foreign:s390x=1.0 libtwo:s390x=1.0");
    system.changes("package: libtwo");
    system.changes_once("package: { name: [libtwo, foreign], state: absent }");
    assert_debs(&system, "");
}

#[test]
fn apt_removes_or_finishes_a_half_configured_package() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system.fails("package: fussy", "failed with exit code 100");
    system.changes_once(&absent("fussy"));
    system.fails("package: fussy", "error processing package fussy");
    system.shell("touch /run/ready");
    system.changes_once("package: fussy");
    system.shell(
        "sed -i 's/install ok installed/install reinstreq half-installed/' /var/lib/dpkg/status",
    );
    system.changes_once("package: fussy");
    assert_debs(&system, "fussy=1.0");
}

#[test]
fn apts_success_counts_only_if_the_node_is_as_asked() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system.changes("package: foo");
    system.fails(
        "package: [foo, rival]",
        "reported success, but foo is not installed",
    );
    system.write("/etc/apt/apt.conf", "APT::Get::Simulate true;");
    system.fails(
        &absent("rival"),
        "reported success, but rival=1.0 is still installed",
    );
    system.write("/etc/apt/sources.list.d/dead.list", "deb file:/nowhere ./");
    system.fails("package: elsewhere", "not every index could be refreshed");
}

#[test]
fn a_secret_that_is_also_a_packages_name_hides_nothing_from_the_action() {
    let Some(system) = System::with_apt() else {
        return;
    };
    secrets::set(&system.rig.server, "postbox", &["password"]).ok();
    let uses_it = "{ run: 'true', env: { P: '${{ secrets.password }}' } }";
    let steps = [
        uses_it,
        "package: postbox",
        "package: postbox",
        &absent("postbox"),
    ];
    system
        .rig
        .apply(&steps)
        .succeeded()
        .has("changed", [true, true, false, true]);
}

fn check_names(manager: &str) {
    let Some(system) = System::with_rpm(manager) else {
        return;
    };
    system.changes("package: postbox");
    system.keeps(&absent("mailer"));
    system.changes_once("package: [foo.noarch, old]");
    system.refuses("package: foo-1.0", "offer no package `foo-1.0`");
    system.refuses(&absent("foo-2.0"), "did you mean `foo=2.0-1`");
    system.refuses(&absent("pattern:foo"), "not one of rpm's architectures");
    system.changes_once(&absent("foo"));
    assert_rpms(&system, "old=1.0 postbox=1.0");

    system.shell("cd /var/lib/rpm; rm ./*; echo damaged >rpmdb.sqlite");
    system.refuses(&absent("old"), "rpm cannot tell what is installed");
}

fn check_versions(manager: &str) {
    let Some(system) = System::with_rpm(manager) else {
        return;
    };
    // zypper fails when it removes a machine's last package.
    system.changes("package: [foo, postbox]");
    system.changes_once("package: foo=1.0");
    system.changes_once("package: [foo=1.0, 'dated:noarch=1.0']");
    system.keeps("package: [foo=1.0-1, 'foo=0:1.0', 'dated=1:1.0-1']");
    system.refuses("package: foo=1", "foo=1.0-1");
    system
        .keeps(&absent("foo=2.0"))
        .says(1, "foo=1.0-1 stays installed");
    assert_rpms(&system, "dated=1.0 foo=1.0 postbox=1.0");
    system.changes_once("package: { name: [foo=1.0, dated], state: absent }");
    assert_rpms(&system, "postbox=1.0");
}

#[test]
fn dnf_takes_a_name_only_as_a_name() {
    check_names("dnf");
}

#[test]
fn zypper_takes_a_name_only_as_a_name() {
    check_names("zypper");
}

#[test]
fn dnf_goes_down_to_a_version_and_removes_one() {
    check_versions("dnf");
}

#[test]
fn zypper_goes_down_to_a_version_and_removes_one() {
    check_versions("zypper");
}

#[test]
fn zypper_installs_past_a_dead_repository() {
    let Some(system) = System::with_rpm("zypper") else {
        return;
    };
    system.write(
        "/etc/zypp/repos.d/dead.repo",
        "[dead]\nbaseurl=file:///nowhere\nautorefresh=1\n",
    );
    system.changes_once("package: foo");
    system.fails("package: elsewhere", "Skipping repository 'dead'");
}

#[test]
fn dnf_and_zypper_wait_out_a_lock_and_name_its_holder() {
    for (manager, file, sign) in [
        ("dnf", "/var/lib/dnf/rpmdb_lock.pid", "already locked by"),
        (
            "zypper",
            "/run/zypp.pid",
            "locked by the application with pid",
        ),
    ] {
        let Some(system) = System::with_rpm(manager) else {
            return;
        };
        let hold = format!("mkdir -p /var/lib/dnf; echo $$ >{file}; echo held; exec sleep 600");
        let holder = Background::start(&mut system.machine.command(&hold));
        holder.wait_for_text("held");
        assert_waits_for_lock(&system, "package: foo", holder, sign);
    }
}

/// Offers three packages, and keeps a file in `installed/` for each. While `lock` exists, prints it and fails.
const APK: &str = r#"
mkdir -p installed
case $* in
  'info -v') exec ls installed ;;
  'info -v -e '*) exit 1 ;;
  'search --exact --all '*) printf '%s-1.0-r0\n' made-up-a made-up-b made-up-needed | grep "^$4-1"; exit 0 ;;
esac
if cat lock 2>/dev/null; then exit 99; fi
case $* in
  update) ;;
  'del made-up-needed') echo 'World updated, but the following packages are not removed due to:' ;;
  'add '*) touch "installed/${2%=1.0-r0}-1.0-r0" ;;
  'del '*) rm "installed/$2-1.0-r0" ;;
  *) exit 2 ;;
esac
"#;

#[test]
fn apk_installs_removes_and_waits_out_a_lock() {
    let rig = Rig::with_stand_ins(&["apk"], APK);
    let remove = absent("made-up-a=1.0");
    rig.apply(&[
        "package: made-up-a=1.0",
        "package: made-up-a",
        "package: made-up-needed",
        &remove,
        &remove,
    ])
    .succeeded()
    .has("changed", [true, false, true, true, false]);
    assert_contains(&rig.work.read("calls"), "apk add made-up-a=1.0-r0\n");
    rig.apply(&["package: made-up"])
        .has("status", ["failed"])
        .says(1, "offer no package `made-up`");
    rig.apply(&[&absent("made-up-needed")])
        .has("status", ["failed"])
        .says(1, "is still installed");

    let lock = "ERROR: Unable to lock database: temporary error (try again later)";
    rig.work.write("lock", format!("{lock}\n"));
    rig.apply(&["{ package: made-up-b, timeout: 5s }"])
        .has("status", ["timed_out"])
        .says(1, lock);
}
