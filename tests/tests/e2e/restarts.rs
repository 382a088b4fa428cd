//! A restart that `restart_on` owes, on real systemd.

use crate::system::System;

const UNIT: &str =
    "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sh -c 'cat WORK/conf >>WORK/read'\n";

#[test]
fn a_restart_that_is_owed_survives_until_it_is_done() {
    let Some(mut system) = System::with_systemd() else {
        return;
    };
    system.write("/etc/systemd/system/app.service", &system.rig.fill(UNIT));
    let rig = &mut system.rig;
    let plan = |content: &str| {
        [
            format!("{{ name: conf, file: {{ path: WORK/conf, content: {content} }} }}"),
            "run: test ! -e WORK/broken".to_owned(),
            "service: { name: app, restart_on: [conf] }".to_owned(),
        ]
    };
    let [old, new] = ["a", "b"].map(plan);
    let [old, new] = [&old, &new].map(|steps| steps.each_ref().map(String::as_str));
    rig.apply(&old).succeeded();

    rig.work.write("broken", "");
    rig.apply(&new)
        .has("status", ["succeeded", "failed", "skipped"]);
    rig.apply(&new).has("changed", [false, false, false]);
    std::fs::remove_file(rig.work.join("broken")).unwrap();
    rig.server.restart();
    rig.server.wait_for_node("web-1", "online");
    rig.server
        .cli(&["apply", &rig.plan(&new), "--dry-run"])
        .ok()
        .says("2 steps would change");
    assert_eq!(rig.work.read("read"), "a");

    rig.apply(&new)
        .succeeded()
        .has("changed", [false, true, true]);
    rig.apply(&new)
        .succeeded()
        .has("changed", [false, true, false]);
    assert_eq!(rig.work.read("read"), "ab");
}
