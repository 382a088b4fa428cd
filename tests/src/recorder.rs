//! Stands between one node and its server, with the server's own CA, and records what they say.

use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};

use dialhome_server::data_dir::DataDir;
use dialhome_server::pki::Authority;
use dialhome_shared::tls::Trust;
use dialhome_shared::wire;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::server::Server;
use crate::simulated::Result;

pub struct Recorder {
    /// For the node to dial.
    pub address: SocketAddr,
    thread: JoinHandle<Vec<Value>>,
}

impl Recorder {
    pub fn before(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let link = record(listener, server.address, DataDir(server.data_dir.clone()));
        let thread = thread::spawn(|| {
            tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(link)
                .unwrap()
        });
        Self { address, thread }
    }

    /// Waits for the link's end. Each message has `from`, and `json` or a `frame` in hexadecimal.
    pub fn finish(self) -> Vec<Value> {
        self.thread.join().unwrap()
    }
}

async fn record(listener: TcpListener, server: SocketAddr, folder: DataDir) -> Result<Vec<Value>> {
    let authority = Authority::open(&folder, None)?;
    listener.set_nonblocking(true)?;
    let (tcp, _) = tokio::net::TcpListener::from_std(listener)?
        .accept()
        .await?;
    let acceptor = tokio_rustls::TlsAcceptor::from(authority.tls_config(&[], None)?);
    let mut node = tokio_tungstenite::accept_async(acceptor.accept(tcp).await?).await?;
    let connector = tokio_rustls::TlsConnector::from(
        Trust {
            pin: authority.pin(),
            roots: None,
        }
        .client()?,
    );
    let secured = connector
        .connect(
            server.ip().into(),
            tokio::net::TcpStream::connect(server).await?,
        )
        .await?;
    let mut home =
        tokio_tungstenite::client_async(format!("wss://{server}{}", wire::PATH), secured)
            .await?
            .0;
    let mut heard = Vec::new();
    loop {
        let (from, message) = tokio::select! {
            message = node.next() => ("node", message),
            message = home.next() => ("server", message),
        };
        let Some(Ok(message)) = message else {
            return Ok(heard);
        };
        match &message {
            Message::Text(text) => {
                heard.push(json!({"from": from, "json": serde_json::from_str::<Value>(text)?}))
            }
            Message::Binary(bytes) => {
                heard.push(json!({"from": from, "frame": hex::encode(bytes)}))
            }
            _ => {}
        }
        let _ = if from == "node" {
            home.send(message).await
        } else {
            node.send(message).await
        };
    }
}
