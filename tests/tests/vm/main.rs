//! Real Debian VMs with no sshd boot in each supported way, dial home and are set up.
//!
//! Emulation makes a boot slow, so each guest goes through many checks in turn.

mod actions;
mod ansible;
mod baked;
mod clones;
mod cloud_init;
mod examples;
mod findings;
mod guest;
mod guestinfo;
mod images;
mod platforms;
mod restarts;
mod rig;
mod schema;
mod setup;
mod upgrades;
mod vmware;
mod whole_node;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use dialhome_tests::{Folder, has_program, is_root, require};
use guest::Machine;
use guestinfo::Guestinfo;
use images::System;
use rig::{ADDRESS, NODE, Rig, bootstrap, start_server};

const STATIC_ADDRESS: &str = "--ip 192.0.2.2/24 --gateway 192.0.2.1 --dns 192.0.2.1";

/// Runs the checks in turn. One boot shows every failure, as long as the guest can still be reached.
macro_rules! check {
    ($rig:expr, $($check:path),* $(,)?) => {{
        let mut rig = $rig; let mut failed = Vec::new();
        $(
            let start = Instant::now();
            let passed = catch_unwind(AssertUnwindSafe(|| $check(&mut rig))).is_ok();
            eprintln!("{:>4} s {}", start.elapsed().as_secs(), stringify!($check));
            if !passed {
                failed.push(stringify!($check));
                assert_eq!(rig.server.node(NODE)["status"], "online", "after {failed:?}");
            }
        )*
        assert!(failed.is_empty(), "these checks failed: {failed:#?}");
    }};
}

fn can_run() -> bool {
    let programs = [
        "qemu-system-x86_64",
        "qemu-img",
        "mmdebstrap",
        "mke2fs",
        "genisoimage",
        "dpkg-deb",
        "ip",
        "nginx",
        "gpg",
    ];
    require("root on x86-64", is_root() && cfg!(target_arch = "x86_64"))
        && programs
            .iter()
            .all(|program| require(program, has_program(program)))
}

#[test]
fn a_baked_image_joins_from_guestinfo_is_upgraded_sealed_and_cloned() {
    if !can_run() {
        return;
    }
    let server = start_server();
    let folder = Folder::new();
    let words =
        format!("guestinfo --baked --format json --name {NODE} --label role=web {STATIC_ADDRESS}");
    let guestinfo = Guestinfo::from_json(&bootstrap(&server, &words));
    let guest = Machine::cloned_from(&images::bake(&folder))
        .on_vmware(&guestinfo)
        .boot();
    check!(
        Rig { guest, server },
        baked::it_joins_from_guestinfo_alone_with_no_dhcp,
        baked::its_static_address_outlasts_the_dhcp_client,
        setup::a_plan_installs_and_starts_a_service,
        upgrades::a_broken_agent_is_rolled_back_and_a_good_one_taken_under_a_running_step,
        ansible::a_playbook_configures_and_reboots_it,
        clones::its_clones_join_as_nodes_of_their_own_once_it_is_sealed_and_cleaned,
    );
}

#[test]
fn a_stock_image_joins_from_unedited_user_data_and_survives_restarts() {
    if !can_run() {
        return;
    }
    let server = start_server();
    let guest = Machine::stock()
        .seed(
            NODE,
            ADDRESS,
            &bootstrap(&server, "cloud-init --label role=web"),
        )
        .boot();
    check!(
        Rig { guest, server },
        setup::it_joins_with_the_servers_agent_and_no_open_port,
        cloud_init::a_wait_passes_when_it_has_finished_the_boot,
        cloud_init::its_stages_are_in_the_timeline,
        setup::a_package_step_waits_for_apts_locks_and_names_their_holder,
        setup::a_second_run_changes_nothing,
        setup::its_metrics_can_be_read,
        setup::steps_run_as_known_users_only,
        restarts::a_step_restarts_the_agent,
        findings::a_step_that_waits_for_memory_is_explained,
        findings::a_service_that_fails_is_explained_with_its_log,
        restarts::a_kill_for_memory_is_named,
        restarts::settle_names_a_kill_for_memory,
        restarts::a_plan_goes_on_after_a_reboot_step,
        restarts::a_hard_reset_interrupts_the_step,
        examples::web_serves_a_page_with_nginx,
        examples::base_hardens_the_node,
    );
}

#[test]
fn a_stock_image_on_vmware_joins_beside_the_users_own_user_data() {
    if !can_run() {
        return;
    }
    let server = start_server();
    server.folder.write("own.yaml", cloud_init::OWN_USER_DATA);
    let words = format!("guestinfo --format json --name {NODE} --merge own.yaml {STATIC_ADDRESS}");
    let guestinfo = Guestinfo::from_json(&bootstrap(&server, &words));
    let guest = Machine::stock()
        .on_vmware(&guestinfo)
        .with_vmware_datasource()
        .boot();
    check!(
        Rig { guest, server },
        cloud_init::the_agent_is_online_while_runcmd_hangs,
        cloud_init::the_users_own_user_data_takes_effect,
        cloud_init::a_wait_fails_with_its_errors_and_log_after_runcmd_restarts_the_agent,
    );
}

#[test]
fn a_debian_13_image_joins_from_a_disc_gets_every_action_and_becomes_a_whole_node() {
    if !can_run() {
        return;
    }
    System::Debian13.folder();
    let server = start_server();
    server
        .folder
        .write("own.yaml", "#cloud-config\nruncmd: [touch /root/own]\n");
    let iso = bootstrap(
        &server,
        &format!("iso --name {NODE} --merge own.yaml {STATIC_ADDRESS}"),
    );
    let guest = Machine::stock_of(System::Debian13)
        .with_disc(&iso)
        .with_empty_disk("first")
        .with_empty_disk("second")
        .boot();
    check!(
        Rig { guest, server },
        actions::it_joins_at_its_static_address_and_finishes_its_boot,
        actions::every_action_keeps_the_contract_and_outlasts_a_reboot,
        actions::what_the_kernel_or_a_disk_refuses_never_reaches_a_boot,
        actions::swap_is_resized_and_a_mount_is_taken_away,
        actions::swap_that_fstab_does_not_list_stays_off,
        whole_node::it_is_prepared_with_no_shell_and_kept_so,
    );
}

#[test]
fn cloud_init_accepts_every_cloud_config() {
    if can_run() {
        schema::every_document_is_valid(&start_server());
    }
}
