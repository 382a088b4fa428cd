//! The agent comes up beside real cloud-init, and reports how that fares.

use dialhome_shared::units::{Span, Time};
use dialhome_tests::wait_until;
use serde_json::Value;

use crate::rig::{ADDRESS, NODE, Rig};

/// Its `runcmd` hangs until `/run/release` exists, waits for a restart of the agent's unit, then fails.
pub const OWN_USER_DATA: &str = "#cloud-config
bootcmd:
  - echo from bootcmd >>/root/own
write_files:
  - { path: /root/own, append: true, content: \"from write_files\\n\" }
runcmd:
  - echo from runcmd >>/root/own
  - until [ -e /run/release ]; do sleep 1; done
  - systemctl restart dialhome-agent
  - echo THE LAST WORDS | tr A-Z a-z; exit 7
";

const WAIT: &str = "target: vm\nsteps:\n  - wait: { cloud_init: true }\n";

pub fn a_wait_passes_when_it_has_finished_the_boot(rig: &mut Rig) {
    let (statuses, shown) = rig.finish(&rig.server.submit(WAIT, &[]));
    assert_eq!(statuses, ["succeeded"], "{shown:#}");
    rig.shell("test -e /run/cloud-init/result.json").ok();
    assert_eq!(
        rig.wait_for_cloud_init("status", "done")["errors"],
        serde_json::json!([])
    );
    rig.server.why(NODE).lacks("cloud_init_failed");
    assert_eq!(
        rig.shell("systemctl is-system-running --wait || systemctl --failed")
            .ok()
            .line(),
        "running"
    );
}

pub fn its_stages_are_in_the_timeline(rig: &mut Rig) {
    let expected = [
        "token",
        "kernel",
        "cloud-init init-local",
        "cloud-init init",
        "agent",
        "joined",
        "step",
    ];
    wait_until("the timeline has each phase, in order", || {
        let phases = rig.server.api().list(&format!("/v1/nodes/{NODE}/timeline"));
        let has = |name| {
            phases
                .iter()
                .any(|phase| phase["phase"] == name && phase["seconds"].as_f64() > Some(0.0))
        };
        let names = phases.iter().map(|phase| phase["phase"].as_str().unwrap());
        names.filter(|name| expected.contains(name)).eq(expected)
            && has("kernel")
            && has("cloud-init modules-final")
    });
    let phases = rig.server.api().list(&format!("/v1/nodes/{NODE}/timeline"));
    let start = |phase: &Value| serde_json::from_value::<Time>(phase["start"].clone()).unwrap();
    let mut covered = start(&phases[0]);
    for phase in &phases {
        if phase["phase"] == "joined" {
            break;
        }
        assert!(
            start(phase).since(covered) < Span(200),
            "time is missing: {phases:#?}"
        );
        let length = Span((phase["seconds"].as_f64().unwrap() * 1000.0) as u64);
        covered = covered.max(start(phase).plus(length));
    }
    println!("{}", rig.server.cli(&["timeline", NODE]).ok().text());
}

pub fn the_agent_is_online_while_runcmd_hangs(rig: &mut Rig) {
    assert_eq!(rig.wait_until_online(NODE)["facts"]["address"], ADDRESS);
    rig.shell("until grep -q runcmd /root/own; do sleep 1; done")
        .ok();
    assert_eq!(
        rig.wait_for_cloud_init("stage", "modules-final")["status"],
        "running"
    );
    rig.shell("cat /run/cloud-init/status.json")
        .ok()
        .prints("DataSourceVMware");
}

pub fn the_users_own_user_data_takes_effect(rig: &mut Rig) {
    assert_eq!(
        rig.shell("cat /root/own").ok().text(),
        "from bootcmd\nfrom write_files\nfrom runcmd\n"
    );
}

pub fn a_wait_fails_with_its_errors_and_log_after_runcmd_restarts_the_agent(rig: &mut Rig) {
    let run = rig.server.submit(WAIT, &[]);
    rig.wait_for_output(&run, "cloud-init");
    assert_eq!(rig.server.show(&run)["steps"][0]["status"], "running");
    rig.shell("touch /run/release").ok();

    let (statuses, shown) = rig.finish(&run);
    assert_eq!(statuses, ["failed"], "{shown:#}");
    assert!(
        shown["steps"][0]["message"]
            .as_str()
            .unwrap()
            .contains("scripts-user"),
        "{shown:#}"
    );
    rig.cli(&["logs", &run]).prints("the last words");
    let fact = rig.wait_for_cloud_init("status", "error");
    assert!(
        fact["errors"].to_string().contains("scripts-user"),
        "{fact}"
    );
    rig.server
        .why(NODE)
        .has("cloud_init_failed", "scripts-user");
}
