//! A throw-away view of this machine, for programs that install themselves. Needs root.

use std::process::Command;

use crate::binaries::command_under;
use crate::cli::{Background, Finished, run};
use crate::folder::Folder;
use crate::{network, process};

/// The system's folders become overlays, and systemd a stand-in.
const SET_UP: &str = r#"set -e
for top in etc usr var opt; do
  mkdir -p "$1/upper/$top" "$1/work/$top"
  mount -t overlay overlay -o "lowerdir=/$top,upperdir=$1/upper/$top,workdir=$1/work/$top" "/$top"
done
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/system
[ ! -e /dev/console ] || mount --bind "$1/console" /dev/console
rm -rf /etc/dialhome /var/lib/dialhome /var/lib/dialhome-server /usr/sbin/policy-rc.d /usr/bin/systemd-run
rm -f /usr/local/bin/dialhome* /usr/bin/dialhome* /usr/bin/systemctl
install "$1/systemctl" /usr/bin
echo ready
while :; do sleep 3600 & wait; done"#;

const SYSTEMCTL: &str = include_str!("systemctl");

/// Its processes end, and its changes go, when it is dropped.
pub struct Machine {
    first_process: Background,
    pub folder: Folder,
}

impl Machine {
    pub fn start() -> Self {
        Self::unsharing(&[])
    }

    /// With a network namespace of its own, at `address` on the switch of [`network::enter`].
    pub fn at(address: &str) -> Self {
        let machine = Self::unsharing(&["--net"]);
        let pid = machine.inside();
        network::ip(&format!(
            "link add to{pid} up master switch type veth peer name eth0 netns {pid}"
        ));
        let up =
            format!("ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up");
        machine
            .shell(&format!(
                "{up}; ip route add default via {}",
                network::HOST_ADDRESS
            ))
            .ok();
        machine
    }

    fn unsharing(more: &[&str]) -> Self {
        let folder = Folder::new();
        folder.write("console", "");
        folder.write("systemctl", SYSTEMCTL);
        let mut unshare = Command::new("unshare");
        unshare.args(more).args([
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
            "--fork",
            "--mount-proc",
            "--kill-child",
            "sh",
            "-c",
            SET_UP,
            "sh",
        ]);
        let first_process = Background::start(unshare.arg(folder.root()));
        first_process.wait_for_text("ready");
        Self {
            first_process,
            folder,
        }
    }

    fn inside(&self) -> u32 {
        process::with_descendants(&[self.first_process.pid()])[1]
    }

    /// The words that start a program on it.
    pub fn prefix(&self) -> Vec<String> {
        [
            "nsenter",
            "--mount",
            "--pid",
            "--net",
            "--uts",
            "--ipc",
            "--target",
            &self.inside().to_string(),
        ]
        .map(str::to_owned)
        .into()
    }

    pub fn command(&self, shell_text: &str) -> Command {
        let mut command = command_under(&self.prefix(), "/bin/sh".as_ref());
        command.args([
            "-ec",
            &format!("cd {}; {shell_text}", self.folder.root().display()),
        ]);
        command.env(
            "PATH",
            "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        );
        command
    }

    /// Runs in `folder`.
    #[track_caller]
    pub fn shell(&self, text: &str) -> Finished {
        run(&mut self.command(text))
    }

    pub fn console(&self) -> String {
        self.folder.read("console")
    }
}
