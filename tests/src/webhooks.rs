//! Receives a server's webhooks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::Value;

use crate::wait::wait_for_within;

pub const SECRET: &str = "a secret of some length";
/// Enough for a run on an emulated guest.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Receiver(pub TcpListener);

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook?key=hidden", self.0.local_addr().unwrap())
    }

    /// For a server that is to send this event alone.
    pub fn config(&self, event: &str) -> String {
        let url = self.url();
        format!("[[webhooks]]\nurl = {url:?}\nsecret = {SECRET:?}\nevents = [{event:?}]\n")
    }

    /// The body of the next call.
    pub fn next(&self) -> Value {
        self.hear(200).1
    }

    /// Takes one call, checks its signature, and gives its ID and body.
    pub fn hear(&self, status: u16) -> (String, Value) {
        let (stream, _) = wait_for_within(PATIENCE, "the server calls", || self.0.accept().ok());
        answer(stream, status)
    }
}

/// The same, on a stream that is already open.
pub fn answer(mut stream: impl Read + Write, status: u16) -> (String, Value) {
    let mut reader = BufReader::new(&mut stream);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    assert_eq!(head[0], "POST /hook?key=hidden HTTP/1.1");
    let header = |name: &str| {
        head.iter()
            .find_map(|line| line.strip_prefix(&format!("{name}: ")))
            .unwrap()
    };
    let body =
        std::io::read_to_string(reader.take(header("content-length").parse().unwrap())).unwrap();
    let signed = format!(
        "{}.{}.{body}",
        header("webhook-id"),
        header("webhook-timestamp")
    );
    let signature = BASE64_STANDARD
        .decode(header("webhook-signature").strip_prefix("v1,").unwrap())
        .unwrap();
    hmac::verify(
        &hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()),
        signed.as_bytes(),
        &signature,
    )
    .unwrap();
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n"
    )
    .unwrap();
    (
        header("webhook-id").to_owned(),
        serde_json::from_str(&body).unwrap(),
    )
}
