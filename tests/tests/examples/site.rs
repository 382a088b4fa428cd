//! A server on a private network, and throw-away machines around it.

use std::collections::BTreeMap;

use dialhome_tests::network::{self, HOST_ADDRESS};
use dialhome_tests::{Agent, Finished, Machine, Server, repository};

pub const NETWORK: &str = "192.0.2.0/24";

pub struct Site {
    pub nodes: BTreeMap<String, (Agent, Machine)>,
    pub server: Server,
}

pub fn example(path: &str) -> String {
    repository()
        .join("examples")
        .join(path)
        .display()
        .to_string()
}

impl Site {
    pub fn start() -> Self {
        network::enter();
        let mut server = Server::new();
        server.address = format!("{HOST_ADDRESS}:8443").parse().unwrap();
        Self {
            nodes: BTreeMap::new(),
            server: server.launch(),
        }
    }

    /// The first machine has the address 192.0.2.11, the next .12.
    pub fn boot(&mut self, name: &str, labels: &[&str], prepare: impl FnOnce(&Machine)) {
        let machine = Machine::at(&format!("192.0.2.{}", 11 + self.nodes.len()));
        prepare(&machine);
        let labels = labels.iter().flat_map(|label| ["--label", label]);
        let token = self
            .server
            .token(&labels.chain(["--name", name]).collect::<Vec<_>>());
        let mut agent = Agent::new(&self.server.url(), &token, name);
        agent.prefix = machine.prefix();
        self.nodes
            .insert(name.to_owned(), (self.server.admit(agent), machine));
    }

    #[track_caller]
    pub fn shell(&self, name: &str, text: &str) -> Finished {
        self.nodes[name].1.shell(text)
    }
}
