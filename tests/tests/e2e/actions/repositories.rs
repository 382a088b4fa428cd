//! `repository`, and a package's `version`, `hold` and `latest`, on real apt, dnf and zypper.

use std::fs;

use dialhome_tests::signed_repository::publish;
use dialhome_tests::system::unpacked;
use dialhome_tests::web::Web;

use super::has_nginx;
use crate::system::System;

const PACKAGES: [&str; 3] = ["gadget=1.0", "gadget=2.0", "gadget=3.0"];

/// With the format of its packages.
fn start(manager: &str) -> Option<(System, &'static str)> {
    let started = match manager {
        "apt" => (System::with_apt()?, "deb"),
        _ => (System::with_rpm(manager)?, "rpm"),
    };
    has_nginx().then_some(started)
}

fn repository(format: &str, url: &str, key: &str) -> String {
    let suite = if format == "deb" { "suite: ./" } else { "" };
    format!("repository: {{ name: vendor, url: {url}, key: {key}, {suite} }}")
}

fn gadget(keys: &str) -> String {
    format!("package: {{ name: gadget, {keys} }}")
}

fn check_repository(manager: &str) {
    let Some((system, format)) = start(manager) else {
        return;
    };
    let web = Web::start();
    let url = publish(&web, "vendor", format, &PACKAGES[..1]);
    let key_url = format!("{url}/key.asc");
    let files = "find /etc/apt /etc/yum.repos.d /etc/zypp/repos.d /etc/pki -name 'vendor*' -exec cksum {} +";
    let files = || system.rig.shell(files).text();

    let dead = repository(format, &format!("{url}s"), &key_url);
    system.fails(&dead, "cannot be used");
    let page = web.serve("page", "<html>Sign in</html>");
    system.fails(&repository(format, &url, &page), "key");
    assert_eq!(files(), "");

    system.changes_once(&repository(format, &url, &key_url));
    system.changes_once("package: gadget");
    let working = files();
    system.fails(&dead, "cannot be used");
    assert_eq!(files(), working);

    // The same key, as a file saved on Windows and as text.
    let key = fs::read_to_string(web.path("vendor/key.asc")).unwrap();
    let saved = format!("\u{FEFF}{}", key.replace('\n', "\r\n"));
    system.rig.server.folder.write("vendor.asc", saved);
    system.keeps(&repository(format, &url, "vendor.asc"));
    system.keeps(&repository(format, &url, &format!("{key:?}")));

    system.changes_once("repository: { name: vendor, state: absent }");
    assert_eq!(files(), "");
    system.shell(
        "for d in /etc/apt/keyrings /etc/pki/rpm-gpg; do mkdir -p $d; touch $d/vendor.asc; done",
    );
    system.keeps("repository: { name: vendor, state: absent }");
}

#[test]
fn apt_takes_a_repository_only_if_it_works() {
    check_repository("apt");
}

#[test]
fn dnf_takes_a_repository_only_if_it_works() {
    check_repository("dnf");
}

#[test]
fn zypper_takes_a_repository_only_if_it_works() {
    check_repository("zypper");
}

#[test]
fn no_package_is_installed_that_another_key_has_signed() {
    for manager in ["apt", "dnf", "zypper"] {
        let Some((system, format)) = start(manager) else {
            return;
        };
        let web = Web::start();
        let [url, other] =
            ["vendor", "other"].map(|name| publish(&web, name, format, &PACKAGES[..1]));
        let adds = repository(format, &url, &format!("{other}/key.asc"));
        let ended = system.rig.apply(&[&adds, "package: gadget"]);
        assert_eq!(ended.0["status"], "failed", "{manager}");
        let said = ended.0["steps"].to_string().to_lowercase();
        let is_named = ["key", "signature", "gpg"].map(|word| said.contains(word));
        assert!(is_named.contains(&true), "{said}");
    }
}

fn check_holds(manager: &str, upgrades: &str) {
    let Some((system, format)) = start(manager) else {
        return;
    };
    let web = Web::start();
    let url = publish(&web, "vendor", format, &PACKAGES);
    system.changes(&repository(format, &url, &format!("{url}/key.asc")));
    if manager == "dnf" {
        system.refuses(&gadget("hold: true"), "only with a plugin");
        let Some(plugins) = unpacked("dnf-plugins") else {
            return;
        };
        system.shell(&format!(
            "cd {}; cp -r --parents etc/dnf/plugins/versionlock.* usr/lib/python3/*/{{dnfpluginscore,*/versionlock.py}} /",
            plugins.display()
        ));
    }
    let version_after_an_upgrade = || {
        let asks = match format {
            "deb" => "dpkg-query -W -f '${Version}\\n' gadget",
            _ => "rpm -q --queryformat '%{VERSION}\\n' gadget",
        };
        system.shell(&format!("{upgrades} >&2; {asks}")).line()
    };
    system.changes_once(&gadget("version: '2.0', hold: true"));
    assert_eq!(version_after_an_upgrade(), "2.0");
    system.changes_once(&gadget("version: '1.0', hold: true"));
    assert_eq!(version_after_an_upgrade(), "1.0");
    system.changes_once(&gadget("version: '2.0'"));
    assert_eq!(version_after_an_upgrade(), "2.0");
    system.refuses(&gadget("version: '9.0', hold: true"), "9.0");
    assert_eq!(version_after_an_upgrade(), "2.0");

    system.changes_once(&gadget("hold: false"));
    system.changes_once(&gadget("state: latest"));
    system.keeps(&gadget("version: '3.0'"));
    system.changes(&gadget("version: '1.0'"));
    assert_eq!(version_after_an_upgrade(), "3.0");
}

#[test]
fn apt_moves_a_held_package_and_keeps_it_held() {
    check_holds("apt", "apt-get upgrade -y");
}

#[test]
fn dnf_moves_a_held_package_and_keeps_it_held() {
    check_holds("dnf", "dnf upgrade -y");
}

#[test]
fn zypper_moves_a_held_package_and_keeps_it_held() {
    check_holds("zypper", "zypper --non-interactive update");
}
