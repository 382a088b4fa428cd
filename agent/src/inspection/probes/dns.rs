//! What a name resolves to, and what each name server says of it.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use dialhome_shared::causes::{Observation, Problem};

use crate::inspection::files::{describe, did_you_mean, read_system};
use crate::inspection::scene::Scene;

const RESOLV_CONF: &str = "/etc/resolv.conf";
const ANSWER_MS: u64 = 900;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Knows,
    NoSuchName,
    Fails,
    Refuses,
    Closed,
    Silent,
}

/// `None` if only a query could tell, and none may be sent.
pub fn resolve(
    scene: &Scene,
    host: &str,
    may_ask: bool,
) -> Result<Option<Vec<IpAddr>>, Observation> {
    let failure = |problem, evidence: String| Err(Observation::new(problem, host, true, evidence));
    let mut listed: Vec<IpAddr> = Vec::from_iter(host.parse().ok());
    let mut names = Vec::new();
    for line in read_system("/etc/hosts").lines() {
        let words: Vec<&str> = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        names.extend(words.iter().skip(1).map(|name| name.to_ascii_lowercase()));
        if words
            .iter()
            .skip(1)
            .any(|name| name.eq_ignore_ascii_case(host))
        {
            listed.extend(words[0].parse::<IpAddr>());
        }
    }
    if !listed.is_empty() {
        return Ok(Some(listed));
    }
    let switch = read_system("/etc/nsswitch.conf");
    let ways = switch.lines().find(|line| line.starts_with("hosts:"));
    if ways.is_some_and(|ways| !ways.contains("dns") && !ways.contains("resolve")) {
        return failure(Problem::ResolverBroken, "`hosts:` in /etc/nsswitch.conf lists neither dns nor resolve, so no name server is asked".to_owned());
    }
    let file = Path::new(RESOLV_CONF);
    if file.metadata().is_ok_and(|file| file.mode() & 0o004 == 0) {
        return failure(
            Problem::ResolverBroken,
            format!("{}, so only root can read it", describe(file)),
        );
    }
    let settings = read_system(RESOLV_CONF);
    let server = |line: &str| {
        line.strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let mut servers: Vec<IpAddr> = settings.lines().filter_map(server).take(3).collect();
    let mut evidence = match file.read_link() {
        Ok(target) if !file.exists() => format!(
            "{RESOLV_CONF} is a link to {}, which does not exist\n",
            target.display()
        ),
        _ if servers.is_empty() => format!("{RESOLV_CONF} names no name server\n"),
        _ => String::new(),
    };
    if !may_ask {
        return if servers.is_empty() {
            failure(Problem::NoNameServer, evidence)
        } else {
            Ok(None)
        };
    }
    if servers.is_empty() {
        servers.push(Ipv4Addr::LOCALHOST.into());
    }
    let answers = ask(&servers, host, scene.time(ANSWER_MS));
    for (server, answer) in servers.iter().zip(&answers) {
        evidence += &format!(
            "the name server {server} {}\n",
            match answer {
                Answer::Knows => "knows the name",
                Answer::NoSuchName => "says that there is no such name",
                Answer::Fails => "fails to look it up (SERVFAIL)",
                Answer::Refuses => "refuses the query",
                Answer::Closed => "cannot be reached, or does not run",
                Answer::Silent => "gives no answer",
            }
        );
    }
    let problem = match answers
        .iter()
        .find(|answer| matches!(answer, Answer::Knows | Answer::NoSuchName))
    {
        None => return failure(Problem::NoNameServer, evidence.trim_end().to_owned()),
        // The system would wait for the silent one for longer than there is time.
        Some(_) if answers[0] == Answer::Silent => return Ok(None),
        Some(Answer::Knows) => Problem::ResolverBroken,
        Some(_) => Problem::NameUnknown,
    };
    // The system also tries its search domains, and IPv6.
    match (host, 0).to_socket_addrs() {
        Ok(found) => Ok(Some(found.map(|address| address.ip()).collect())),
        Err(_) => failure(
            problem,
            format!(
                "{evidence}/etc/hosts does not have it{}",
                did_you_mean(host, &names)
            ),
        ),
    }
}

/// All at once, since a silent one takes all the time that there is.
fn ask(servers: &[IpAddr], host: &str, patience: Duration) -> Vec<Answer> {
    let deadline = Instant::now() + patience;
    let query = query(host, fastrand::u16(..));
    let send = |server: &IpAddr| {
        let any: IpAddr = if server.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind(std::net::SocketAddr::new(any, 0))?;
        socket.connect(std::net::SocketAddr::new(*server, 53))?;
        socket.send(&query).map(|_| socket)
    };
    let receive = |socket: std::io::Result<UdpSocket>| {
        let mut reply = [0; 512];
        let left = deadline
            .saturating_duration_since(Instant::now())
            .max(Duration::from_millis(1));
        match socket.and_then(|socket| {
            socket
                .set_read_timeout(Some(left))
                .and_then(|()| socket.recv(&mut reply))
        }) {
            Ok(length) => answer(&reply[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Answer::Silent,
            Err(_) => Answer::Closed,
        }
    };
    let sockets: Vec<_> = servers.iter().map(send).collect();
    sockets.into_iter().map(receive).collect()
}

/// For the name's IPv4 address, with recursion. Only the reply's header is read, which is not worth a library in the agent.
fn query(host: &str, id: u16) -> Vec<u8> {
    let mut query = [&id.to_be_bytes()[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0]].concat();
    for label in host.split('.').filter(|label| !label.is_empty()) {
        query.push(label.len().min(63) as u8);
        query.extend(label.bytes().take(63));
    }
    query.extend([0, 0, 1, 0, 1]);
    query
}

fn answer(reply: &[u8]) -> Answer {
    match reply {
        [_, _, _, flags, _, _, high, low, ..] => match flags & 0xF {
            0 if [*high, *low] != [0, 0] => Answer::Knows,
            0 | 3 => Answer::NoSuchName,
            5 => Answer::Refuses,
            _ => Answer::Fails,
        },
        _ => Answer::Fails,
    }
}
