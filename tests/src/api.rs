//! Calls the REST API with no help from the CLI, one connection a call.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use dialhome_shared::id::Sha256;
use rustls::{ClientConnection, StreamOwned};
use serde_json::Value;

use crate::wait::PATIENCE;

#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub pin: Sha256,
    /// `None` sends no `Authorization` header.
    pub key: Option<String>,
}

pub struct Reply {
    pub status: u16,
    /// The status line and headers, in lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl Api {
    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, &[], b"")
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.call("POST", path, &[], body.to_string().as_bytes())
    }

    pub fn call(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        self.try_call(method, path, headers, body)
            .unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    /// For a server that may be down.
    pub fn try_call(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> io::Result<Reply> {
        let mut head = format!(
            "{method} {path} HTTP/1.1\r\nhost: {}\r\nconnection: close\r\n",
            self.address
        );
        head += &format!(
            "content-type: application/json\r\ncontent-length: {}\r\n",
            body.len()
        );
        if let Some(key) = &self.key {
            head += &format!("authorization: Bearer {key}\r\n");
        }
        for (name, value) in headers {
            head += &format!("{name}: {value}\r\n");
        }
        let mut stream = self.connect()?;
        // A server may answer and close before it has read a body that it refuses.
        let sent = stream
            .write_all(&[head.as_bytes(), b"\r\n", body].concat())
            .and_then(|()| stream.flush());
        let mut answer = Vec::new();
        let received = stream.read_to_end(&mut answer);
        Reply::parse(&answer).ok_or_else(|| {
            sent.and(received)
                .err()
                .unwrap_or(io::ErrorKind::InvalidData.into())
        })
    }

    /// A TLS connection on which nothing has been sent.
    pub fn connect(&self) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let socket = TcpStream::connect_timeout(&self.address, PATIENCE)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(2 * PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let config = dialhome_shared::tls::Trust {
            pin: self.pin,
            roots: None,
        }
        .client()
        .unwrap();
        Ok(StreamOwned::new(
            ClientConnection::new(config, self.address.ip().into()).unwrap(),
            socket,
        ))
    }

    /// The items of every page of a list.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let joiner = if path.contains('?') { '&' } else { '?' };
        let mut items = Vec::new();
        let mut page = self.get(path).expect(200);
        loop {
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else {
                return items;
            };
            let after: String = next.bytes().map(|byte| format!("%{byte:02X}")).collect();
            page = self
                .get(&format!("{path}{joiner}after={after}"))
                .expect(200);
        }
    }
}

impl Reply {
    fn parse(answer: &[u8]) -> Option<Self> {
        let (head, mut rest) = split_at_mark(answer, b"\r\n\r\n")?;
        let head = String::from_utf8_lossy(head).to_lowercase();
        let status = head.split(' ').nth(1)?.parse().ok()?;
        if !head.contains("transfer-encoding: chunked") {
            return Some(Self {
                status,
                head,
                body: rest.to_vec(),
            });
        }
        let mut body = Vec::new();
        loop {
            let (size, chunk) = split_at_mark(rest, b"\r\n")?;
            let size = usize::from_str_radix(str::from_utf8(size).ok()?, 16).ok()?;
            if size == 0 {
                return Some(Self { status, head, body });
            }
            body.extend(chunk.get(..size)?);
            rest = chunk.get(size + 2..)?;
        }
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Checks the status, and returns the JSON. 200 stands for any success.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        let matches = self.status == status || (status == 200 && self.status / 100 == 2);
        assert!(
            matches,
            "expected {status}, got {}: {}",
            self.status,
            String::from_utf8_lossy(&self.body)
        );
        self.json()
    }
}

fn split_at_mark<'a>(bytes: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes
        .windows(mark.len())
        .position(|window| window == mark)?;
    Some((&bytes[..at], &bytes[at + mark.len()..]))
}
