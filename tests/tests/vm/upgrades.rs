//! `dialhome upgrade` under real systemd.

use dialhome_shared::id::Sha256;

use crate::images;
use crate::rig::{NODE, Rig};

pub const RUNNING_AGENT: &str =
    "sha256sum </proc/$(systemctl show --value --property MainPID dialhome-agent)/exe";

pub fn a_broken_agent_is_rolled_back_and_a_good_one_taken_under_a_running_step(rig: &mut Rig) {
    let step = rig.detach(
        "echo BEFORE | tr A-Z a-z; until [ -e /run/upgraded ]; do sleep 1; done; echo after",
    );
    rig.wait_for_output(&step, "before");
    let old = std::fs::read(images::agent()).unwrap();

    // Its header is sound, and it crashes as it starts.
    let broken = rig.server.folder.write("broken", &old[..old.len() / 2]);
    rig.cli(&["upgrade", NODE, "--agent", &broken])
        .exits(1)
        .says("rolled back");
    rig.shell(RUNNING_AGENT)
        .ok()
        .prints(&Sha256::of(&old).to_string());

    let new = [&old[..], b"a later release"].concat();
    rig.cli(&[
        "upgrade",
        NODE,
        "--agent",
        &rig.server.folder.write("new", &new),
        "--within",
        "4m",
    ])
    .ok();
    rig.shell(RUNNING_AGENT)
        .ok()
        .prints(&Sha256::of(&new).to_string());

    rig.shell("touch /run/upgraded").ok();
    let (statuses, shown) = rig.finish(&step);
    assert_eq!(statuses, ["succeeded"], "{shown:#}");
    assert_eq!(
        rig.cli(&["logs", &step, "--node", NODE, "--step", "1"])
            .text(),
        "before\nafter\n"
    );
}
