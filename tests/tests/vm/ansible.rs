//! A playbook written for SSH configures the guest, which has no sshd and no sudo.

use dialhome_tests::ansible::ansible;
use dialhome_tests::{Background, has_program, require};

use crate::guest::SLOW;
use crate::rig::Rig;

const PLAYBOOK: &str = r#"
- hosts: role_web
  become: true
  gather_subset: min
  tasks:
    - template: { src: motd.j2, dest: /etc/motd }
    - { shell: id -un >/var/tmp/who, become: true, become_user: daemon }
    - reboot: { reboot_timeout: 400 }
    - fetch: { src: /var/tmp/who, dest: who, flat: true }
"#;

pub fn a_playbook_configures_and_reboots_it(rig: &mut Rig) {
    if !require("ansible-core", has_program("ansible-playbook")) {
        return;
    }
    let folder = &rig.server.folder;
    let boot = || rig.shell("cat /proc/sys/kernel/random/boot_id").ok().line();
    let before = boot();
    folder.write("motd.j2", "{{ ansible_facts.distribution }}");
    folder.write("site.yml", PLAYBOOK);
    let mut playbook = ansible(&rig.server, "ansible-playbook");
    Background::start(playbook.arg("site.yml").env("ANSIBLE_PIPELINING", "1"))
        .finish_within(2 * SLOW)
        .ok();
    assert_eq!(
        (&*rig.shell("cat /etc/motd").text(), &*folder.read("who")),
        ("Debian", "daemon\n")
    );
    assert_ne!(boot(), before);
}
