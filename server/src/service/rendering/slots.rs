//! Shares the cores among the runs that have steps to render, and bounds the memory of what has been rendered.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use dialhome_shared::plan::StageNodes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;
use crate::service::error::{Error, Result};

/// Of rendered steps that wait for the writer.
const WAITING_KIB: usize = 128 << 10;

pub struct Slots {
    cores: usize,
    at_work: Arc<Semaphore>,
    queues: Mutex<HashMap<String, Weak<RenderQueue>>>,
    room: Arc<Semaphore>,
}

type StageReading = (Instant, Arc<StageNodes>);

/// A run's jobs queue here first, so that a run on many nodes cannot fill the queue for the cores.
/// It lives for as long as any of them waits.
pub struct RenderQueue {
    own: Arc<Semaphore>,
    at_work: Arc<Semaphore>,
    /// The nodes of its stages, each with the time at which reading them began. By the stage, and whether
    /// that is the reader's own.
    pub stages: tokio::sync::Mutex<HashMap<(u32, bool), StageReading>>,
}

impl Default for Slots {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            cores,
            at_work: Arc::new(Semaphore::new(cores)),
            queues: Mutex::default(),
            room: Arc::new(Semaphore::new(WAITING_KIB)),
        }
    }
}

impl Slots {
    /// `group` is a run, or the operator whose plan is checked.
    pub fn queue(&self, group: &str) -> Arc<RenderQueue> {
        let mut queues = lock(&self.queues);
        queues
            .get(group)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let own = Arc::new(Semaphore::new(self.cores));
                let queue = Arc::new(RenderQueue {
                    own,
                    at_work: Arc::clone(&self.at_work),
                    stages: Default::default(),
                });
                queues.retain(|_, queue| queue.strong_count() > 0);
                queues.insert(group.to_owned(), Arc::downgrade(&queue));
                queue
            })
    }

    pub async fn take_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        acquire(&self.room, (bytes >> 10).min(WAITING_KIB)).await
    }
}

impl RenderQueue {
    pub async fn take_slot(&self) -> Result<[OwnedSemaphorePermit; 2]> {
        Ok([
            acquire(&self.own, 1).await?,
            acquire(&self.at_work, 1).await?,
        ])
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, count: usize) -> Result<OwnedSemaphorePermit> {
    let acquired = Arc::clone(semaphore).acquire_many_owned(count as u32).await;
    acquired.map_err(|error| Error::Unavailable(error.to_string()))
}
