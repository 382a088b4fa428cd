//! `nodes_differ`: what sets the nodes on which a step fails apart.

use dialhome_tests::why::Why;
use dialhome_tests::{is_root, require, wait_until};

use crate::fleet::Fleet;

const NODES: [&str; 8] = ["db1", "db2", "db3", "db4", "web1", "web2", "web3", "web4"];

fn why(fleet: &Fleet, steps: &str) -> Why {
    let plan = fleet.plan(&format!("target: all\nsteps:\n{steps}"));
    let run = fleet.server.cli(&["apply", &plan, "--detach"]).ok().line();
    fleet.server.finish(&run);
    fleet.server.why(&run)
}

fn failing_on(pattern: &str) -> String {
    format!("- run: case $DIALHOME_NODE in {pattern}) exit 1; esac\n")
}

#[test]
fn a_label_is_named_unless_chance_would_explain_the_split() {
    let fleet = Fleet::of(&NODES);
    why(&fleet, &failing_on("db*"))
        .is(&["nodes_differ"])
        .has("nodes_differ", "4 with role=db");
    for pattern in ["db1", "*1|*2", "db1|db2|web3", "*"] {
        why(&fleet, &failing_on(pattern)).is(&[]);
    }
    fleet
        .apply(&format!("target: all\nsteps:\n{}", failing_on("web*")), &[])
        .exits(1)
        .says("[nodes_differ]");
}

#[test]
fn a_packages_version_is_named_but_not_what_the_run_has_installed() {
    if !require("root", is_root()) {
        return;
    }
    let entry = |name: &str, version: &str| {
        format!(
            "Package: {name}\nStatus: install ok installed\nVersion: {version}\nArchitecture: all\nMaintainer: a\nDescription: b\n\n"
        )
    };
    let mut fleet = Fleet::of(&[]);
    for name in NODES {
        let agent = fleet.expect(name, &[]);
        let version = if name.ends_with(['1', '2']) {
            "1.6"
        } else {
            "1.7"
        };
        agent
            .folder
            .write("dpkg/status", entry("containerd", version));
        let set_up = format!(
            "mount --bind {} /var/lib/dpkg; exec \"$@\"",
            agent.folder.path("dpkg")
        );
        fleet.admit(agent.under(&["unshare", "--mount", "sh", "-ec", &set_up, "sh"]));
    }
    let count = |name: &str| {
        fleet
            .server
            .api()
            .list(&format!("/v1/inventory/packages?name={name}"))
            .len()
    };
    wait_until("all have sent their lists", || count("containerd") == 8);
    why(&fleet, &failing_on("*1|*2")).is(&["nodes_differ"]).has(
        "nodes_differ",
        "containerd: of those that failed, 4 with 1.6",
    );

    fleet.work.write("entry", entry("kubelet", "1.33"));
    let steps = failing_on("*1|*3") + "- run: cat WORK/entry >>/var/lib/dpkg/status\n";
    why(&fleet, &steps);
    wait_until("the others have it", || count("kubelet") == 4);
    let run = fleet.server.api().list("/v1/runs").remove(0);
    fleet.server.why(run["id"].as_str().unwrap()).is(&[]);
}
