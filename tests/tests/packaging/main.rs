//! What `scripts/package` writes, installed on a throw-away view of this machine.

mod image;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use dialhome_tests::binaries::{self, command_under};
use dialhome_tests::{
    Background, Folder, Machine, has_program, is_root, repository, require, run, wait_until,
};
use nix::sched::{CloneFlags, unshare};

const PROGRAMS: [&str; 3] = ["dialhome", "dialhome-agent", "dialhome-server"];

fn can_run(programs: &[&str]) -> bool {
    require("root", is_root())
        && programs
            .iter()
            .all(|program| require(program, has_program(program)))
}

/// What `scripts/package` makes of the programs under test.
fn dist() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dist");
        let mut script = command_under(&[], &repository().join("scripts/package"));
        script.arg("--binaries").arg(binaries::folder());
        Background::start(script.arg("--out").arg(&out))
            .finish_within(Duration::from_secs(600))
            .ok();
        out
    })
}

/// The README's job, by the installed programs alone.
fn do_the_main_job(machine: &Machine) {
    let dialhome = "dialhome --config /var/lib/dialhome-server/admin.toml";
    wait_until("the packaged server answers", || {
        machine.shell(&format!("{dialhome} nodes")).code == 0
    });
    machine
        .shell(&format!("{dialhome} bootstrap shell --label role=web | sh"))
        .ok()
        .says("gave the settings to /usr/bin/dialhome-agent");
    machine.folder.write(
        "plan.yaml",
        "target: role=web\nsteps:\n- file: { path: /opt/hello, content: hello }\n- run: cat /opt/hello",
    );
    machine
        .shell(&format!("{dialhome} apply plan.yaml"))
        .ok()
        .prints("| hello");
}

#[test]
fn the_packages_install_do_the_main_job_and_leave() {
    if !can_run(&[
        "dpkg",
        "rpm",
        "rpmbuild",
        "man",
        "fish",
        "zsh",
        "systemd-analyze",
        "ip",
    ]) {
        return;
    }
    let listed = run(Command::new("sha256sum")
        .args(["--check", "SHA256SUMS"])
        .current_dir(dist()))
    .ok();
    listed.prints(&format!(
        "dialhome-agent-linux-{}: OK",
        std::env::consts::ARCH
    ));
    // The packaged server listens on every address.
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run(Command::new("ip").args(["link", "set", "lo", "up"])).ok();

    let debian = Machine::start();
    let at = dist().display();
    debian
        .shell(&format!(
            "rm -f /etc/dpkg/dpkg.cfg.d/*; dpkg --install {at}/*.deb"
        ))
        .ok();
    let verified = debian
        .shell("systemd-analyze verify --man=no dialhome-agent.service dialhome-server.service")
        .ok();
    assert!(
        !verified.stderr.contains("dialhome-server.service:"),
        "{verified}"
    );
    do_the_main_job(&debian);
    for program in PROGRAMS {
        debian
            .shell(&format!("man {program}"))
            .ok()
            .prints("SYNOPSIS");
        debian
            .shell(&format!(
                "bash -ec '. /usr/share/bash-completion/completions/{program}; complete -p {program}'"
            ))
            .ok();
        debian
            .shell(&format!(
                "zsh -n /usr/share/zsh/vendor-completions/_{program}"
            ))
            .ok();
    }
    debian
        .shell("HOME=$PWD fish -c 'complete -C \"dialhome boot\"'")
        .ok()
        .prints("bootstrap");
    debian
        .shell(&format!(
            "dpkg --install {at}/dialhome-agent*.deb; test -s /var/lib/dialhome/identity.json"
        ))
        .ok();
    debian
        .shell(&format!("dpkg --purge {}", PROGRAMS.join(" ")))
        .ok()
        .prints("Kept /var/lib/dialhome-server");
    debian
        .shell("test ! -e /var/lib/dialhome && test -s /var/lib/dialhome-server/ca.key")
        .ok();
    drop(debian);

    let fedora = Machine::start();
    let rpm = "rpm --dbpath /var/lib/test-rpm --nodeps";
    fedora.shell(&format!("{rpm} --install {at}/*.rpm")).ok();
    do_the_main_job(&fedora);
    fedora
        .shell(&format!(
            "{rpm} --erase {}; test ! -e /usr/bin/dialhome-agent",
            PROGRAMS.join(" ")
        ))
        .ok();
    fedora
        .shell("grep 'stop dialhome-agent' /run/systemctl.calls")
        .ok();
}

#[test]
fn actionlint_accepts_the_release_workflow() {
    if can_run(&["actionlint"]) {
        run(Command::new("actionlint").arg(repository().join(".github/workflows/release.yml")))
            .ok();
    }
}

#[test]
fn packer_accepts_the_example() {
    if !can_run(&["packer"]) {
        return;
    }
    let folder = Folder::new();
    let mut packer = Command::new("packer");
    packer.args([
        "validate",
        "-var",
        &format!("image={}", folder.write("base.qcow2", "")),
        "-var",
    ]);
    packer
        .arg(format!("deb={}", folder.write("agent.deb", "")))
        .arg(repository().join("examples/packer"));
    run(packer
        .current_dir(folder.root())
        .env("CHECKPOINT_DISABLE", "1")
        .env("HOME", folder.root()))
    .ok();
}
