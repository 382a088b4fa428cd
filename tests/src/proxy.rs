//! A loopback TCP proxy that breaks its connections on demand.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const IDLE_CHECK: Duration = Duration::from_millis(100);
const DIAL_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// What happens to one link, for the rest of its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Cut,
    /// Pass this many more bytes from one side, then cut.
    CutAfter(Side, usize),
    /// Swallow everything, even a close.
    BlackHole,
    /// Swallow what one side sends.
    Mute(Side),
    /// Close one side; the other hears nothing, not even that.
    Close(Side),
    /// Hold each piece of data back, in both directions.
    Delay(Duration),
}

impl Fault {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Cut => "link cut",
            Self::CutAfter(..) => "link cut at a byte",
            Self::BlackHole => "link black-holed",
            Self::Mute(_) => "link dead one way",
            Self::Close(_) => "link half open",
            Self::Delay(_) => "link delayed",
        }
    }

    fn swallows(self, from: Side) -> bool {
        matches!(self, Self::BlackHole | Self::Close(_)) || self == Self::Mute(from)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One connection through the proxy.
pub struct Link {
    sockets: [TcpStream; 2],
    state: Mutex<LinkState>,
    hits: Arc<Mutex<BTreeMap<&'static str, u64>>>,
}

struct LinkState {
    fault: Option<Fault>,
    has_hit: bool,
    closed: [bool; 2],
    passed: [usize; 2],
    last_data: Instant,
}

impl Link {
    /// Does nothing, and says so, if the link has ended or is broken already. A delay can be replaced.
    pub fn inject(&self, fault: Fault) -> bool {
        let mut state = lock(&self.state);
        if !state.is_working() {
            return false;
        }
        state.fault = Some(fault);
        state.has_hit = false;
        match fault {
            Fault::Cut => self.cut(),
            Fault::Close(side) => self.close(side),
            _ => return true,
        }
        self.count_hit(&mut state);
        true
    }

    pub fn is_working(&self) -> bool {
        lock(&self.state).is_working()
    }

    pub fn is_closed(&self, side: Side) -> bool {
        lock(&self.state).closed[side as usize]
    }

    pub fn bytes_from(&self, side: Side) -> usize {
        lock(&self.state).passed[side as usize]
    }

    fn close(&self, side: Side) {
        let _ = self.sockets[side as usize].shutdown(Shutdown::Both);
    }

    fn cut(&self) {
        self.close(Side::Client);
        self.close(Side::Server);
    }

    fn count_hit(&self, state: &mut LinkState) {
        if let Some(fault) = state.fault.filter(|_| !state.has_hit) {
            state.has_hit = true;
            *lock(&self.hits).entry(fault.kind()).or_default() += 1;
        }
    }

    fn pump(&self, from: Side, idle_limit: Option<Duration>) {
        let mut buffer = vec![0; 64 << 10];
        let mut source = &self.sockets[from as usize];
        let _ = source.set_read_timeout(idle_limit.map(|_| IDLE_CHECK));
        loop {
            match source.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => self.pass(from, &buffer[..length]),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    if idle_limit.is_some_and(|limit| lock(&self.state).last_data.elapsed() > limit)
                    {
                        self.cut();
                    }
                }
                Err(_) => break,
            }
        }
        let mut state = lock(&self.state);
        state.closed[from as usize] = true;
        if !state.fault.is_some_and(|fault| fault.swallows(from)) {
            self.close(from.other());
        }
    }

    fn pass(&self, from: Side, data: &[u8]) {
        let mut length = data.len();
        let mut delay = Duration::ZERO;
        let mut then_cut = false;
        let mut state = lock(&self.state);
        state.last_data = Instant::now();
        match &mut state.fault {
            Some(Fault::CutAfter(side, left)) if *side == from => {
                then_cut = length >= *left;
                length = length.min(*left);
                *left -= length;
            }
            Some(Fault::Delay(by)) => delay = *by,
            Some(fault) if fault.swallows(from) => length = 0,
            _ => {}
        }
        if then_cut || length < data.len() || !delay.is_zero() {
            self.count_hit(&mut state);
        }
        state.passed[from as usize] += length;
        drop(state);
        thread::sleep(delay);
        // A failed write shows up as a failed read in the other direction's pump.
        let _ = (&self.sockets[from.other() as usize]).write_all(&data[..length]);
        if then_cut {
            self.cut();
        }
    }
}

impl LinkState {
    fn is_working(&self) -> bool {
        self.closed == [false; 2] && matches!(self.fault, None | Some(Fault::Delay(_)))
    }
}

#[derive(Default)]
struct Routing {
    upstream: Option<SocketAddr>,
    refusing: bool,
    stopped: bool,
    idle_limit: Option<Duration>,
    fault_for_new_links: Option<Fault>,
    dials: usize,
    links: Vec<Arc<Link>>,
    hits: Arc<Mutex<BTreeMap<&'static str, u64>>>,
}

pub struct Proxy {
    address: SocketAddr,
    routing: Arc<Mutex<Routing>>,
}

impl Proxy {
    /// Turns every dial away until `forward_to`, so that a server can be told this address first.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self {
            address: listener.local_addr()?,
            routing: Arc::default(),
        };
        let routing = Arc::clone(&proxy.routing);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut routing = lock(&routing);
                if routing.stopped {
                    break;
                }
                // To the client, an upstream that is down is one more dial turned away.
                let _ = routing.connect(client);
            }
        });
        Ok(proxy)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn forward_to(&self, upstream: SocketAddr) {
        lock(&self.routing).upstream = Some(upstream);
    }

    /// Cuts every link and hangs up on every dial, until `resume`.
    pub fn refuse(&self) {
        let mut routing = lock(&self.routing);
        routing.refusing = true;
        routing.links.iter().for_each(|link| link.cut());
    }

    pub fn resume(&self) {
        lock(&self.routing).refusing = false;
    }

    /// Applies to links made from now on.
    pub fn close_links_idle_for(&self, limit: Duration) {
        lock(&self.routing).idle_limit = Some(limit);
    }

    pub fn set_fault_for_new_links(&self, fault: Option<Fault>) {
        lock(&self.routing).fault_for_new_links = fault;
    }

    /// The links that carry data both ways, oldest first.
    pub fn links(&self) -> Vec<Arc<Link>> {
        lock(&self.routing)
            .links
            .iter()
            .filter(|link| link.is_working())
            .cloned()
            .collect()
    }

    /// Connections so far, refused ones too.
    pub fn dials(&self) -> usize {
        lock(&self.routing).dials
    }

    /// Faults by kind, counting only those that have closed a live socket or met data.
    pub fn hits(&self) -> BTreeMap<&'static str, u64> {
        let hits = Arc::clone(&lock(&self.routing).hits);
        lock(&hits).clone()
    }
}

impl Routing {
    fn connect(&mut self, client: TcpStream) -> io::Result<()> {
        self.dials += 1;
        let Some(upstream) = self.upstream.filter(|_| !self.refusing) else {
            return Ok(());
        };
        let sockets = [client, TcpStream::connect_timeout(&upstream, DIAL_LIMIT)?];
        sockets
            .iter()
            .try_for_each(|socket| socket.set_nodelay(true))?;
        let state = LinkState {
            fault: None,
            has_hit: false,
            closed: [false; 2],
            passed: [0; 2],
            last_data: Instant::now(),
        };
        let link = Arc::new(Link {
            sockets,
            state: Mutex::new(state),
            hits: Arc::clone(&self.hits),
        });
        if let Some(fault) = self.fault_for_new_links {
            link.inject(fault);
        }
        for side in [Side::Client, Side::Server] {
            let link = Arc::clone(&link);
            let idle_limit = self.idle_limit;
            thread::Builder::new().spawn(move || link.pump(side, idle_limit))?;
        }
        self.links
            .retain(|link| lock(&link.state).closed != [true; 2]);
        self.links.push(link);
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
        lock(&self.routing).stopped = true;
        // Wakes the accepting thread, so that it sees the flag.
        let _ = TcpStream::connect_timeout(&self.address, DIAL_LIMIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A client's socket, the server's socket, and the link between them.
    fn connect(proxy: &Proxy) -> (TcpStream, TcpStream, Arc<Link>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        proxy.forward_to(listener.local_addr().unwrap());
        let client = TcpStream::connect(proxy.address()).unwrap();
        let server = listener.accept().unwrap().0;
        (client, server, proxy.links().remove(0))
    }

    fn rest(mut socket: &TcpStream) -> String {
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        let mut text = String::new();
        socket.read_to_string(&mut text).unwrap();
        text
    }

    #[test]
    fn a_cut_falls_on_the_byte_and_counts_only_then() {
        let proxy = Proxy::start().unwrap();
        let (mut client, server, link) = connect(&proxy);
        assert!(link.inject(Fault::CutAfter(Side::Client, 3)));
        assert!(proxy.hits().is_empty());
        client.write_all(b"abcdef").unwrap();
        assert_eq!(rest(&server), "abc");
        assert!(!link.inject(Fault::Cut));
        assert_eq!(proxy.hits(), BTreeMap::from([("link cut at a byte", 1)]));
    }

    #[test]
    fn a_muted_side_still_hears_the_other() {
        let proxy = Proxy::start().unwrap();
        let (mut client, mut server, link) = connect(&proxy);
        link.inject(Fault::Mute(Side::Client));
        client.write_all(b"lost").unwrap();
        server.write_all(b"heard").unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        assert_eq!(rest(&client), "heard");
        proxy.refuse();
        assert_eq!(rest(&server), "");
    }

    #[test]
    fn an_idle_link_is_closed() {
        let proxy = Proxy::start().unwrap();
        proxy.close_links_idle_for(Duration::from_millis(500));
        let (client, server, _) = connect(&proxy);
        assert_eq!(rest(&client) + &rest(&server), "");
    }
}
