//! `account` and `group`, with the real useradd and sudo, and `login`.

use dialhome_tests::{Background, has_program, require, wait_until};

use super::is_no_plan;
use crate::system::System;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

/// Homes go to `/opt`, which is the machine's own.
fn start() -> Option<System> {
    let system = System::with_apt().filter(|_| require("sudo", has_program("visudo")))?;
    system.shell("echo HOME=/opt >>/etc/default/useradd");
    Some(system)
}

fn erin(keys: &str) -> String {
    format!("account: {{ name: erin, {keys} }}")
}

#[test]
fn an_account_changes_only_in_what_is_named() {
    let Some(system) = start() else { return };
    system.changes_once("group: crew");
    system.changes_once(&erin("groups: [crew]"));
    system.changes_once(&erin("groups: [daemon], shell: /bin/sh, uid: 4300"));
    system.keeps(&erin("state: present"));
    let shown = "id -u erin; id -nG erin; getent passwd erin | cut -d: -f6-; stat -c %U /opt/erin";
    assert_eq!(
        system.shell(shown).text(),
        "4300\nerin daemon crew\n/opt/erin:/bin/sh\nerin\n"
    );
    system.refuses(&erin("groups: [crews]"), "crews");
    system.refuses(&erin("shell: /bin/none"), "does not exist");
    system.refuses("account: { name: frank, uid: 4300 }", "erin");
    system.changes_once("group: { name: crew, state: absent }");
    is_no_plan(&system.rig, "user: erin", "did you mean `account`");

    system.changes_once("account: { name: daemons, system: true }");
    system.shell("test $(id -u daemons) -lt 1000; test ! -e /opt/daemons");
}

#[test]
fn keys_from_elsewhere_stay() {
    let Some(system) = start() else { return };
    system.changes_once(&erin(&format!("ssh_keys: ['{KEY} old']")));
    let rights = "cd /opt/erin; stat -c '%U %a' .ssh .ssh/authorized_keys";
    assert_eq!(system.shell(rights).text(), "erin 700\nerin 600\n");
    let file = "/opt/erin/.ssh/authorized_keys";
    system.shell(&format!("echo '{KEY} own' >>{file}"));
    let comments = format!("grep -v '^#' {file} | cut -d' ' -f3 | xargs");
    system.changes_once(&erin(&format!("ssh_keys: ['{KEY} new']")));
    assert_eq!(system.shell(&comments).line(), "new own");
    system.changes_once(&erin("ssh_keys: []"));
    assert_eq!(system.shell(&comments).line(), "own");
    is_no_plan(&system.rig, &erin("ssh_keys: [id_ed25519.pub]"), "key");

    system.shell(&format!("ln -sf /etc/shadow {file}; chown -h erin {file}"));
    system.refuses(&erin(&format!("ssh_keys: ['{KEY}']")), "is a link that");
}

#[test]
fn sudo_gets_only_a_rule_that_it_accepts() {
    let Some(system) = start() else { return };
    let rules = || system.rig.shell("sudo -l -U erin").text();
    system.changes_once(&erin("sudo: 'ALL=(root) NOPASSWD: /bin/true'"));
    system.fails(&erin("sudo: 'ALL=(root NOPASSWD'"), "refused");
    assert!(rules().contains("NOPASSWD: /bin/true"), "{}", rules());
    system.changes_once(&erin("sudo: false"));
    assert!(rules().contains("not allowed"), "{}", rules());
    system.shell("usermod -aG sudo erin");
    system.refuses(&erin("sudo: false"), "may use sudo by a group");
}

#[test]
fn a_user_who_is_logged_in_is_not_removed() {
    let Some(system) = start() else { return };
    system.changes(&erin("sudo: true"));
    let logs_in = "exec setpriv --reuid erin sh -c 'echo $$ is in; exec sleep 600'";
    let session = Background::start(&mut system.machine.command(logs_in));
    session.wait_for_text("is in");
    system.refuses(&erin("state: absent"), "is logged in");
    system.shell("sudo -l -U erin").prints("NOPASSWD");

    let pid = session.stdout().replace(" is in", "");
    system.shell(&format!("kill {pid}"));
    session.finish();
    wait_until("the session has ended", || {
        system.rig.shell(&format!("test -e /proc/{pid}")).code == 1
    });
    system.changes_once(&erin("state: absent"));
    system.shell("test -d /opt/erin; ! grep -r erin /etc/sudoers.d /etc/passwd");
    system.refuses("account: { name: root, state: absent }", "never removed");
}

#[test]
fn login_gives_the_environment_the_locale_the_limits_and_the_profile() {
    let Some(system) = start() else { return };
    system.changes(&erin("shell: /bin/bash"));
    system.shell(
        "echo 'FROM_SYSTEM=\"a b\"' >/etc/environment; echo LANG=C.UTF-8 >/etc/default/locale
         echo 'erin soft nofile 777' >/etc/security/limits.d/erin.conf
         echo 'export FROM_PROFILE=c OWN=profile' >/opt/erin/.profile",
    );
    let prints = |command: &str, login: bool| {
        let step =
            format!("{{ run: {command}, user: erin, login: {login}, env: {{ OWN: step }} }}");
        let ended = system.rig.apply(&[&step]).succeeded();
        system.rig.output(&ended, 1)
    };
    let text = "'echo ${FROM_SYSTEM-} ${LANG-} $(ulimit -n) ${FROM_PROFILE-} $OWN'";
    for command in [text.to_owned(), format!("[sh, -c, {text}]")] {
        assert_eq!(prints(&command, true), "a b C.UTF-8 777 c step\n");
    }
    let plain = prints(text, false);
    assert!(!plain.contains("777") && !plain.contains("a b"), "{plain}");
}
