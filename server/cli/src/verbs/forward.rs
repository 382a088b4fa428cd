//! `dialhome forward` and `dialhome proxy`: TCP connections through a node.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::str::FromStr;

use dialhome_shared::api::Node;
use dialhome_shared::stream::Request;

use super::node::Which;
use crate::client::{Client, stream};
use crate::config::Config;
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::{output, session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: Which,
    /// The local port to listen on, and the address that the node connects to; both addresses default to loopback
    #[arg(value_name = "[BIND:]LOCAL:[HOST:]REMOTE")]
    ports: Ports,
}

#[derive(clap::Args)]
#[command(after_help = "For OpenSSH:  ssh -o ProxyCommand='dialhome proxy %n %p' NODE")]
pub struct ProxyArgs {
    #[command(flatten)]
    node: Which,
    /// A port on the node's loopback
    port: u16,
}

#[derive(Clone, Debug, PartialEq)]
struct Ports {
    local: (String, u16),
    remote: (String, u16),
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut is_bracketed = false;
        let parts = text.split(|character| {
            is_bracketed = character == '[' || is_bracketed && character != ']';
            character == ':' && !is_bracketed
        });
        let (bind, local, host, remote) = match parts
            .map(|part| part.trim_matches(['[', ']']))
            .collect::<Vec<_>>()[..]
        {
            [local, remote] => ("127.0.0.1", local, "localhost", remote),
            [local, host, remote] if local.parse::<u16>().is_ok() => {
                ("127.0.0.1", local, host, remote)
            }
            [bind, local, remote] => (bind, local, "localhost", remote),
            [bind, local, host, remote] => (bind, local, host, remote),
            _ => ("", "", "", ""),
        };
        let (local, remote) = local
            .parse()
            .ok()
            .zip(remote.parse().ok())
            .ok_or("write it like 8080:80, or 5432:db.internal:5432")?;
        Ok(Self {
            local: (bind.to_owned(), local),
            remote: (host.to_owned(), remote),
        })
    }
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let node: Node = client.get(&self.node.path(""))?;
        let Ports {
            local,
            remote: (host, port),
        } = self.ports;
        let deaf = |error: io::Error| {
            Failure::new(
                WORK_FAILED,
                format!("cannot listen on {}:{}: {error}", local.0, local.1),
            )
        };
        let listener = TcpListener::bind(&local).map_err(deaf)?;
        output::note(format!(
            "Forwarding {} to {host}:{port} on {}; Ctrl-C ends it",
            listener.local_addr().map_err(deaf)?,
            node.name
        ));
        for socket in listener.incoming() {
            let socket = socket.map_err(deaf)?;
            let config = client.config.clone();
            let id = node.id.clone();
            let request = Request::Connect {
                host: host.clone(),
                port,
            };
            session::spawn(move || {
                if let Err(failure) = carry(&config, &id, &request, &socket) {
                    output::note(format!("A connection failed: {}", failure.message));
                }
            })?;
        }
        Ok(())
    }
}

fn carry(config: &Config, node: &str, request: &Request, mut socket: &TcpStream) -> Result {
    let (sender, mut receiver) = stream::open(config, node, request)?;
    let _ = socket.set_nodelay(true);
    std::thread::scope(|scope| {
        let outward = std::thread::Builder::new().spawn_scoped(scope, {
            let sender = sender.clone();
            move || {
                sender
                    .send_all(socket)
                    .map_err(|error| sender.end(Err(error.to_string())))
            }
        });
        if outward.is_ok()
            && io::copy(&mut receiver, &mut socket)
                .and_then(|_| socket.shutdown(Shutdown::Write))
                .is_ok()
        {
            // This side may go on sending, until the stream ends.
            receiver.for_each(drop);
        }
        sender.end(Ok(0));
        let _ = socket.shutdown(Shutdown::Both);
    });
    Ok(())
}

impl ProxyArgs {
    pub fn execute(self, config: Result<Config>) -> Result {
        let request = Request::Connect {
            host: "localhost".to_owned(),
            port: self.port,
        };
        let opened = config.and_then(|config| stream::open(&config, &self.node.node, &request));
        session::pass_on(opened.and_then(|stream| session::attach(io::stdin(), stream, true)))
    }
}

#[cfg(test)]
mod tests {
    use super::Ports;

    #[test]
    fn either_address_may_be_left_out() {
        for (text, bind, host) in [
            ("1:2", "127.0.0.1", "localhost"),
            ("1:db:2", "127.0.0.1", "db"),
            ("[::]:1:2", "::", "localhost"),
            ("a:1:[::1]:2", "a", "::1"),
        ] {
            assert_eq!(
                text.parse(),
                Ok(Ports {
                    local: (bind.to_owned(), 1),
                    remote: (host.to_owned(), 2)
                })
            );
        }
        for text in ["", "80", "a:b", "1:70000", "a:1:b:2:3"] {
            assert!(text.parse::<Ports>().is_err(), "{text}");
        }
    }
}
