//! Who listens where on the node. It sends nothing.

use std::net::IpAddr;

use dialhome_shared::causes::{Problem, subjects};
use dialhome_shared::text;

use super::case::{Case, Probed, confirmed};
use crate::inspection::files::{describe, read_system};
use crate::inspection::processes;
use crate::inspection::sockets::{self, Socket};
use crate::os::network::Network;

fn is_own(ip: &IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified() || Network::read().addresses.contains(ip)
}

/// The evidence, if these are the node's own addresses and no socket takes connections there.
pub fn nobody_listens(addresses: &[IpAddr], port: u16) -> Option<String> {
    let mut all = sockets::listeners();
    all.retain(|socket| !socket.is_udp);
    let takes = |socket: &Socket| {
        socket.local.port() == port
            && (socket.local.ip().is_unspecified() || addresses.contains(&socket.local.ip()))
    };
    if !addresses.iter().all(is_own) || all.iter().any(takes) {
        return None;
    }
    let listed = |sockets: &mut dyn Iterator<Item = &Socket>| {
        text::some_names(&Vec::from_iter(
            sockets.map(|socket| socket.local.to_string()),
        ))
    };
    Some(
        match listed(&mut all.iter().filter(|socket| socket.local.port() == port)) {
            _ if all.is_empty() => "nothing on the node listens on any TCP port".to_owned(),
            other if other.is_empty() => format!(
                "nothing on the node listens on port {port}; it has listeners on {}",
                listed(&mut all.iter())
            ),
            other => format!("that port has a listener only on {other}"),
        },
    )
}

/// The numbers in a text that are not part of an address or a version.
pub fn numbers(text: &str) -> Vec<u16> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.');
    words
        .filter_map(|word| word.trim_end_matches('.').parse().ok())
        .collect()
}

pub fn in_use(case: &Case) -> Probed {
    let listeners = sockets::listeners();
    let told: Vec<u16> = match numbers(case.subject()) {
        own if own.is_empty() => case
            .suspect
            .line
            .split(':')
            .skip(1)
            .filter_map(|rest| numbers(rest.split(' ').next()?).first().copied())
            .collect(),
        own => own,
    };
    let held = |ports: &mut dyn Iterator<Item = u16>| {
        let mut found: Vec<&Socket> = Vec::new();
        for port in ports {
            let socket = listeners.iter().find(|socket| socket.local.port() == port);
            found.extend(socket.filter(|_| found.iter().all(|known| known.local.port() != port)));
        }
        Some(found).filter(|found| !found.is_empty())
    };
    // Many programs do not say which port it is, but the step does.
    let mut around = [&*case.suspect.line, case.scene.command()]
        .into_iter()
        .chain(case.neighbours())
        .flat_map(numbers);
    let found = held(&mut told.iter().copied())
        .or_else(|| held(&mut around))
        .or_else(|| held(&mut case.scene.sources().iter().flat_map(|line| numbers(line))));
    let Some(sockets) = found else {
        return match told
            .last()
            .filter(|_| !subjects::endpoints(&case.suspect.line).is_empty())
        {
            Some(port) => Err(format!(
                "nothing listens on port {port} now; a connection that is closing may have held it"
            )),
            None => case.unconfirmed(""),
        };
    };
    let describe = |socket: &&Socket| {
        let holders = case
            .scene
            .open_files()
            .holders(&|file| file.target == socket.target);
        let protocol = if socket.is_udp { "UDP" } else { "TCP" };
        format!(
            "{protocol} {} is held by {}",
            socket.local,
            processes::describe(&holders)
        )
    };
    let evidence = Vec::from_iter(sockets.iter().take(4).map(describe)).join("\n");
    match sockets[..] {
        [only] => confirmed(Problem::PortInUse, &only.local.port().to_string(), evidence),
        _ => case.unconfirmed(&format!(
            "the step names several ports that are taken:\n{evidence}"
        )),
    }
}

pub fn not_local(case: &Case) -> Probed {
    let texts = [&*case.suspect.line]
        .into_iter()
        .chain(case.neighbours())
        .chain([case.scene.command()]);
    let address = |word: &str| {
        word.parse()
            .ok()
            .or_else(|| subjects::Endpoint::parse(word)?.host.parse().ok())
    };
    let mut named = texts
        .flat_map(subjects::words)
        .filter_map(|word| address(subjects::bare(word.rsplit('=').next()?)));
    let Some(foreign) = named.find(|ip: &IpAddr| !is_own(ip)) else {
        return case.unconfirmed("");
    };
    let own: Vec<String> = Network::read()
        .addresses
        .iter()
        .map(IpAddr::to_string)
        .collect();
    confirmed(
        Problem::AddressNotLocal,
        &foreign.to_string(),
        format!("the node's addresses are {}", text::some_names(&own)),
    )
}

pub fn dead_socket(case: &Case) -> Probed {
    let written = subjects::paths(case.subject());
    let Some(path) = written.first().filter(|path| path.starts_with('/')) else {
        return case.unconfirmed("");
    };
    let real = std::fs::canonicalize(path).unwrap_or_default();
    let table = read_system("/proc/net/unix");
    let is_bound = |bound: &str| {
        bound.starts_with('/') && std::fs::canonicalize(bound).is_ok_and(|bound| bound == real)
    };
    match table
        .lines()
        .filter_map(|line| line.rsplit(' ').next())
        .any(is_bound)
    {
        true => Err(format!("something listens on {path} now")),
        false => confirmed(
            Problem::SocketDead,
            path,
            format!("{}, and no process listens there", describe(path.as_ref())),
        ),
    }
}
