//! Bounds the connections that have yet to show who they are, in number, time and requests.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::lock;

const MAX_REQUESTS: u32 = 100;
/// An honest machine is through by then, however busy the server is. Were it less, a fleet that returns
/// at once would push itself out, half done, again and again.
const FAIR_TIME: Duration = Duration::from_secs(15);

/// When the connection must end; `None` once it is known.
type Deadline = watch::Sender<Option<Instant>>;

pub struct Lobby {
    room: usize,
    patience: Duration,
    seats: Mutex<Seats>,
}

#[derive(Default)]
struct Seats {
    by_address: HashMap<IpAddr, BTreeMap<u64, (Instant, Deadline)>>,
    taken: usize,
    last: u64,
}

pub struct Seat {
    lobby: Arc<Lobby>,
    place: (IpAddr, u64),
    deadline: Deadline,
    requests: AtomicU32,
}

impl Seats {
    fn free(&mut self, (address, number): (IpAddr, u64)) -> Option<Deadline> {
        let seats = self.by_address.get_mut(&address)?;
        let (_, deadline) = seats.remove(&number)?;
        if seats.is_empty() {
            self.by_address.remove(&address);
        }
        self.taken -= 1;
        Some(deadline)
    }
}

impl Lobby {
    pub fn new(room: usize, patience: Duration) -> Arc<Self> {
        Arc::new(Self { room, patience, seats: Mutex::default() })
    }

    /// When it is full, the address with the most seats gives up its oldest, so one host cannot shut others out.
    pub fn enter(self: &Arc<Self>, address: IpAddr) -> Option<Arc<Seat>> {
        let mut seats = lock(&self.seats);
        let now = Instant::now();
        if seats.taken >= self.room {
            let own = seats.by_address.get(&address).map_or(0, BTreeMap::len);
            let (greediest, held) = seats.by_address.iter().max_by_key(|(_, held)| held.len())?;
            let (number, (since, _)) = held.first_key_value()?;
            let place = (held.len() > own + 1 || now.duration_since(*since) >= FAIR_TIME)
                .then_some((*greediest, *number))?;
            seats.free(place)?.send_replace(Some(now));
        }
        seats.taken += 1;
        seats.last += 1;
        let deadline = Deadline::new(Some(now + self.patience));
        let number = seats.last;
        seats.by_address.entry(address).or_default().insert(number, (now, deadline.clone()));
        Some(Arc::new(Seat {
            lobby: Arc::clone(self),
            place: (address, number),
            deadline,
            requests: AtomicU32::new(0),
        }))
    }
}

impl Seat {
    /// Its peer is known now.
    pub fn leave(&self) {
        if self.deadline.borrow().is_some() {
            lock(&self.lobby.seats).free(self.place);
            self.deadline.send_replace(None);
        }
    }

    /// From now.
    pub fn allow(&self, time: Duration) {
        self.move_deadline(|_| Instant::now().checked_add(time));
    }

    /// For the download of an agent over a slow link.
    pub fn allow_more(&self, time: Duration) {
        self.move_deadline(|due| due.checked_add(time));
    }

    /// Whether that was the last one that a stranger gets.
    pub fn count_request(&self) -> bool {
        self.deadline.borrow().is_some() && self.requests.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_REQUESTS
    }

    fn move_deadline(&self, moved: impl Fn(Instant) -> Option<Instant>) {
        self.deadline.send_modify(|deadline| {
            *deadline = deadline.map(|due| moved(due).filter(|_| due > Instant::now()).unwrap_or(due));
        });
    }

    /// Ends when the connection must.
    pub async fn lost(&self) {
        let mut changes = self.deadline.subscribe();
        while let Some(deadline) = { *changes.borrow_and_update() } {
            if deadline <= Instant::now()
                || tokio::time::timeout_at(deadline, changes.changed()).await.is_err()
            {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
