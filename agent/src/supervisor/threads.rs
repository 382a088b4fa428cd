//! Does work that may hang, such as DNS or a dead mount, without losing the attempt's time limits.

use std::any::Any;
use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use dialhome_shared::step::Verdict;

use super::executor::Executor;
use super::verdict::failed;

const TICK: Duration = Duration::from_millis(50);
/// For work that has been told to stop to take back what it has begun.
const CLEAN_UP_TIME: Duration = Duration::from_secs(5);

/// A supervisor has one attempt, so this is never cleared.
static IS_STOPPING: AtomicBool = AtomicBool::new(false);
static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Long work calls this between its pieces. Work that does is then waited for, so that it can clean up.
pub fn check_is_wanted() -> io::Result<()> {
    IS_WATCHED.store(true, Ordering::Relaxed);
    match IS_STOPPING.load(Ordering::Relaxed) {
        true => Err(io::Error::other("the step has ended")),
        false => Ok(()),
    }
}

/// Its result is boxed, so that the program holds one kind of channel for all.
pub struct Thread<T>(Receiver<Outcome>, PhantomData<T>);

type Outcome = Box<dyn Any + Send>;

impl<T: Send + 'static> Thread<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Result<Self, Verdict> {
        Ok(Self(spawn(Box::new(|| Box::new(work())))?, PhantomData))
    }

    pub fn finish(self, executor: &mut Executor) -> Result<T, Verdict> {
        let outcome = wait(&self.0, executor)?.downcast();
        outcome
            .map(|value| *value)
            .map_err(|_| thread_failed("it gave no result"))
    }

    pub fn stop(self) {
        stop(&self.0);
    }
}

fn spawn(work: Box<dyn FnOnce() -> Outcome + Send>) -> Result<Receiver<Outcome>, Verdict> {
    IS_WATCHED.store(false, Ordering::Relaxed);
    let (sender, outcome) = mpsc::sync_channel(1);
    let started = std::thread::Builder::new().spawn(move || drop(sender.send(work())));
    started
        .map(|_| outcome)
        .map_err(|error| thread_failed(&error.to_string()))
}

fn wait(outcome: &Receiver<Outcome>, executor: &mut Executor) -> Result<Outcome, Verdict> {
    loop {
        match outcome.recv_timeout(TICK) {
            Ok(value) => return Ok(value),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(thread_failed("it gave no result")),
        }
        executor
            .wait_for_events(Duration::ZERO)
            .inspect_err(|_| stop(outcome))?;
    }
}

fn stop(outcome: &Receiver<Outcome>) {
    IS_STOPPING.store(true, Ordering::Relaxed);
    if IS_WATCHED.load(Ordering::Relaxed) {
        drop(outcome.recv_timeout(CLEAN_UP_TIME));
    }
}

fn thread_failed(cause: &str) -> Verdict {
    failed(format!("the supervisor's thread failed: {cause}"))
}

impl Executor {
    pub fn in_thread<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Verdict> {
        Thread::start(work)?.finish(self)
    }
}
