//! Real ansible-core, with dialhome's collection installed in a server's folder.

use std::process::Command;

use crate::binaries::{self, command_under};
use crate::{Server, repository, run};

/// `program`, with the server's nodes as its inventory.
pub fn ansible(server: &Server, program: &str) -> Command {
    let command = |program: &str| {
        let mut command = command_under(&[], program.as_ref());
        let path = format!(
            "{}:{}",
            binaries::folder().display(),
            std::env::var("PATH").unwrap()
        );
        command
            .current_dir(server.folder.root())
            .env("PATH", path)
            .env("LC_ALL", "C.UTF-8");
        command
            .env("DIALHOME_CONFIG", server.admin_config())
            .env("ANSIBLE_HOME", server.folder.join("ansible"));
        command.env(
            "ANSIBLE_CONFIG",
            server.folder.write(
                "ansible.cfg",
                "[defaults]\ninventory = dialhome.yml\ninterpreter_python = /usr/bin/python3\n",
            ),
        );
        command
    };
    if !server.folder.has("dialhome.yml") {
        run(command("ansible-galaxy")
            .args(["collection", "install", "--offline"])
            .arg(repository().join("integrations/ansible")))
        .ok();
        server
            .folder
            .write("dialhome.yml", "plugin: dialhome.fleet.nodes\n");
    }
    command(program)
}
