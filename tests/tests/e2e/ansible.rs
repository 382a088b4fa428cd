//! The collection, under real ansible-core.

use dialhome_tests::ansible::ansible;
use dialhome_tests::{has_program, is_root, require, run};

use crate::rig::Rig;

const PLAYBOOK: &str = r#"
- hosts: role_web
  vars: { ansible_remote_tmp: WORK/tmp }
  tasks:
    - template: { src: page.j2, dest: WORK/page }
    - fetch: { src: WORK/page, dest: fetched, flat: true }
    - { command: id -un, become: true, become_user: nobody, register: who }
    - copy: { content: "{{ who.stdout }}", dest: WORK/who }
"#;

#[test]
fn a_playbook_runs_with_and_without_pipelining() {
    if !require("ansible-core", has_program("ansible-playbook")) || !require("root", is_root()) {
        return;
    }
    let mut rig = Rig::start();
    rig.server
        .cli(&["node", "label", "web-1", "note={{ 6 * 7 }}"])
        .ok();
    rig.server.folder.write(
        "page.j2",
        "{{ inventory_hostname }} {{ ansible_facts.system }} {{ dialhome_labels.note }}",
    );
    rig.server.folder.write("site.yml", rig.fill(PLAYBOOK));
    for (pipelining, changed) in [("0", "changed=4"), ("1", "changed=1")] {
        run(ansible(&rig.server, "ansible-playbook")
            .arg("site.yml")
            .env("ANSIBLE_PIPELINING", pipelining))
        .ok()
        .prints(changed);
        assert_eq!(
            (&*rig.server.folder.read("fetched"), &*rig.work.read("who")),
            ("web-1 Linux {{ 6 * 7 }}", "nobody")
        );
    }
    rig.agent.stop();
    rig.server.wait_for_node("web-1", "offline");
    run(ansible(&rig.server, "ansible-playbook").arg("site.yml"))
        .exits(4)
        .prints("dialhome why web-1");
}
