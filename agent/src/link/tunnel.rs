//! Asks an HTTP proxy for a tunnel. TLS runs inside it, so the proxy need not be trusted.

use std::io;

use dialhome_shared::proxy::{Answer, Proxy};
use dialhome_shared::url::ServerUrl;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::hop::{Hop, HopFailure};
use crate::USER_AGENT;

pub async fn request(tcp: &mut TcpStream, proxy: &Proxy, url: &ServerUrl) -> io::Result<Answer> {
    tcp.write_all(proxy.connect_request(url, USER_AGENT).as_bytes())
        .await?;
    let mut answer = Answer::default();
    while answer.wants_more() {
        answer.push(tcp.read_u8().await?);
    }
    Ok(answer)
}

pub fn judge(answer: io::Result<Answer>, proxy: &Proxy) -> Result<(), HopFailure> {
    let name = proxy.address.authority();
    let answer = answer.map_err(|error| {
        Hop::Proxy.failed(format!("{name}: {error}"), "check that it is an HTTP proxy")
    })?;
    let Some(advice) = answer.advice() else {
        return Ok(());
    };
    let hop = if answer.status() >= Some(500) {
        Hop::Tcp
    } else {
        Hop::Proxy
    };
    Err(hop.failed(
        format!("the proxy {name} answered `{}`", answer.first_line()),
        advice,
    ))
}
