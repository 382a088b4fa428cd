//! The contract of every action, with a real kernel and through a reboot.

use dialhome_tests::contract::Contract;
use dialhome_tests::network::HOST_ADDRESS;
use dialhome_tests::web::Web;

use crate::rig::{ADDRESS, NODE, Rig, reboot};

pub fn it_joins_at_its_static_address_and_finishes_its_boot(rig: &mut Rig) {
    rig.cli(&["wait", NODE, "--timeout", "280s"]).ok();
    rig.wait_for_cloud_init("status", "done");
    let facts = &rig.server.node(NODE)["facts"];
    assert_eq!(facts["address"], ADDRESS, "{facts}");
    rig.shell(&format!(
        "grep -q ^13 /etc/debian_version; test $(uname -n) = {NODE}; test -e /root/own
         test ! -e /sys/class/net/eth0; grep -q {ADDRESS} /etc/netplan/*; resolvectl dns | grep {HOST_ADDRESS}"
    ))
    .ok();
}

pub fn every_action_keeps_the_contract_and_outlasts_a_reboot(rig: &mut Rig) {
    let web = Web::with(HOST_ADDRESS, None, "");
    let contract = Contract::prepare(&rig.server, NODE, &web, true);
    contract.check_first_runs();
    reboot(&rig.server, &mut rig.guest);
    contract.check_holds();
    contract.check_changes_by_hand();
}

pub fn what_the_kernel_or_a_disk_refuses_never_reaches_a_boot(rig: &mut Rig) {
    let files = "cat /etc/fstab /etc/sysctl.d/* /etc/modules-load.d/*; blkid -c /dev/null";
    rig.shell("mkfs.ext4 -q /dev/disk/by-id/virtio-second").ok();
    let before = rig.shell(files).ok().text();
    let second = "path: /mnt/second, device: /dev/disk/by-id/virtio-second";
    let cases = [
        ("sysctl: { vm.swapiness: 1 }", "did you mean `swappiness`"),
        ("sysctl: { vm.swappiness: often }", "cannot set"),
        ("kernel_module: no_such", "has no module"),
        ("timezone: Europe/Berln", "no time zone"),
        ("swap: { path: /large, size: 1TiB }", "space left"),
        ("swap: { path: /etc/passwd, size: 8MiB }", "not a swap file"),
        ("mount: { SECOND, format: true }", "never formatted"),
        ("mount: { SECOND, options: no_such }", "`mount"),
        ("mount: { path: /mnt/data, device: tmpfs }", "is mounted on"),
    ];
    let steps = cases.map(|(step, _)| format!("- {{ {step}, continue_on_error: true }}\n"));
    let plan = format!("target: vm\nsteps:\n{}", steps.concat()).replace("SECOND", second);
    let (statuses, shown) = rig.finish(&rig.server.submit(&plan, &[]));
    assert_eq!(statuses, ["failed"; 9], "{shown:#}");
    for (step, (_, cause)) in shown["steps"].as_array().unwrap().iter().zip(cases) {
        assert!(step["message"].to_string().contains(cause), "{step:#}");
    }
    assert_eq!(rig.shell(files).ok().text(), before);
    rig.shell("test ! -e /large; wipefs -aq /dev/disk/by-id/virtio-second")
        .ok();
}

pub fn swap_is_resized_and_a_mount_is_taken_away(rig: &mut Rig) {
    let plan = "target: vm
steps:
  - swap: { size: 32MiB }
  - mount: { path: /mnt/scratch, state: absent }
  - mount: { path: /mnt/data, device: LABEL=dialhome, options: [ro, nodev] }
";
    let (statuses, shown) = rig.finish(&rig.server.submit(plan, &[]));
    assert_eq!(statuses, ["succeeded"; 3], "{shown:#}");
    rig.shell(
        "grep -q '^/swapfile.*32764' /proc/swaps; findmnt -O ro,+nodev /mnt/data
         test -z \"$(grep scratch /proc/mounts /etc/fstab)\"; findmnt --verify",
    )
    .ok();
}

/// Its name has a backslash, as has the one that systemd makes for a partition that it finds.
pub fn swap_that_fstab_does_not_list_stays_off(rig: &mut Rig) {
    let unit = r"'swap\x2dtwo.swap'";
    rig.shell(&format!(
        r"fallocate -l 8M /swap-two; chmod 600 /swap-two; mkswap -q /swap-two
        printf '[Swap]\nWhat=/swap-two\n[Install]\nWantedBy=swap.target\n' >/usr/lib/systemd/system/{unit}
        systemctl enable --now {unit}; grep -q swap-two /proc/swaps"
    ))
    .ok();
    let plan = "target: vm\nsteps: [swap: false, swap: { size: 32MiB }]";
    let (statuses, shown) = rig.finish(&rig.server.submit(plan, &[]));
    assert_eq!(statuses, ["succeeded"; 2], "{shown:#}");
    rig.shell(&format!(
        "test $(systemctl is-enabled {unit}) = masked; ! grep swap-two /proc/swaps"
    ))
    .ok();
}
