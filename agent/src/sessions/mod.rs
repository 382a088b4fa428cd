//! The node's end of sessions. Each has threads of its own, and lasts no longer than the link.

mod inspect;
mod process;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dialhome_shared::stream::{
    self, ConnectionEnd, Control, MAX_STREAMS, Packet, Receiver, Request, Sender, tree,
};
use dialhome_shared::wire::{self, Frame};
use tokio::sync::mpsc;

use crate::journal::Journal;
use crate::settings::Allowed;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Sessions {
    open: BTreeMap<u32, ConnectionEnd>,
    /// Frames for the link.
    outgoing: mpsc::Sender<Vec<u8>>,
    allowed: Allowed,
    node: String,
    journal: Arc<Journal>,
}

impl Sessions {
    pub fn new(
        outgoing: mpsc::Sender<Vec<u8>>,
        allowed: Allowed,
        node: String,
        journal: Arc<Journal>,
    ) -> Self {
        Self {
            open: BTreeMap::new(),
            outgoing,
            allowed,
            node,
            journal,
        }
    }

    /// The server ends each session with a packet of its own, so none is left here.
    pub fn open(&mut self, id: u32, request: Request) {
        let outgoing = self.outgoing.clone();
        let (connection_end, sender, receiver) = stream::channel(move |packet| {
            outgoing.blocking_send(Frame::stream(id, &packet)).is_ok()
        });
        let allowed = self.allowed;
        let node = self.node.clone();
        let journal = Arc::clone(&self.journal);
        let serve = move || {
            let result = serve(request, allowed, &node, &journal, &sender, receiver);
            sender.end(result.map_err(|error| format!("{error:#}")));
        };
        if self.open.len() < 2 * MAX_STREAMS
            && std::thread::Builder::new()
                .name("stream".into())
                .spawn(serve)
                .is_ok()
        {
            self.open.insert(id, connection_end);
        } else {
            let _ = self.outgoing.try_send(Frame::stream(
                id,
                &Packet::failure("the node cannot start another thread").encode(),
            ));
        }
    }

    pub fn deliver(&mut self, id: u32, packet: &[u8]) {
        if self
            .open
            .get(&id)
            .is_some_and(|connection_end| !connection_end.deliver(packet))
        {
            self.open.remove(&id);
        }
    }
}

/// Gives the exit code.
fn serve(
    request: Request,
    allowed: Allowed,
    node: &str,
    journal: &Journal,
    sender: &Sender,
    mut receiver: Receiver,
) -> Result<u8> {
    let (is_allowed, what) = match request {
        Request::Inspect { .. } => (true, ""),
        _ if !allowed.work => (false, "allows metrics only (`metrics_only`"),
        Request::Shell { .. } | Request::Exec { .. } => (
            allowed.shell,
            "has switched off shells and `run -i` (`shell`",
        ),
        Request::Connect { .. } => (allowed.forward, "has switched off forwarding (`forward`"),
        _ => (true, ""),
    };
    ensure!(is_allowed, "the node's owner {what} in its agent's config)");
    match request {
        Request::Shell { user, term, size } => {
            return process::shell(node, user, term, size, sender, receiver);
        }
        Request::Exec {
            command,
            user,
            cwd,
            env,
        } => {
            let process = dialhome_shared::step::Process {
                user,
                cwd,
                env,
                ..Default::default()
            };
            return process::exec(node, &command, &process, sender, receiver);
        }
        Request::Put { path, name } => {
            let root = tree::destination(&from_home(&path), &name)?;
            sender.control(Control::Opened)?;
            tree::unpack(&root, &mut receiver, true, &mut |_| {})?;
        }
        Request::Get { path } => {
            sender.control(Control::Opened)?;
            tree::pack(
                &from_home(&path),
                &mut BufWriter::new(sender.clone()),
                &mut |_| {},
            )?;
        }
        Request::Connect { host, port } => forward(
            connect(&host, port)
                .with_context(|| format!("the node cannot connect to {host}:{port}"))?,
            sender,
            receiver,
        )?,
        Request::Inspect { job } => {
            let found = inspect::inspect(journal, job).context("there is nothing to look at")?;
            sender.clone().write_all(wire::to_json(&found).as_bytes())?;
        }
        Request::Unknown => bail!("this agent is too old for that; upgrade it"),
    }
    Ok(0)
}

fn from_home(path: &str) -> PathBuf {
    let path = if path == "~" {
        ""
    } else {
        path.strip_prefix("~/").unwrap_or(path)
    };
    std::env::home_dir()
        .unwrap_or_else(|| "/".into())
        .join(path)
}

fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut last = Err(io::Error::other("the name has no address"));
    for address in (host, port).to_socket_addrs()? {
        last = last.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    last
}

fn forward(socket: TcpStream, sender: &Sender, mut receiver: Receiver) -> io::Result<()> {
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    sender.control(Control::Opened)?;
    std::thread::scope(|scope| {
        let inward = std::thread::Builder::new().spawn_scoped(scope, || {
            process::feed(&mut receiver, &socket, sender);
            socket.shutdown(Shutdown::Write)
        })?;
        let poured = process::drain(
            vec![(&socket, Packet::Data as process::Kind)],
            sender,
            || false,
        )
        .and_then(|()| sender.control(Control::Eof));
        if let Err(error) = &poured {
            // The server answers with an end of its own, which frees the other thread.
            sender.end(Err(error.to_string()));
        }
        let _ = inward.join();
        poured
    })
}
