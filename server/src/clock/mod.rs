//! The server's time. Orders and deadlines go by [`now`], which never goes back; people are shown the wall clock's.

mod shown;
mod steady;

use std::sync::{LazyLock, Mutex};
use std::time::{Instant, SystemTime};

use dialhome_shared::units::{Span, Time};

pub use shown::shown;
use steady::Steady;

/// With the moment of its last reading.
static CLOCK: LazyLock<Mutex<(Steady, Instant)>> =
    LazyLock::new(|| Mutex::new((Steady::default(), Instant::now())));

pub fn wall() -> Time {
    Time::from_system(SystemTime::now())
}

fn read() -> (Time, Span) {
    let (clock, read_at) = &mut *crate::lock(&CLOCK);
    let elapsed = std::mem::replace(read_at, Instant::now()).elapsed();
    (
        clock.read(wall(), Span(elapsed.as_millis() as u64)),
        clock.ahead,
    )
}

pub fn now() -> Time {
    read().0
}

/// How far [`now`] is ahead of the wall clock: zero, unless that has been stepped back.
pub fn ahead() -> Span {
    read().1
}

/// For a time that this server reached before a restart, or that another server has reached.
pub fn advance_to(time: Time) {
    now();
    crate::lock(&CLOCK).0.advance_to(time);
}
