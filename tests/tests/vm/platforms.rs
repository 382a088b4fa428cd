//! The release's debs, with no checkout in sight, set up a guest of each architecture. It runs only when named.

use dialhome_tests::{Background, Finished, Machine as Host, network, repository};

use crate::guest::{Machine, SLOW};
use crate::images::{self, SOURCE, System};
use crate::rig::ADDRESS;
use crate::upgrades::RUNNING_AGENT;

const AGENTS: &str = "/usr/lib/dialhome-server";

/// Shell text on the operator's machine.
#[track_caller]
fn operate(host: &Host, text: &str) -> Finished {
    let text = format!("export DIALHOME_CONFIG=/var/lib/dialhome-server/admin.toml; {text}");
    Background::start(&mut host.command(&text)).finish_within(SLOW * 3)
}

#[test]
#[ignore = "it needs a release build for both architectures: scripts/test platforms"]
fn from_the_debs_alone_one_plan_sets_up_an_x86_64_guest_and_an_arm64_guest() {
    if !crate::can_run() {
        return;
    }
    let dist = images::whole_dist();
    System::Debian12.folder();
    System::Arm64.folder();
    network::enter();
    let host = Host::start();
    let install = format!(
        "cp {0}/dialhome_*_amd64.deb {0}/dialhome-server_*_amd64.deb {1}/examples/web.yaml .
         mount -t tmpfs none {1}; dpkg --install ./*.deb
         until dialhome nodes; do sleep 0.2; done",
        dist.display(),
        repository().display()
    );
    operate(&host, &install).ok();

    let print = |words: &str| {
        let line = format!("dialhome bootstrap {words} --label role=web");
        operate(&host, &line).ok().stdout
    };
    let _guests = [
        Machine::stock()
            .seed_with_vendor_data("x86", ADDRESS, &print("cloud-init"))
            .boot(),
        Machine::stock_of(System::Arm64)
            .with_disc(&print("iso --name arm --ip 192.0.2.3/24"))
            .boot(),
    ];
    operate(&host, "dialhome wait role=web --count 2 --timeout 10m").ok();
    let runs_on = |node: &str, file: &str| {
        let expected = operate(&host, &format!("sha256sum <{file}")).ok().line();
        let running = operate(&host, &format!("dialhome run {node} -- '{RUNNING_AGENT}'"));
        running.ok().prints(&expected);
    };
    for arch in ["x86_64", "aarch64"] {
        runs_on(
            &format!("facts.arch={arch}"),
            &format!("{AGENTS}/dialhome-agent-linux-{arch}"),
        );
    }

    let source = format!("dialhome run all -- 'echo \"{SOURCE}\" >/etc/apt/sources.list'");
    operate(&host, &format!("{source}; dialhome apply web.yaml"))
        .ok()
        .says("2 succeeded");
    for node in ["x86", "arm"] {
        operate(
            &host,
            &format!("dialhome run {node} -- curl -fsS http://127.0.0.1/"),
        )
        .ok()
        .prints(&format!("hello from {node}"));
    }
    a_wait_is_explained_from_arm64s_own_system_calls(&host);

    let later = format!(
        "for file in {AGENTS}/*-linux-*; do {{ cat $file; echo later; }} >${{file##*-}}; done"
    );
    operate(&host, &later).ok();
    operate(&host, "dialhome upgrade arm --agent x86_64")
        .exits(1)
        .says("no agent for aarch64");
    operate(
        &host,
        "dialhome upgrade all --agent x86_64 --agent aarch64 --within 4m",
    )
    .ok();
    runs_on("x86", "x86_64");
    runs_on("arm", "aarch64");
    let deb = images::agent_deb("arm64");
    std::fs::copy(dist.join(deb), host.folder.join("agent.deb")).unwrap();
    let package = "dialhome cp agent.deb arm:/tmp/agent.deb
        dialhome run arm -- 'dpkg --install /tmp/agent.deb && /usr/bin/dialhome-agent --version'";
    operate(&host, package).ok();
}

fn a_wait_is_explained_from_arm64s_own_system_calls(host: &Host) {
    let step = "{ run: 'flock /run/held sh -c \"flock /run/held true\"', timeout: 10s }";
    host.folder
        .write("lock.yaml", format!("target: arm\nsteps: [{step}]"));
    let run = operate(host, "dialhome apply lock.yaml --detach")
        .ok()
        .line();
    operate(
        host,
        &format!("dialhome watch {run} || dialhome why {run} --json"),
    )
    .prints("waiting_on_lock");
}
