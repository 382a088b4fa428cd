//! A real `dialhome-agent` with a state folder of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::binaries::binary;
use crate::daemon::{Daemon, is_a_daemon};
use crate::process::{self, Signal};

/// Also has the methods of [`Daemon`]: `kill`, `stop`, `pid`, `log` and the rest.
/// Changes to its fields hold from the next start.
pub struct Agent {
    daemon: Daemon,
    pub url: String,
    /// Empty passes no `--token`.
    pub token: String,
    pub name: String,
    pub state_dir: PathBuf,
}
is_a_daemon!(Agent);

impl Agent {
    /// An agent that is not running until [`Agent::launch`].
    pub fn new(url: &str, token: &str, name: &str) -> Self {
        let daemon = Daemon::new(binary("dialhome-agent"));
        // Keeps the machine's own /etc/dialhome/agent.toml out of the test.
        daemon.folder.write("agent.toml", "");
        // Supervisors, steps and their daemons all inherit TMPDIR, so it also marks them as this agent's.
        let state_dir = daemon.folder.join("state");
        let temporary = daemon.folder.path("tmp");
        fs::create_dir(&temporary).unwrap();
        fs::set_permissions(&temporary, fs::Permissions::from_mode(0o1777)).unwrap();
        Self {
            daemon,
            url: url.to_owned(),
            token: token.to_owned(),
            name: name.to_owned(),
            state_dir,
        }
        .env("TMPDIR", &temporary)
    }

    /// The arguments of the next start, without `extra_args`.
    pub fn usual_args(&self) -> Vec<String> {
        let settings = [
            ("--config", self.folder.path("agent.toml")),
            ("--state-dir", self.state_dir.display().to_string()),
            ("--server", self.url.clone()),
            ("--token", self.token.clone()),
            ("--name", self.name.clone()),
        ];
        let given = settings.into_iter().filter(|(_, value)| !value.is_empty());
        ["run".to_owned()]
            .into_iter()
            .chain(given.flat_map(|(flag, value)| [flag.to_owned(), value]))
            .collect()
    }

    /// Starts it, after a `kill -9` if it is running. Does not wait for it to connect.
    pub fn restart(&mut self) {
        self.kill();
        let args = self.usual_args();
        self.spawn(&args);
    }

    /// The agent, its supervisors (also those of its earlier starts) and their steps, parents first.
    pub fn family(&self) -> Vec<u32> {
        let mark = format!("TMPDIR={}", self.folder.path("tmp"));
        let is_ours = |pid: &u32| process::strings(*pid, "environ").contains(&mark);
        process::with_descendants(
            &process::all()
                .into_iter()
                .filter(is_ours)
                .collect::<Vec<_>>(),
        )
    }

    pub fn supervisors(&self) -> Vec<u32> {
        self.family()
            .into_iter()
            .filter(|pid| is_supervisor(&process::strings(*pid, "cmdline")))
            .collect()
    }

    /// Ends the whole family at once, as a power cut would.
    pub fn kill_family(&mut self) {
        // Stopped first, so that none lives to record another's end.
        let mut family = self.family();
        family
            .iter()
            .for_each(|pid| process::signal(*pid, Signal::SIGSTOP));
        family.extend(self.family());
        family
            .iter()
            .for_each(|pid| process::signal(*pid, Signal::SIGKILL));
        self.kill();
    }
}

fn is_supervisor(words: &[String]) -> bool {
    words.get(1).is_some_and(|word| word == "supervise")
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill_family();
    }
}
