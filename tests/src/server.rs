//! A real `dialhome-server` on a loopback port, and the operator's ways to reach it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::agent::Agent;
use crate::api::Api;
use crate::binaries::{self, binary_in, command_under};
use crate::cli::{Background, Finished, run};
use crate::daemon::{Daemon, is_a_daemon};
use crate::wait::{wait_for, wait_until};
use crate::why::Why;

/// Also has the methods of [`Daemon`]: `kill`, `stop`, `pid`, `log` and the rest.
/// Changes to its fields hold from the next start.
pub struct Server {
    daemon: Daemon,
    /// The folder that it, its command and its agents come from.
    pub programs: PathBuf,
    pub data_dir: PathBuf,
    /// Port 0 becomes the real port at the first start.
    pub address: SocketAddr,
}
is_a_daemon!(Server);

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl Server {
    /// A running server with the default settings.
    pub fn start() -> Self {
        Self::new().launch()
    }

    /// A server that is not running until [`Server::launch`].
    pub fn new() -> Self {
        Self::from_programs(binaries::folder())
    }

    /// Like [`Server::new`], of the build in this folder.
    pub fn from_programs(folder: &Path) -> Self {
        let daemon = Daemon::new(binary_in(folder, "dialhome-server"));
        Self {
            programs: folder.to_owned(),
            data_dir: daemon.folder.join("data"),
            daemon,
            address: ([127, 0, 0, 1], 0).into(),
        }
    }

    /// Sets the text of its `server.toml`.
    pub fn config(self, text: &str) -> Self {
        let file = self.folder.write("server.toml", text);
        self.args(&["--config", &file])
    }

    /// From its next start, it and its command are the build under test.
    pub fn upgrade(&mut self) {
        self.programs = binaries::folder().to_owned();
        self.program = binary_in(&self.programs, "dialhome-server");
    }

    /// Starts it, and does not wait for it to listen.
    pub fn begin_start(&mut self) {
        let data_dir = self.data_dir.display().to_string();
        let listen = self.address.to_string();
        self.spawn(&["serve", "--data-dir", &data_dir, "--listen", &listen].map(str::to_owned));
    }

    pub fn database(self, url: &str) -> Self {
        self.args(&["--database", url])
    }

    /// Starts it on the same port, after a `kill -9` if it is running, and waits until it listens.
    pub fn restart(&mut self) {
        self.kill();
        self.begin_start();
        self.address = wait_for("the server listens", || {
            if !self.is_running() {
                // Another test's connection may hold the port for a moment.
                let port_is_busy = self
                    .log()
                    .lines()
                    .last()
                    .is_some_and(|line| line.contains("in use"));
                assert!(port_is_busy, "the server ended as it started");
                self.begin_start();
            }
            let stdout = self.stdout();
            stdout
                .split_once('\n')?
                .0
                .strip_prefix("dialhome-server is listening on ")?
                .parse()
                .ok()
        });
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn admin_config(&self) -> PathBuf {
        self.data_dir.join("admin.toml")
    }

    /// `key` or `pin` from `admin.toml`.
    pub fn admin_value(&self, name: &str) -> String {
        let config: toml::Table = std::fs::read_to_string(self.admin_config())
            .unwrap()
            .parse()
            .unwrap();
        config[name].as_str().unwrap().to_owned()
    }

    /// The REST API, as the administrator.
    pub fn api(&self) -> Api {
        let pin = self.admin_value("pin").parse().unwrap();
        Api {
            address: self.address,
            pin,
            key: Some(self.admin_value("key")),
        }
    }

    /// `dialhome ARGS` as the administrator, in this server's `folder`, not yet started.
    pub fn cli_command(&self, args: &[&str]) -> Command {
        let mut cli = command_under(&[], &binary_in(&self.programs, "dialhome"));
        cli.args(args)
            .env("DIALHOME_CONFIG", self.admin_config())
            .current_dir(self.folder.root());
        cli
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Finished {
        run(&mut self.cli_command(args))
    }

    /// The API with the key of a new operator, whose config is then `NAME.toml` in `folder`.
    #[track_caller]
    pub fn operator(&self, name: &str, flags: &[&str]) -> Api {
        let key = self
            .cli(&[&["operator", "add", name], flags].concat())
            .ok()
            .line();
        let stdin = std::fs::File::open(self.folder.write("key", &key)).unwrap();
        run(self
            .cli_command(&["login", &self.url(), "--config", &format!("{name}.toml")])
            .stdin(stdin))
        .ok();
        Api {
            key: Some(key),
            ..self.api()
        }
    }

    pub fn cli_in_background(&self, args: &[&str]) -> Background {
        Background::start(&mut self.cli_command(args))
    }

    /// `dialhome token create FLAGS`.
    #[track_caller]
    pub fn token(&self, flags: &[&str]) -> String {
        self.cli(&[&["token", "create"], flags].concat())
            .ok()
            .line()
    }

    /// An agent with a fresh token, not yet started.
    pub fn agent(&self, name: &str) -> Agent {
        self.agent_with(name, &[])
    }

    pub fn agent_with(&self, name: &str, token_flags: &[&str]) -> Agent {
        let mut agent = Agent::new(&self.url(), &self.token(token_flags), name);
        agent.program = binary_in(&self.programs, "dialhome-agent");
        agent
    }

    /// An agent that has joined and is online.
    #[track_caller]
    pub fn join(&self, name: &str) -> Agent {
        self.join_with(name, &[])
    }

    /// With the agent in this folder, such as a release's.
    #[track_caller]
    pub fn join_from(&self, programs: &Path, name: &str) -> Agent {
        let mut agent = self.agent(name);
        agent.program = binary_in(programs, "dialhome-agent");
        self.admit(agent)
    }

    #[track_caller]
    pub fn join_with(&self, name: &str, token_flags: &[&str]) -> Agent {
        self.admit(self.agent_with(name, token_flags))
    }

    /// Starts `agent`, and waits until it is online.
    #[track_caller]
    pub fn admit(&self, agent: Agent) -> Agent {
        let agent = agent.launch();
        self.wait_for_node(&agent.name, "online");
        agent
    }

    /// The node as the API gives it, or the error's body.
    pub fn node(&self, name: &str) -> Value {
        self.api().get(&format!("/v1/nodes/{name}")).json()
    }

    #[track_caller]
    pub fn wait_for_node(&self, name: &str, status: &str) {
        wait_until(&format!("{name} is {status}"), || {
            self.node(name)["status"] == status
        });
    }

    /// Writes the plan into `folder`, applies it with `--detach`, and returns the run's ID.
    #[track_caller]
    pub fn submit(&self, plan: &str, flags: &[&str]) -> String {
        let file = self.folder.write("plan.yaml", plan);
        self.cli(&[&["apply", &file, "--detach"], flags].concat())
            .ok()
            .line()
    }

    /// `dialhome show RUN --json`.
    #[track_caller]
    pub fn show(&self, run: &str) -> Value {
        self.cli(&["show", run, "--json"]).json()
    }

    /// The findings of `dialhome why SUBJECT`.
    #[track_caller]
    pub fn why(&self, subject: &str) -> Why {
        Why(self.cli(&["why", subject, "--json"]).ok().json())
    }

    /// Of the server and the fleet.
    pub fn why_of_all(&self) -> Why {
        Why(self.cli(&["why", "--json"]).json())
    }

    /// Waits for the run's end, and returns what [`Server::show`] gives then.
    #[track_caller]
    pub fn finish(&self, run: &str) -> Value {
        wait_until(&format!("{run} ends"), || {
            let found = self.api().get(&format!("/v1/runs/{run}")).expect(200);
            !matches!(
                found["status"].as_str(),
                Some("pending" | "running" | "cancelling")
            )
        });
        self.show(run)
    }
}
