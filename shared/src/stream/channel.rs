//! One end of a stream, for threads that block, with flow control from end to end.
//!
//! A sender keeps no more in flight than its window, which grows while marks come back promptly and
//! shrinks when they queue. So a copy fills a fast link, yet keeps a shell beside it waiting for
//! little on a slow one, and a reader that stalls holds up only its own stream.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use super::{Control, Packet};

const WINDOW: (usize, usize) = (32 << 10, 2 << 20);
/// With its framing, under the least that `limits.wire_message` may be.
const MAX_DATA: usize = 60 << 10;
/// What a peer that keeps to its window can have queued, by [`cost`].
pub const MAX_IN_FLIGHT: usize = 2 * WINDOW.1;
const QUEUE_DELAY: Duration = Duration::from_millis(40);

/// Of a packet of this length. Small ones are bounded in number too.
pub fn cost(length: usize) -> usize {
    length + 64
}

struct Shared {
    /// Blocks while the connection is busy; false once it is gone.
    transmit: Box<dyn Fn(Vec<u8>) -> bool + Send + Sync>,
    flow: Mutex<Flow>,
    changed: Condvar,
    queued: AtomicUsize,
}

struct Flow {
    window: usize,
    in_flight: usize,
    unmarked: usize,
    /// What each unanswered mark stands for, and when it was sent.
    marks: VecDeque<(usize, Instant)>,
    quickest: Duration,
    is_closed: bool,
}

impl Flow {
    fn taken(&mut self, now: Instant) {
        let Some((bytes, sent)) = self.marks.pop_front() else {
            return;
        };
        let took = now.duration_since(sent);
        self.in_flight -= bytes;
        self.quickest = self.quickest.min(took);
        let wanted = if took <= self.quickest + QUEUE_DELAY {
            self.window + bytes
        } else {
            self.window.saturating_sub(bytes / 2)
        };
        self.window = wanted.clamp(WINDOW.0, WINDOW.1);
    }
}

impl Shared {
    fn flow(&self) -> MutexGuard<'_, Flow> {
        self.flow.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn control(&self, control: Control) -> bool {
        (self.transmit)(Packet::Control(control).encode())
    }
}

/// The connection's side. Dropping it closes the stream.
pub struct ConnectionEnd(Arc<Shared>, mpsc::Sender<(Packet, usize)>);

#[derive(Clone)]
pub struct Sender(Arc<Shared>);

pub struct Receiver {
    shared: Arc<Shared>,
    packets: mpsc::Receiver<(Packet, usize)>,
    unread: io::Cursor<Vec<u8>>,
}

pub fn channel(
    transmit: impl Fn(Vec<u8>) -> bool + Send + Sync + 'static,
) -> (ConnectionEnd, Sender, Receiver) {
    let flow = Flow {
        window: 4 * WINDOW.0,
        in_flight: 0,
        unmarked: 0,
        marks: VecDeque::new(),
        quickest: Duration::from_secs(60),
        is_closed: false,
    };
    let shared = Arc::new(Shared {
        transmit: Box::new(transmit),
        flow: Mutex::new(flow),
        changed: Condvar::new(),
        queued: AtomicUsize::new(0),
    });
    let (queue, packets) = mpsc::channel();
    (
        ConnectionEnd(shared.clone(), queue),
        Sender(shared.clone()),
        Receiver {
            shared,
            packets,
            unread: io::Cursor::default(),
        },
    )
}

impl ConnectionEnd {
    /// Never blocks. False if the stream is over: by its last packet, or as the peer has overrun its window.
    pub fn deliver(&self, bytes: &[u8]) -> bool {
        match Packet::decode(bytes) {
            Packet::Control(Control::Taken) => {
                self.0.flow().taken(Instant::now());
                self.0.changed.notify_all();
                true
            }
            packet => {
                let is_last = matches!(packet, Packet::Control(Control::End { .. }));
                let cost = cost(bytes.len());
                let has_room = self.0.queued.fetch_add(cost, Ordering::Relaxed) <= MAX_IN_FLIGHT;
                let _ = self.1.send((
                    if has_room {
                        packet
                    } else {
                        Packet::failure("the other end sent too much at once")
                    },
                    cost,
                ));
                has_room && !is_last
            }
        }
    }
}

impl Drop for ConnectionEnd {
    fn drop(&mut self) {
        self.0.flow().is_closed = true;
        self.0.changed.notify_all();
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the stream has closed")
}

impl Sender {
    /// Waits for room.
    pub fn send(&self, packet: &Packet) -> io::Result<()> {
        let bytes = packet.encode();
        let is_full = |flow: &mut Flow| {
            !flow.is_closed && flow.in_flight >= flow.window && !flow.marks.is_empty()
        };
        let mut flow = self
            .0
            .changed
            .wait_while(self.0.flow(), is_full)
            .unwrap_or_else(PoisonError::into_inner);
        if flow.is_closed {
            return Err(closed());
        }
        flow.in_flight += cost(bytes.len());
        flow.unmarked += cost(bytes.len());
        let is_marked = flow.unmarked >= flow.window / 4;
        if is_marked {
            let mark = (std::mem::take(&mut flow.unmarked), Instant::now());
            flow.marks.push_back(mark);
        }
        drop(flow);
        ((self.0.transmit)(bytes) && (!is_marked || self.0.control(Control::Mark)))
            .then_some(())
            .ok_or_else(closed)
    }

    pub fn control(&self, control: Control) -> io::Result<()> {
        self.send(&Packet::Control(control))
    }

    /// Needs no room.
    pub fn end(&self, result: Result<u8, String>) {
        self.0.control(Control::End {
            code: result.clone().ok(),
            message: result.err().unwrap_or_default(),
        });
    }

    pub fn is_closed(&self) -> bool {
        self.0.flow().is_closed
    }

    /// Sends all that `source` gives, as it comes, and then the end of data.
    pub fn send_all(&self, mut source: impl Read) -> io::Result<()> {
        io::copy(
            &mut io::BufReader::with_capacity(MAX_DATA, &mut source),
            &mut self.clone(),
        )?;
        self.control(Control::Eof)
    }
}

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(self.0.flow().window / 4).min(MAX_DATA);
        self.send(&Packet::Data(bytes[..length].to_vec()))
            .map(|()| length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Iterator for Receiver {
    type Item = Packet;

    fn next(&mut self) -> Option<Packet> {
        loop {
            let (packet, cost) = self.packets.recv().ok()?;
            self.shared.queued.fetch_sub(cost, Ordering::Relaxed);
            match packet {
                Packet::Control(Control::Mark) => _ = self.shared.control(Control::Taken),
                packet => return Some(packet),
            }
        }
    }
}

/// The data up to its end. A stream that stops short of that is an error.
impl Read for Receiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.position() == self.unread.get_ref().len() as u64 {
            match self.next().ok_or_else(closed)? {
                Packet::Data(data) => self.unread = io::Cursor::new(data),
                Packet::Control(Control::Eof) => return Ok(0),
                Packet::Control(Control::End { message, .. }) => {
                    return Err(io::Error::other(message));
                }
                _ => {}
            }
        }
        self.unread.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window that a sender settles on, over a link of this rate with a round trip of 20 ms.
    fn settled_window(bytes_per_ms: usize) -> usize {
        let (_inlet, Sender(shared), _) = channel(|_| true);
        let mut flow = shared.flow();
        let mut now = Instant::now();
        let mut link_free = now;
        let mut answers = VecDeque::new();
        for _ in 0..500 {
            while flow.in_flight < flow.window {
                let bytes = flow.window / 4;
                link_free = link_free.max(now)
                    + Duration::from_micros((bytes * 1000 / bytes_per_ms) as u64);
                answers.push_back(link_free + Duration::from_millis(20));
                flow.in_flight += bytes;
                flow.marks.push_back((bytes, now));
            }
            now = answers.pop_front().unwrap();
            flow.taken(now);
        }
        flow.window
    }

    #[test]
    fn the_window_fills_a_fast_link_and_queues_little_on_a_slow_one() {
        assert_eq!(settled_window(100_000), WINDOW.1);
        assert!(
            (25_000..250_000).contains(&settled_window(1250)),
            "{}",
            settled_window(1250)
        );
    }

    #[test]
    fn a_peer_that_ignores_its_window_is_cut_off() {
        let (connection_end, _, receiver) = channel(|_| true);
        let taken = (0..)
            .take_while(|_| connection_end.deliver(&Packet::Data(Vec::new()).encode()))
            .count();
        drop(connection_end);
        assert!(
            taken <= MAX_IN_FLIGHT / 64
                && matches!(
                    receiver.last(),
                    Some(Packet::Control(Control::End { code: None, .. }))
                )
        );
    }
}
