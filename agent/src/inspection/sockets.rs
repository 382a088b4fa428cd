//! The kernel's tables of TCP and UDP sockets.

use std::net::{IpAddr, SocketAddr};

use super::files::read_system;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It has sent its SYN, and heard nothing.
    Connecting,
    Connected,
    Listening,
}

#[derive(Debug, PartialEq)]
pub struct Socket {
    pub is_udp: bool,
    pub state: State,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// As a process's open file names it.
    pub target: String,
}

/// Those of a process's network. `pid` may be `self`.
pub fn read(pid: &str) -> Vec<Socket> {
    let mut all = Vec::new();
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        let text = read_system(&format!("/proc/{pid}/net/{table}"));
        all.extend(
            text.lines()
                .filter_map(|line| parse(line, table.starts_with("udp"))),
        );
    }
    all
}

pub fn listeners() -> Vec<Socket> {
    let mut all = read("self");
    all.retain(|socket| socket.state == State::Listening);
    all
}

fn parse(line: &str, is_udp: bool) -> Option<Socket> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let state = match *fields.get(3)? {
        "01" => State::Connected,
        "02" => State::Connecting,
        "0A" => State::Listening,
        "07" if is_udp => State::Listening,
        _ => return None,
    };
    Some(Socket {
        is_udp,
        state,
        local: address(fields[1])?,
        remote: address(fields[2])?,
        target: format!("socket:[{}]", fields.get(9)?),
    })
}

/// The kernel prints an address as 32-bit words in the machine's own order.
fn address(field: &str) -> Option<SocketAddr> {
    let (words, port) = field.split_once(':')?;
    let mut bytes = hex::decode(words).ok()?;
    if cfg!(target_endian = "little") {
        bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(SocketAddr::new(
        ip.to_canonical(),
        u16::from_str_radix(port, 16).ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_real_listener_and_its_client_are_read() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        assert!(listeners().iter().any(|socket| socket.local == address));
        let own = client.local_addr().unwrap();
        let found = read("self")
            .into_iter()
            .find(|socket| socket.local == own && !socket.is_udp)
            .unwrap();
        assert_eq!((found.state, found.remote), (State::Connected, address));
    }
}
