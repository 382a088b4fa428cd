//! Filters for addresses, peer lists and encodings.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value};

use super::errors::invalid;
use super::printing::show;
use crate::id::Sha256;
use crate::text;

pub fn add_to(environment: &mut Environment) {
    environment.add_filter("address_in", address_in);
    environment.add_filter("with_port", |state: &State, host: &Value, port: &Value| {
        let host = paid_text(state, host)?;
        let port = paid_text(state, port)?;
        Ok(if host.contains(':') {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        })
    });
    environment.add_filter("prefix", |state: &State, value: &Value, start: &Value| {
        Ok(paid_text(state, start)? + &paid_text(state, value)?)
    });
    environment.add_filter("suffix", |state: &State, value: &Value, end: &Value| {
        Ok(paid_text(state, value)? + &paid_text(state, end)?)
    });
    environment.add_filter("b64encode", |state: &State, value: &Value| {
        paid_text(state, value).map(|text| STANDARD.encode(text))
    });
    environment.add_filter("b64decode", |state: &State, value: &Value| {
        let bytes = STANDARD.decode(paid_text(state, value)?.trim()).ok();
        bytes
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(|| invalid("the value is not text in base64"))
    });
    environment.add_filter("sha256", |state: &State, value: &Value| {
        paid_text(state, value).map(|text| Sha256::of(text.as_bytes()).to_string())
    });
}

fn paid_text(state: &State, value: &Value) -> Result<String, Error> {
    let text = show(state, value)?;
    state.consume_fuel(text.len() as u64 / 32).map(|()| text)
}

/// Of a node, or of a list of addresses: the first inside a network.
fn address_in(state: &State, value: &Value, network: &str) -> Result<String, Error> {
    let parsed = network.trim().parse::<IpNet>();
    let network = parsed.map_err(|_| {
        invalid(format!(
            "`{}` is not a network like 10.0.0.0/24",
            text::shorten(network, 60)
        ))
    })?;
    let (who, list) = match value.kind() {
        ValueKind::Map => (
            show(state, &value.get_attr("name")?)?,
            value.get_attr("facts")?.get_attr("addresses")?,
        ),
        _ => ("the list".to_owned(), value.clone()),
    };
    let shown = paid_text(state, &list)?;
    let mut addresses = list
        .try_iter()?
        .filter_map(|item| item.as_str()?.parse::<IpAddr>().ok());
    let found = addresses
        .find(|address| network.contains(address))
        .map(|address| address.to_string());
    found.ok_or_else(|| {
        invalid(format!(
            "{who} has no address in {network}, only {}",
            text::shorten(&shown, 200)
        ))
    })
}
