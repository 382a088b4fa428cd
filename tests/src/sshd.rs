//! Real OpenSSH on loopback, with keys of its own.

use std::process::Command;

use crate::{Helper, is_root, run};

pub const PROGRAM: &str = "/usr/sbin/sshd";

pub struct Sshd(pub Helper);

impl Sshd {
    pub fn start() -> Self {
        if is_root() {
            std::fs::create_dir_all("/run/sshd").unwrap();
        }
        Self(Helper::start(|folder, port| {
            for key in ["host", "key"] {
                run(Command::new("ssh-keygen").args([
                    "-qt",
                    "ed25519",
                    "-N",
                    "",
                    "-f",
                    &folder.path(key),
                ]))
                .ok();
            }
            let home = folder.root().display();
            folder.write("known", format!("node {}", folder.read("host.pub")));
            folder.write("client", format!("Port {port}\nIdentityFile {home}/key\nIdentitiesOnly yes\nUserKnownHostsFile {home}/known\nHostKeyAlias node\nBatchMode yes\n"));
            let config = format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/key.pub\nStrictModes no\nUsePAM no\n\
                 PidFile none\nSetEnv HOME={home}\nSubsystem sftp internal-sftp\n"
            );
            let mut sshd = Command::new(PROGRAM);
            sshd.args(["-De", "-f", &folder.write("server", config)]);
            sshd
        }))
    }

    /// `ssh` or `scp`, set up for this server.
    pub fn client(&self, program: &str) -> Command {
        let mut client = Command::new(program);
        client
            .args(["-F", &self.0.folder.path("client")])
            .stdin(std::process::Stdio::null());
        client
    }
}
