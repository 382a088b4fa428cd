//! One server on SQLite, or two on PostgreSQL behind HAProxy, and the faults that strike them.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::postgres::Postgres;
use crate::process::Signal;
use crate::{Helper, Server};

pub struct Servers {
    pub all: Vec<Server>,
    balancer: Option<Helper>,
    postgres: Option<Postgres>,
    /// What is down, and when it is to come back.
    down: Option<(ServerFault, Instant)>,
    faults: usize,
}

#[derive(Clone, Copy)]
enum ServerFault {
    Kill(usize),
    Freeze(usize),
    Database,
}

impl Servers {
    pub fn start(url: &str, is_pair: bool) -> Self {
        let set_up = |server: Server| {
            server
                .config("heartbeat = \"1s\"")
                .args(&["--url", url])
                .launch()
        };
        if !is_pair {
            return Self {
                all: vec![set_up(Server::new())],
                balancer: None,
                postgres: None,
                down: None,
                faults: 0,
            };
        }
        let postgres = Postgres::start().expect("two servers need PostgreSQL");
        let first = set_up(Server::new().database(&postgres.url()));
        let second = set_up(postgres.beside(&first));
        let balancer = Helper::start(|folder, port| {
            let config = format!(
                "defaults\n mode tcp\n timeout connect 2s\n timeout client 60s\n timeout server 60s\n option redispatch 1\n\
                 listen dialhome\n bind 127.0.0.1:{port}\n balance roundrobin\n option httpchk GET /health\n\
                 default-server check check-ssl verify none inter 500 fall 2 rise 1\n server one {}\n server two {}\n",
                first.address, second.address
            );
            let mut haproxy = Command::new("haproxy");
            haproxy.args(["-dR", "-f", &folder.write("conf", config)]);
            haproxy
        });
        Self {
            all: vec![first, second],
            balancer: Some(balancer),
            postgres: Some(postgres),
            down: None,
            faults: 0,
        }
    }

    /// Where agents and the operator go.
    pub fn address(&self) -> SocketAddr {
        self.balancer
            .as_ref()
            .map_or(self.all[0].address, |balancer| {
                ([127, 0, 0, 1], balancer.port).into()
            })
    }

    /// Names the fault. The kinds take turns, so that a short run has each.
    pub fn strike(&mut self, rng: &mut Rng) -> Option<&'static str> {
        if self.down.is_some() {
            return None;
        }
        let victim = rng.usize(..self.all.len());
        let (fault, name, longest_ms) = match self.faults % 3 {
            1 if self.postgres.is_some() => (ServerFault::Freeze(victim), "server frozen", 15_000),
            2 if self.postgres.is_some() => (ServerFault::Database, "PostgreSQL killed", 1500),
            _ => (ServerFault::Kill(victim), "server killed", 1500),
        };
        match fault {
            ServerFault::Kill(victim) => self.all[victim].kill(),
            ServerFault::Freeze(victim) => self.all[victim].signal(Signal::SIGSTOP),
            ServerFault::Database => self.postgres.as_mut()?.kill(),
        }
        self.down = Some((
            fault,
            Instant::now() + Duration::from_millis(rng.u64(..longest_ms)),
        ));
        self.faults += 1;
        Some(name)
    }

    pub fn revive_if(&mut self, is_due: fn(&mut Instant) -> bool) {
        match self.down.take_if(|(_, due)| is_due(due)) {
            Some((ServerFault::Kill(victim), _)) => self.all[victim].restart(),
            Some((ServerFault::Freeze(victim), _)) => self.all[victim].signal(Signal::SIGCONT),
            Some((ServerFault::Database, _)) => {
                self.postgres.iter_mut().for_each(Postgres::restart)
            }
            None => {}
        }
        assert!(
            self.down.is_some() || self.all.iter_mut().all(|server| server.is_running()),
            "a server died by itself"
        );
    }
}
