//! The scripts in the boot documents, run on a throw-away view of this machine.

use std::process::Command;

use dialhome_tests::proxy::Proxy;
use dialhome_tests::{Helper, Machine, Server, has_program, is_root, require, wait_until};

use crate::http_proxy::{PASSWORD, tinyproxy, url_of};
use crate::rig::assert_contains;
use dialhome_tests::certificates::Ca;

const FETCHERS: [&str; 3] = ["curl", "wget", "python3"];
/// Prints the User-Agent of each request.
const REFUSING_FRONT: &str = "import http.server, ssl, sys
class Refusal(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.headers['User-Agent'])
        self.send_error(403)
front = http.server.HTTPServer(('127.0.0.1', int(sys.argv[1])), Refusal)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(sys.argv[2])
front.socket = tls.wrap_socket(front.socket, server_side=True)
front.serve_forever()";

fn can_run() -> bool {
    require("root", is_root())
        && FETCHERS
            .iter()
            .chain(&["tinyproxy"])
            .all(|program| require(program, has_program(program)))
}

/// What cloud-init would do with the one `bootcmd` entry.
pub fn boot(machine: &Machine, user_data: &str) {
    let entry = user_data
        .strip_prefix("#cloud-config\nbootcmd:\n- |\n")
        .unwrap();
    machine.folder.write(
        "bootcmd",
        entry
            .lines()
            .map(|line| format!("{}\n", &line[2..]))
            .collect::<String>(),
    );
    machine
        .shell("rm -rf /run/dialhome-bootstrap; sh bootcmd")
        .ok();
}

fn machine_with_only(fetcher: &str) -> Machine {
    let machine = Machine::start();
    for other in FETCHERS.iter().filter(|other| **other != fetcher) {
        machine
            .shell(&format!("rm -f /usr/bin/{other} /usr/local/bin/{other}"))
            .ok();
    }
    machine
}

#[test]
fn each_fetcher_tries_until_the_server_is_there_and_goes_through_the_proxy() {
    if !can_run() {
        return;
    }
    let mut server = Server::start();
    let proxy = tinyproxy(server.address.port());
    for fetcher in FETCHERS {
        let machine = machine_with_only(fetcher);
        let flags = [
            "bootstrap",
            "cloud-init",
            "--name",
            fetcher,
            "--proxy",
            &url_of(&proxy, PASSWORD),
        ];
        let user_data = server.cli(&flags).ok().text();
        server.kill();
        boot(&machine, &user_data);
        let log = || machine.shell("cat /var/log/dialhome-bootstrap.log").text();
        wait_until("the job says why it fails", || {
            log().contains("cannot fetch the agent")
        });
        server.restart();
        server.wait_for_node(fetcher, "online");
        assert!(!(log() + &machine.console()).contains(PASSWORD));
        server
            .cli(&["run", fetcher, "--", "printenv", "https_proxy"])
            .ok()
            .prints(&proxy.port.to_string());
    }
}

#[test]
fn each_fetcher_names_dialhome_as_its_user_agent() {
    if !can_run() {
        return;
    }
    let ca = Ca::new();
    let certificate = ca.sign("localhost", 2999);
    for fetcher in FETCHERS {
        let front = Helper::start(|_, port| {
            let mut python = Command::new("python3");
            python.args(["-uc", REFUSING_FRONT, &port.to_string(), &certificate]);
            python
        });
        let server = Server::new()
            .args(&["--url", &format!("https://127.0.0.1:{}", front.port)])
            .launch();
        let machine = machine_with_only(fetcher);
        boot(
            &machine,
            &server.cli(&["bootstrap", "cloud-init"]).ok().text(),
        );
        wait_until("it asks", || front.process.stdout().contains('\n'));
        assert!(
            front.process.stdout().starts_with("dialhome-bootstrap/"),
            "{}",
            front.process.stdout()
        );
    }
}

#[test]
fn a_file_with_the_wrong_hash_is_never_run() {
    if !can_run() {
        return;
    }
    let server = Server::start();
    let machine = Machine::start();
    machine.folder.write(
        "curl",
        "#!/bin/sh\nwhile [ \"$1\" != -o ]; do shift; done\necho 'touch /run/ran' >\"$2\"\n",
    );
    machine.shell("install curl /usr/local/bin").ok();
    machine
        .folder
        .write("script", server.cli(&["bootstrap", "shell"]).ok().stdout);
    machine
        .shell("sh <script")
        .exits(1)
        .says("does not have the SHA-256");
    machine
        .shell("test ! -e /run/ran && ! ls -A /usr/local/bin | grep dialhome")
        .ok();
}

#[test]
fn the_shell_script_joins_a_running_machine_once() {
    if !can_run() {
        return;
    }
    let server = Server::start();
    let machine = Machine::start();
    for (name, says) in [("first", "joined"), ("second", "the token is not spent")] {
        machine.folder.write(
            "script",
            server
                .cli(&["bootstrap", "shell", "--name", name])
                .ok()
                .stdout,
        );
        machine
            .shell("sh <script")
            .ok()
            .says(says)
            .prints("node: first");
    }
    assert_eq!(server.node("second")["status"], "expected");
    machine.shell("head -c 2000 script | sh").exits(2);
}

#[test]
fn baked_user_data_fetches_nothing_and_keeps_the_images_other_settings() {
    if !can_run() {
        return;
    }
    let way = Proxy::start().unwrap();
    let machine = Machine::start();
    let server = Server::new().args(&["--url", &way.url()]).launch();
    way.forward_to(server.address);
    let agent = dialhome_tests::binary("dialhome-agent");
    machine
        .shell(&format!(
            "{} install --root / --label zone=a --server https://127.0.0.1:1",
            agent.display()
        ))
        .ok();
    boot(
        &machine,
        &server
            .cli(&["bootstrap", "cloud-init", "--baked", "--name", "baked"])
            .ok()
            .text(),
    );
    server.wait_for_node("baked", "online");
    assert_eq!(
        (way.dials(), &server.node("baked")["labels"]["self.zone"]),
        (1, &"a".into())
    );
}

#[test]
fn ignition_accepts_its_config_and_the_script_in_it_joins() {
    if !can_run() || !require("ignition-validate", has_program("ignition-validate")) {
        return;
    }
    let server = Server::start();
    let machine = Machine::start();
    let config = server
        .cli(&["bootstrap", "ignition", "--name", "core"])
        .ok();
    machine.folder.write("config.ign", &config.stdout);
    assert_eq!(
        machine.shell("ignition-validate config.ign").ok().text(),
        ""
    );

    let config = config.json();
    let file = &config["storage"]["files"][0];
    let unit = &config["systemd"]["units"][0];
    machine.folder.write(
        "encoded",
        file["contents"]["source"]
            .as_str()
            .unwrap()
            .strip_prefix("data:;base64,")
            .unwrap(),
    );
    let start = unit["contents"]
        .as_str()
        .unwrap()
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart="))
        .unwrap();
    // As on Flatcar.
    machine
        .shell("mount -o remount,ro /usr; mkdir /etc/dialhome")
        .ok();
    machine
        .shell(&format!(
            "base64 -d encoded >{}; {start}",
            file["path"].as_str().unwrap()
        ))
        .ok();
    server.wait_for_node("core", "online");
    assert_contains(
        &machine
            .shell("cat /etc/systemd/system/dialhome-agent.service")
            .text(),
        "/opt/bin/dialhome-agent run",
    );
    machine.shell("test ! -e /etc/dialhome/bootstrap.sh").ok();
}
