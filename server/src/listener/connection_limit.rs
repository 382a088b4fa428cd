//! Bounds the connections that have yet to show who they are, in number, time and requests.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::lock;

const MAX_REQUESTS: u32 = 100;
/// An honest machine is through by then, however busy the server is. Were it less, a fleet that returns
/// at once would push itself out, half done, again and again.
const FAIR_TIME: Duration = Duration::from_secs(15);

/// For a slot. An agent gives its TLS handshake 10 s.
const MAX_WAIT: Duration = Duration::from_secs(8);
const WAITING_FOR_EACH_SLOT: usize = 16;

/// When the connection must end; `None` once it is known.
type Deadline = watch::Sender<Option<Instant>>;

pub struct ConnectionLimit {
    room: usize,
    waiting_room: usize,
    patience: Duration,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    by_address: HashMap<IpAddr, BTreeMap<u64, (Instant, Deadline)>>,
    taken: usize,
    last: u64,
    /// In the order in which they came. Nothing is read from them yet.
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
    /// Each one's key in `waiting`.
    waiting_addresses: HashMap<IpAddr, u64>,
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
    pub fn new(room: usize, patience: Duration, open_files: usize) -> Arc<Self> {
        Arc::new(Self {
            room,
            waiting_room: room
                .saturating_mul(WAITING_FOR_EACH_SLOT)
                .min(open_files / 2),
            patience,
            slots: Mutex::default(),
        })
    }

    /// If none can be had, the latest connection of each address that has none waits. A fleet that was turned away
    /// would back off, and come back late.
    pub async fn acquire(self: &Arc<Self>, address: IpAddr) -> Option<Arc<Slot>> {
        let give_up_at = Instant::now() + MAX_WAIT;
        loop {
            let (number, woken) = {
                let mut slots = lock(&self.slots);
                if let Some(slot) = self.try_acquire(&mut slots, address) {
                    return Some(slot);
                }
                let has_room = slots.waiting_addresses.len() < self.waiting_room
                    || slots.waiting_addresses.contains_key(&address);
                let is_late = Instant::now() >= give_up_at;
                if !has_room || is_late || slots.by_address.contains_key(&address) {
                    return None;
                }
                let (wake, woken) = oneshot::channel();
                slots.last += 1;
                let number = slots.last;
                slots.waiting.insert(number, wake);
                // Its client has most likely given up on the earlier one.
                if let Some(earlier) = slots.waiting_addresses.insert(address, number) {
                    slots.waiting.remove(&earlier);
                }
                (number, woken)
            };
            let is_displaced = matches!(timeout_at(give_up_at, woken).await, Ok(Err(_)));
            if is_displaced {
                return None;
            }
            let mut slots = lock(&self.slots);
            slots.waiting.remove(&number);
            if slots.waiting_addresses.get(&address) == Some(&number) {
                slots.waiting_addresses.remove(&address);
            }
        }
    }

    /// When it is full, the address with the most slots gives up its oldest, so one host cannot shut others out.
    fn try_acquire(self: &Arc<Self>, slots: &mut Slots, address: IpAddr) -> Option<Arc<Slot>> {
        let now = Instant::now();
        if slots.taken >= self.room {
            let own = slots.by_address.get(&address).map_or(0, BTreeMap::len);
            // If each address has one, any will do.
            let looked_at = if slots.by_address.len() == slots.taken {
                1
            } else {
                usize::MAX
            };
            let (greediest, held) = slots
                .by_address
                .iter()
                .take(looked_at)
                .max_by_key(|(_, held)| held.len())?;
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
            let mut slots = lock(&self.connection_limit.slots);
            // The latest goes first, so that an operator or a health check does not wait behind a whole fleet.
            if slots.free(self.place).is_some()
                && let Some((_, wake)) = slots.waiting.pop_last()
            {
                let _ = wake.send(());
            }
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn when_it_is_full_one_connection_of_each_new_address_waits_and_the_latest_goes_first() {
        let limit = ConnectionLimit::new(1, Duration::from_secs(60), 4);
        let from = |host: u8| Box::pin(limit.acquire([10, 0, 0, host].into()));
        let is_turned_away = |host| matches!(from(host).now_or_never(), Some(None));
        let holder = from(1).await.unwrap();
        assert!(is_turned_away(1));
        let mut earlier = from(2);
        assert!((&mut earlier).now_or_never().is_none());
        let mut later = from(3);
        assert!((&mut later).now_or_never().is_none());
        assert!(is_turned_away(4), "half of the open files are waiting");

        holder.release();
        assert!((&mut earlier).now_or_never().is_none());
        drop(later.await.unwrap());
        assert!(earlier.await.is_some());
    }

    #[tokio::test]
    async fn a_second_try_takes_the_place_of_the_first_and_overtakes_the_rest() {
        let limit = ConnectionLimit::new(1, Duration::from_secs(60), 4);
        let from = |host: u8| Box::pin(limit.acquire([10, 0, 0, host].into()));
        let holder = from(1).await.unwrap();
        let mut waiting = [from(2), from(3), from(2)];
        for connection in &mut waiting {
            assert!(connection.now_or_never().is_none());
        }
        let [first_try, mut other, second_try] = waiting;
        assert!(matches!(first_try.now_or_never(), Some(None)));

        holder.release();
        assert!((&mut other).now_or_never().is_none());
        assert!(second_try.await.is_some());
        assert!(other.await.is_some());
    }
}
