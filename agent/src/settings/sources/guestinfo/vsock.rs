//! VMware's RPC protocol over vsock. It needs the kernel's VMCI modules, but no tools, and also works on arm64.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, VsockAddr};

use super::{Answer, Failure, read_reply};
use crate::os::bounded_command::MAX_REPLY_BYTES;

const HYPERVISOR: u32 = 0;
const RPC_PORT: u32 = 976;
/// For a context or a port.
const ANY: u32 = u32::MAX;
/// A source port below 1024 tells the host that root asks, which it may insist on.
const PRIVILEGED_PORTS: std::ops::Range<u32> = 960..1024;
const TIMEOUT: Duration = Duration::from_secs(5);

// A packet is a list of fields, each with its type and its key.
const NUMBER: u32 = 1;
const STRING: u32 = 2;
const PACKET_TYPE_KEY: u32 = 1;
const PAYLOAD_KEY: u32 = 2;
const FAST_CLOSE_KEY: u32 = 3;
const DATA_PACKET: u32 = 1;

pub fn ask(request: &str) -> Answer {
    let stream = connect(&connect_from).map_err(|_| Failure::NoChannel)?;
    exchange(stream, request, TIMEOUT)
}

pub fn why_closed() -> &'static str {
    connect(&connect_from).map_or_else(Errno::desc, |_| "it has since opened")
}

fn connect(from: &dyn Fn(u32) -> nix::Result<UnixStream>) -> nix::Result<UnixStream> {
    for port in PRIVILEGED_PORTS.rev() {
        match from(port) {
            // The host is slow to free the port of an earlier request.
            Err(Errno::EADDRINUSE | Errno::ECONNRESET | Errno::EINTR) => {}
            Err(Errno::EACCES) => return from(ANY),
            other => return other,
        }
    }
    Err(Errno::EADDRINUSE)
}

/// The kernel gives up after 2 s. std has no type for this socket, and `UnixStream` only reads and writes it.
fn connect_from(port: u32) -> nix::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let stream = socket::socket(AddressFamily::Vsock, SockType::Stream, flags, None)?;
    socket::bind(stream.as_raw_fd(), &VsockAddr::new(ANY, port))?;
    socket::connect(stream.as_raw_fd(), &VsockAddr::new(HYPERVISOR, RPC_PORT))?;
    Ok(stream.into())
}

fn exchange(mut stream: UnixStream, request: &str, limit: Duration) -> Answer {
    let deadline = Instant::now() + limit;
    let mut talk = || {
        stream.set_write_timeout(Some(limit))?;
        stream.write_all(&packet(request))?;
        let mut length = [0; 4];
        fill(&mut stream, &mut length, deadline)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_REPLY_BYTES {
            return Err(io::Error::other("the reply is longer than 1 MiB"));
        }
        let mut fields = vec![0; length];
        fill(&mut stream, &mut fields, deadline).map(|()| fields)
    };
    let fields = talk().map_err(|error| Failure::Broken(format!("vsock: {error}")))?;
    match payload(&fields) {
        Some(reply) => read_reply(reply),
        None => Err(Failure::Broken("vsock: the reply is damaged".to_owned())),
    }
}

fn fill(stream: &mut UnixStream, mut buffer: &mut [u8], deadline: Instant) -> io::Result<()> {
    while !buffer.is_empty() {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::Error::other("the host did not answer the request"));
        }
        stream.set_read_timeout(Some(left))?;
        match stream.read(buffer) {
            Ok(0) => return Err(io::Error::other("the host closed the connection")),
            Ok(read) => buffer = &mut buffer[read..],
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Words are big-endian, and a number is two of them, the lower first.
fn packet(request: &str) -> Vec<u8> {
    let length = request.len() as u32;
    let mut words = [
        0,
        NUMBER,
        PACKET_TYPE_KEY,
        DATA_PACKET,
        0,
        NUMBER,
        FAST_CLOSE_KEY,
        true.into(),
        0,
        STRING,
        PAYLOAD_KEY,
        length,
    ];
    words[0] = size_of_val(&words[1..]) as u32 + length;
    let mut packet = words.map(u32::to_be_bytes).as_flattened().to_vec();
    packet.extend_from_slice(request.as_bytes());
    packet
}

fn payload(mut fields: &[u8]) -> Option<&[u8]> {
    fn word(rest: &mut &[u8]) -> Option<u32> {
        Some(u32::from_be_bytes(*rest.split_off(..4)?.as_array()?))
    }
    loop {
        let kind = word(&mut fields)?;
        let key = word(&mut fields)?;
        let length = match kind {
            NUMBER => 8,
            STRING => word(&mut fields)? as usize,
            _ => return None,
        };
        let value = fields.split_off(..length)?;
        if (kind, key) == (STRING, PAYLOAD_KEY) {
            return Some(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    // Both are from `DataMap_Serialize` in open-vm-tools 12.2's own library. It writes fields in any order.
    const REQUEST: &str = "0000004000000001000000010000000100000000000000020000000200000014696e666f\
        2d676574206775657374696e666f2e7800000001000000030000000100000000";
    const REPLY: &str =
        "000000230000000100000001000000010000000000000002000000020000000731207765622d31";

    /// What the host gets, and what its answer comes to.
    fn with_host(answer: &[u8]) -> (Vec<u8>, Answer) {
        let (guest, mut host) = UnixStream::pair().unwrap();
        host.write_all(answer).unwrap();
        host.shutdown(std::net::Shutdown::Write).unwrap();
        let answer = exchange(guest, "info-get guestinfo.x", TIMEOUT);
        let mut request = Vec::new();
        let _ = host.read_to_end(&mut request);
        (request, answer)
    }

    #[test]
    fn a_request_and_its_reply_are_in_the_tools_format() {
        let (request, answer) = with_host(&hex::decode(REPLY).unwrap());
        let expected = hex::decode(REQUEST).unwrap();
        assert_eq!(request[..4], expected[..4]);
        assert_eq!(request.len(), expected.len());
        for field in [4..20, 20..36, 36..68].map(|range| &request[range]) {
            assert!(expected.windows(field.len()).any(|found| found == field));
        }
        assert_eq!(answer, Ok(Some(b"web-1".to_vec())));
        assert_eq!(with_host(&packet("0 No value found")).1, Ok(None));
    }

    #[test]
    fn a_refusal_and_a_silent_closed_huge_or_damaged_reply_each_have_their_cause() {
        let cause = |answer: &[u8]| format!("{:?}", with_host(answer).1.unwrap_err());
        assert!(cause(&packet("0 Permission denied")).contains("Permission denied"));
        assert!(cause(&packet("1 cut")[..20]).contains("closed the connection"));
        assert!(cause(&[0xFF; 4]).contains("longer than 1 MiB"));
        assert!(cause(&[0; 4]).contains("damaged"));
        let (guest, _host) = UnixStream::pair().unwrap();
        let silence = exchange(guest, "x", Duration::from_millis(1));
        assert!(format!("{silence:?}").contains("did not answer"));
    }

    #[test]
    fn a_damaged_packet_yields_no_more_than_it_holds() {
        let mut random = fastrand::Rng::with_seed(4);
        let whole = &hex::decode(REPLY).unwrap()[4..];
        for _ in 0..5000 {
            let mut fields = whole[..random.usize(1..=whole.len())].to_vec();
            let at = random.usize(..fields.len());
            fields[at] = random.u8(..);
            assert!(payload(&fields).is_none_or(|found| found.len() + 12 <= fields.len()));
        }
    }

    #[test]
    fn root_takes_the_highest_free_privileged_port_and_another_user_any() {
        let ports_tried = |errors: &[Errno]| {
            let tried = RefCell::new(Vec::new());
            let connected = connect(&|port| {
                tried.borrow_mut().push(port);
                match errors.get(tried.borrow().len() - 1) {
                    Some(error) => Err(*error),
                    None => Ok(UnixStream::pair().unwrap().0),
                }
            });
            (tried.take(), connected.is_ok())
        };
        assert_eq!(
            ports_tried(&[Errno::EADDRINUSE, Errno::ECONNRESET]),
            (vec![1023, 1022, 1021], true)
        );
        assert_eq!(ports_tried(&[Errno::EACCES]), (vec![1023, u32::MAX], true));
        assert_eq!(ports_tried(&[Errno::ENODEV]), (vec![1023], false));
        assert!(!ports_tried(&[Errno::ECONNRESET; 2000]).1);
    }
}
