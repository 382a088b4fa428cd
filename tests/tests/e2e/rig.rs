//! A server with one node, `web-1`, and short ways to apply plans to it.

use dialhome_tests::{Agent, Finished, Folder, Server, is_root, require};
use serde_json::Value;

pub const ADA: u32 = 4001;

pub struct Rig {
    pub agent: Agent,
    pub server: Server,
    /// Where steps work. `WORK` in a plan or a command stands for its path.
    pub work: Folder,
}

impl Rig {
    pub fn start() -> Self {
        Self::on(Server::start())
    }

    pub fn on(server: Server) -> Self {
        Self {
            agent: server.join_with("web-1", &["--label", "role=web"]),
            server,
            work: Folder::new(),
        }
    }

    /// A node with `script` first on its `PATH` under each of these names, so that the machine's own
    /// programs are never reached. The script runs in `work`, and each call is a line of `calls` there.
    pub fn with_stand_ins(programs: &[&str], script: &str) -> Self {
        let server = Server::start();
        let work = Folder::new();
        let start = format!(
            "#!/bin/sh\ncd {} || exit 99\necho \"${{0##*/}} $*\" >>calls",
            work.path("")
        );
        let files: Vec<String> = programs
            .iter()
            .map(|name| work.write_executable(&format!("bin/{name}"), format!("{start}\n{script}")))
            .collect();
        let agent = server.admit(server.agent("web-1").env("PATH", &work.path("bin")));
        let rig = Self {
            agent,
            server,
            work,
        };
        for (program, file) in programs.iter().zip(files) {
            assert_eq!(
                rig.shell(&format!("test -x {file}; command -v {program}"))
                    .ok()
                    .line(),
                file
            );
        }
        rig
    }

    /// A node under umask 077, with mounts, a hostname and IPC settings of its own. There, `ada` is user [`ADA`],
    /// with the home `WORK/ada`, and `bob`'s home is still to be made. `None` without root.
    pub fn in_namespaces() -> Option<Self> {
        if !require("root", is_root()) {
            return None;
        }
        let server = Server::start();
        let work = Folder::new();
        let own = std::fs::read_to_string("/etc/passwd").unwrap();
        let users = format!(
            "ada:x:{ADA}:{ADA}::{}:/bin/sh\nbob:x:4002:4002::{}:/bin/sh\n{own}",
            work.path("ada"),
            work.path("homes/bob")
        );
        let passwd = server.folder.write("passwd", users);
        let set_up = format!(
            "mount --bind {passwd} /etc/passwd; install -d -o {ADA} -g {ADA} {}; umask 077; exec \"$@\"",
            work.path("ada")
        );
        let prefix = [
            "unshare", "--mount", "--uts", "--ipc", "sh", "-ec", &set_up, "sh",
        ];
        let agent = server.admit(server.agent("web-1").under(&prefix));
        Some(Self {
            agent,
            server,
            work,
        })
    }

    /// Runs shell text as `ada`, in her home.
    #[track_caller]
    pub fn as_ada(&self, text: &str) {
        self.server
            .cli(&["run", "web-1", "--user", "ada", "--", &self.fill(text)])
            .ok();
    }

    pub fn fill(&self, text: &str) -> String {
        text.replace("WORK", self.work.root().to_str().unwrap())
    }

    /// Writes `plan.yaml` with one step for each item.
    pub fn plan(&self, steps: &[&str]) -> String {
        let steps: String = steps.iter().map(|step| format!("  - {step}\n")).collect();
        self.server.folder.write(
            "plan.yaml",
            self.fill(&format!("target: web-1\nsteps:\n{steps}")),
        )
    }

    /// Starts a plan, and returns the run's ID.
    #[track_caller]
    pub fn submit(&self, steps: &[&str]) -> String {
        self.server
            .cli(&["apply", &self.plan(steps), "--detach"])
            .ok()
            .line()
    }

    #[track_caller]
    pub fn apply(&self, steps: &[&str]) -> Ended {
        self.finish(&self.submit(steps))
    }

    #[track_caller]
    pub fn finish(&self, run: &str) -> Ended {
        Ended(self.server.finish(run))
    }

    #[track_caller]
    pub fn shell(&self, text: &str) -> Finished {
        self.server.cli(&["run", "web-1", "--", &self.fill(text)])
    }

    /// The stored output of the step with this number, from 1.
    #[track_caller]
    pub fn output(&self, run: &Ended, step: usize) -> String {
        self.server
            .cli(&[
                "logs",
                run.id(),
                "--node",
                "web-1",
                "--step",
                &step.to_string(),
            ])
            .ok()
            .text()
    }
}

/// A run as `dialhome show --json` gives it.
pub struct Ended(pub Value);

impl Ended {
    pub fn id(&self) -> &str {
        text(&self.0["id"])
    }

    /// Checks one field of every step.
    #[track_caller]
    pub fn has(self, field: &str, expected: impl Into<Value>) -> Self {
        let found: Value = self.0["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step[field].clone())
            .collect();
        assert_eq!(found, expected.into(), "{field} in {:#}", self.0);
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.0["status"], "succeeded", "{:#}", self.0);
        self
    }

    /// Checks the message of the step with this number, from 1.
    #[track_caller]
    pub fn says(self, step: usize, words: &str) -> Self {
        assert_contains(text(&self.0["steps"][step - 1]["message"]), words);
        self
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("expected text, found {value}"),
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// The `name` of each item of a JSON list.
pub fn names(list: &Value) -> Vec<&str> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| text(&item["name"]))
        .collect()
}

/// Every byte value, in an order that no text conversion leaves alone.
pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

/// Shell text that ends once the test has written `WORK/go`.
pub const UNTIL_GO: &str = "until test -e WORK/go; do sleep 0.05; done";

/// `text` as Notepad may save it: with a byte order mark and CRLF, in UTF-8 and in UTF-16.
pub fn saved_on_windows(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    [
        text.clone().into_bytes(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ]
}
