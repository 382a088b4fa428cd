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

pub struct ConnectionLimit {
    room: usize,
    patience: Duration,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    by_address: HashMap<IpAddr, BTreeMap<u64, (Instant, Deadline)>>,
    taken: usize,
    last: u64,
}

pub struct Slot {
    connection_limit: Arc<ConnectionLimit>,
    place: (IpAddr, u64),
    deadline: Deadline,
    requests: AtomicU32,
}

impl Slots {
    fn free(&mut self, (address, number): (IpAddr, u64)) -> Option<Deadline> {
        let slots = self.by_address.get_mut(&address)?;
        let (_, deadline) = slots.remove(&number)?;
        if slots.is_empty() {
            self.by_address.remove(&address);
        }
        self.taken -= 1;
        Some(deadline)
    }
}

impl ConnectionLimit {
    pub fn new(room: usize, patience: Duration) -> Arc<Self> {
        Arc::new(Self {
            room,
            patience,
            slots: Mutex::default(),
        })
    }

    /// When it is full, the address with the most slots gives up its oldest, so one host cannot shut others out.
    pub fn acquire(self: &Arc<Self>, address: IpAddr) -> Option<Arc<Slot>> {
        let mut slots = lock(&self.slots);
        let now = Instant::now();
        if slots.taken >= self.room {
            let own = slots.by_address.get(&address).map_or(0, BTreeMap::len);
            let (greediest, held) = slots.by_address.iter().max_by_key(|(_, held)| held.len())?;
            let (number, (since, _)) = held.first_key_value()?;
            let place = (held.len() > own + 1 || now.duration_since(*since) >= FAIR_TIME)
                .then_some((*greediest, *number))?;
            slots.free(place)?.send_replace(Some(now));
        }
        slots.taken += 1;
        slots.last += 1;
        let deadline = Deadline::new(Some(now + self.patience));
        let number = slots.last;
        slots
            .by_address
            .entry(address)
            .or_default()
            .insert(number, (now, deadline.clone()));
        Some(Arc::new(Slot {
            connection_limit: Arc::clone(self),
            place: (address, number),
            deadline,
            requests: AtomicU32::new(0),
        }))
    }
}

impl Slot {
    /// Its peer is known now.
    pub fn release(&self) {
        if self.deadline.borrow().is_some() {
            lock(&self.connection_limit.slots).free(self.place);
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
        self.deadline.borrow().is_some()
            && self.requests.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_REQUESTS
    }

    fn move_deadline(&self, moved: impl Fn(Instant) -> Option<Instant>) {
        self.deadline.send_modify(|deadline| {
            *deadline =
                deadline.map(|due| moved(due).filter(|_| due > Instant::now()).unwrap_or(due));
        });
    }

    /// Ends when the connection must.
    pub async fn until_it_expires(&self) {
        let mut changes = self.deadline.subscribe();
        while let Some(deadline) = { *changes.borrow_and_update() } {
            if deadline <= Instant::now()
                || tokio::time::timeout_at(deadline, changes.changed())
                    .await
                    .is_err()
            {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.release();
    }
}
