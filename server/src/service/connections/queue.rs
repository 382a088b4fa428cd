//! The connections that wait for a round. Runs take turns, and within a run nodes do.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use super::mailbox::{Lane, Mailbox, Taken};
use crate::domain::round::Inbound;
use crate::lock;

/// What can wait does so for one or two of these. All that is due at a tick shares a commit.
const TICK: Duration = Duration::from_millis(50);

pub struct Queue {
    waiting: Mutex<Waiting>,
    has_work: Notify,
    first_tick: Instant,
}

#[derive(Default)]
struct Waiting {
    lanes: HashMap<Lane, VecDeque<Arc<Connection>>>,
    /// The lanes that are not empty, the next one first.
    order: VecDeque<Lane>,
    timers: BTreeMap<Instant, Vec<Arc<Connection>>>,
}

/// One connection's place in a group of rounds. It must be [finished](Queue::update) or [put back](Queue::put_back).
pub struct PendingRound {
    pub connection: Arc<Connection>,
    pub lane: Lane,
    pub taken: Taken,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            waiting: Mutex::default(),
            has_work: Notify::new(),
            first_tick: Instant::now(),
        }
    }
}

impl Queue {
    /// `bytes` is its size on the wire. The caller [waits for room](Connection::until_it_has_room) before it reads more.
    pub fn deliver(&self, connection: &Arc<Connection>, inbound: Inbound, bytes: usize) {
        self.update(connection, |mailbox| mailbox.push(inbound, bytes));
    }

    pub fn wake(&self, connection: &Arc<Connection>, lane: Lane) {
        self.update(connection, |mailbox| mailbox.wake(lane));
    }

    pub fn note_answers_sent(&self, connection: &Arc<Connection>) {
        self.update(connection, Mailbox::note_answers_sent);
    }

    /// Changes a mailbox, and queues its connection if that is then due.
    pub fn update<T>(
        &self,
        connection: &Arc<Connection>,
        change: impl FnOnce(&mut Mailbox) -> T,
    ) -> T {
        self.update_and_queue(connection, VecDeque::push_back, change)
    }

    /// Without a `pause` it is the next, so that it cannot be left out of one group after another.
    pub fn put_back(
        &self,
        PendingRound {
            connection,
            lane,
            taken,
        }: PendingRound,
        pause: Option<Duration>,
    ) {
        let retry_at = pause.map(|pause| self.tick_after(pause));
        self.update_and_queue(&connection, VecDeque::push_front, |mailbox| {
            mailbox.put_back(taken, retry_at)
        });
        if let Some(time) = retry_at {
            return self.set_timer(time, &connection);
        }
        let order = &mut lock(&self.waiting).order;
        if let Some(place) = order.iter().position(|waiting| *waiting == lane) {
            order.remove(place);
            order.push_front(lane);
        }
    }

    fn update_and_queue<T>(
        &self,
        connection: &Arc<Connection>,
        push: fn(&mut VecDeque<Arc<Connection>>, Arc<Connection>),
        change: impl FnOnce(&mut Mailbox) -> T,
    ) -> T {
        let mut mailbox = lock(&connection.mailbox);
        let result = change(&mut mailbox);
        let timer = mailbox
            .needs_timer()
            .then(|| *mailbox.due_at.insert(self.tick_after(TICK)));
        let lanes = mailbox.join_lanes();
        drop(mailbox);

        if let Some(time) = timer {
            self.set_timer(time, connection);
        }
        for lane in lanes {
            let Waiting { lanes, order, .. } = &mut *lock(&self.waiting);
            let queue = lanes.entry(lane).or_default();
            order.extend(queue.is_empty().then_some(lane));
            push(queue, Arc::clone(connection));
            self.has_work.notify_one();
        }
        result
    }

    fn tick_after(&self, delay: Duration) -> Instant {
        let ticks = (self.first_tick.elapsed() + delay)
            .as_millis()
            .div_ceil(TICK.as_millis());
        self.first_tick + Duration::from_millis((ticks * TICK.as_millis()) as u64)
    }

    fn set_timer(&self, time: Instant, connection: &Arc<Connection>) {
        let mut waiting = lock(&self.waiting);
        let due_then = waiting.timers.entry(time).or_default();
        if due_then.is_empty() {
            self.has_work.notify_one();
        }
        due_then.push(Arc::clone(connection));
    }

    /// Queues those whose time has come, and gives the next such time.
    fn fire_timers(&self) -> Option<Instant> {
        let now = Instant::now();
        let due: Vec<_> = lock(&self.waiting)
            .timers
            .extract_if(..=now, |_, _| true)
            .collect();
        for connection in due.iter().flat_map(|(_, connections)| connections) {
            self.update(connection, |mailbox| mailbox.note_time(now));
        }
        lock(&self.waiting)
            .timers
            .first_key_value()
            .map(|(time, _)| *time)
    }

    pub async fn next(&self) -> PendingRound {
        loop {
            let next_timer = self.fire_timers();
            if let Some(pending) = self.try_next() {
                return pending;
            }
            match next_timer {
                Some(time) => _ = timeout_at(time, self.has_work.notified()).await,
                None => self.has_work.notified().await,
            }
        }
    }

    pub fn try_next(&self) -> Option<PendingRound> {
        loop {
            let (lane, connection) = lock(&self.waiting).pop()?;
            let taken = lock(&connection.mailbox).take(lane);
            if let Some(taken) = taken {
                connection.has_room.notify_one();
                return Some(PendingRound {
                    connection,
                    lane,
                    taken,
                });
            }
        }
    }
}

impl Waiting {
    fn pop(&mut self) -> Option<(Lane, Arc<Connection>)> {
        let lane = self.order.pop_front()?;
        let queue = self.lanes.get_mut(&lane)?;
        let connection = queue.pop_front();
        if queue.is_empty() {
            self.lanes.remove(&lane);
        } else {
            self.order.push_back(lane);
        }
        Some((lane, connection?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::connections::Connections;

    #[tokio::test]
    async fn runs_take_turns_even_if_each_group_has_room_for_one_round() {
        let connections = Connections::default();
        let queue = &connections.queue;
        for (node, run) in [
            ("a1", "a"),
            ("a2", "a"),
            ("a3", "a"),
            ("b1", "b"),
            ("b2", "b"),
            ("c1", "c"),
        ] {
            let connection = connections.create(node.to_owned());
            lock(&connection.mailbox).is_paused = false;
            queue.wake(&connection, Lane::of(run));
        }
        let mut served = Vec::new();
        while let Some(first) = queue.try_next() {
            served.push(first.connection.node.clone());
            let left: Vec<PendingRound> = std::iter::from_fn(|| queue.try_next()).take(3).collect();
            left.into_iter()
                .rev()
                .for_each(|pending| queue.put_back(pending, None));
        }
        assert_eq!(served, ["a1", "b1", "c1", "a2", "b2", "a3"]);
    }
}
