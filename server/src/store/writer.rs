//! Write transactions. They take turns, and those that come together share one commit and its fsync.
//!
//! Each is a savepoint in a batch. None hears of success before the whole batch is on disk.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify, OwnedMutexGuard, watch};

use super::db::{Db, Pool};
use super::{Error, Result, sql};
use crate::lock;

/// How long a batch takes in more.
const MAX_AGE: Duration = Duration::from_millis(50);
/// How long a commit waits for a transaction that is known to be coming.
const NEXT_WRITE_PATIENCE: Duration = Duration::from_millis(5);

type Guard = OwnedMutexGuard<Option<Batch>>;

#[derive(Clone)]
pub struct Writer {
    pub pool: Pool,
    begin: &'static str,
    open: Arc<Mutex<Option<Batch>>>,
    last_commit: Arc<std::sync::Mutex<Instant>>,
}

struct Batch {
    db: Db,
    began: Instant,
    last_commit: Arc<std::sync::Mutex<Instant>>,
    joined: Arc<Notify>,
    /// Its receivers are the transactions that wait for the commit.
    outcome: watch::Sender<Option<Result<()>>>,
}

/// Rolled back unless committed. What it reads may not be durable until it has committed too.
pub struct Savepoint {
    guard: Option<Guard>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// No other has a share in the batch.
    First,
    /// It has done nothing yet, or all of its work, and may have no savepoint.
    Joining,
    Joined,
}

impl Writer {
    pub fn new(pool: Pool, begin: &'static str) -> Self {
        Self {
            pool,
            begin,
            open: Arc::default(),
            last_commit: Arc::new(Instant::now().into()),
        }
    }

    pub fn last_commit(&self) -> Instant {
        *lock(&self.last_commit)
    }

    pub async fn begin(&self) -> Result<Savepoint> {
        let mut guard = Arc::clone(&self.open).lock_owned().await;
        if let Some(batch) = guard.as_ref() {
            batch.joined.notify_one();
            let mut savepoint = Savepoint {
                guard: Some(guard),
                state: State::Joining,
            };
            sql!("SAVEPOINT share").execute(&mut savepoint).await?;
            savepoint.state = State::Joined;
            return Ok(savepoint);
        }
        *guard = Some(Batch {
            db: self.pool.acquire().await?,
            began: Instant::now(),
            last_commit: Arc::clone(&self.last_commit),
            joined: Arc::default(),
            outcome: watch::Sender::new(None),
        });
        let mut savepoint = Savepoint {
            guard: Some(guard),
            state: State::First,
        };
        // As a script, since it may wait for another program's lock, and must not hold up the runtime meanwhile.
        savepoint.script(self.begin).await?;
        Ok(savepoint)
    }
}

impl Savepoint {
    pub async fn commit(self) -> Result<()> {
        self.commit_before(false).await
    }

    /// `expects_write` says that another transaction is about to begin, which is to share the fsync.
    pub async fn commit_before(mut self, expects_write: bool) -> Result<()> {
        if self.state == State::Joined {
            // If this is cancelled, the savepoint may be gone, and a rollback would undo another's.
            self.state = State::Joining;
            let released = sql!("RELEASE share").execute(&mut self).await;
            self.state = State::Joined;
            released?;
        }
        let guard = self.guard.take().ok_or(Error::Closed)?;
        let batch = guard.as_ref().ok_or(Error::Closed)?;
        let mut outcome = batch.outcome.subscribe();
        if batch.began.elapsed() >= MAX_AGE {
            tokio::spawn(finish(guard, Ok(())));
        } else if self.state == State::First {
            // Behind all that wait now, and in a task of its own, so that no caller can cancel it.
            let open = Arc::clone(OwnedMutexGuard::mutex(&guard));
            let own = outcome.clone();
            let joined = Arc::clone(&batch.joined);
            drop(guard);
            tokio::spawn(async move {
                if expects_write {
                    let _ = tokio::time::timeout(NEXT_WRITE_PATIENCE, joined.notified()).await;
                }
                let guard = open.lock_owned().await;
                if own.borrow().is_none() {
                    finish(guard, Ok(())).await;
                }
            });
        } else {
            drop(guard);
        }
        outcome
            .wait_for(Option::is_some)
            .await
            .map_or(Err(Error::Closed), |known| {
                known.clone().unwrap_or(Err(Error::Closed))
            })
    }
}

async fn finish(mut guard: Guard, so_far: Result<()>) {
    let Some(Batch {
        mut db,
        outcome,
        last_commit,
        ..
    }) = guard.take()
    else {
        return;
    };
    let result = match so_far {
        Ok(()) => db.script("COMMIT").await,
        failed => failed,
    };
    if result.is_ok() {
        *lock(&last_commit) = Instant::now();
    }
    // SQLite may have rolled back by itself, as it does on a full disk.
    if result.is_err()
        && db.script("ROLLBACK").await.is_err()
        && let Db::Postgres(postgres) = &mut db
    {
        postgres.close_on_drop();
    }
    outcome.send_replace(Some(result));
}

impl Drop for Savepoint {
    fn drop(&mut self) {
        let Some(mut guard) = self.guard.take() else {
            return;
        };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let state = self.state;
        runtime.spawn(async move {
            let undone = match guard.as_mut() {
                Some(batch) if state == State::Joined => {
                    batch.db.script("ROLLBACK TO share; RELEASE share").await
                }
                // A failed statement would make PostgreSQL take the commit for a rollback.
                Some(batch) if state == State::Joining => {
                    batch.db.script("SAVEPOINT share; RELEASE share").await
                }
                _ => Err(Error::Closed),
            };
            if undone.is_err() {
                finish(guard, undone).await;
            }
        });
    }
}

#[allow(
    clippy::expect_used,
    reason = "only `commit` and `drop`, which consume the transaction, give up its guard"
)]
impl Deref for Savepoint {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self
            .guard
            .as_deref()
            .and_then(Option::as_ref)
            .expect("a live transaction has its batch")
            .db
    }
}

#[allow(clippy::expect_used, reason = "as for `Deref`")]
impl DerefMut for Savepoint {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self
            .guard
            .as_deref_mut()
            .and_then(Option::as_mut)
            .expect("a live transaction has its batch")
            .db
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::{Store, settings};

    #[tokio::test(flavor = "multi_thread")]
    async fn of_transactions_that_come_together_exactly_those_that_commit_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::sqlite(&folder.path().join("db")).await.unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        let writes = (0..500).map(|number| {
            let store = Arc::clone(&store);
            let commits = random.bool();
            tokio::spawn(async move {
                let mut db = store.write().await.unwrap();
                let name = format!("n{number}");
                settings::set(&mut db, &name, "").await.unwrap();
                if commits {
                    db.commit().await.unwrap()
                } else {
                    drop(db)
                }
                (
                    settings::get(&mut store.read().await.unwrap(), &name)
                        .await
                        .unwrap()
                        .is_some(),
                    name,
                    commits,
                )
            })
        });
        for write in futures_util::future::join_all(writes).await {
            let (was_there_at_once, name, commits) = write.unwrap();
            let is_there = settings::get(&mut store.read().await.unwrap(), &name)
                .await
                .unwrap()
                .is_some();
            assert_eq!((was_there_at_once, is_there), (commits, commits), "{name}");
        }
    }
}
