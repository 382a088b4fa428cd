//! Whether the database takes writes, found out by writing. However many ask, that is one write a second at most.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use super::db::Pool;
use super::writer::Writer;
use super::{Error, Store, settings, sql};
use crate::lock;

const VERDICT_LIFE: Duration = Duration::from_secs(1);
const STUCK_AFTER: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// SQLite's log has room of its own, which takes small writes for a while after all others fail.
const MIN_FREE_BYTES: u64 = 1 << 20;

/// Anyone may read these, so they name no host or path.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unhealthy {
    #[error(
        "the database has taken no write for {STUCK_AFTER:?}: it is locked or unreachable, or a write is stuck"
    )]
    Stuck,
    #[error("the database's disk is full")]
    Full,
    #[error("the database is read-only, as a standby is")]
    ReadOnly,
    #[error(
        "the database's file has been removed or replaced, so what is written now will be lost"
    )]
    Removed,
    #[error("the server is stopping")]
    Stopping,
    #[error("the database failed; the server's log has the cause")]
    Failed,
}

type Verdict = Result<(), Unhealthy>;

#[derive(Default)]
pub struct Health {
    /// SQLite's file, and its inode when it was opened.
    file: Option<(PathBuf, u64)>,
    latest: Mutex<Option<Probe>>,
}

#[derive(Clone)]
struct Probe {
    began: Instant,
    /// Of the probe before it.
    earlier: Verdict,
    ended: watch::Receiver<Option<(Verdict, Instant)>>,
}

impl Health {
    pub fn of_file(path: &Path) -> std::io::Result<Self> {
        Ok(Self {
            file: Some((path.to_owned(), path.metadata()?.ino())),
            latest: Mutex::default(),
        })
    }
}

impl Store {
    /// The bytes that are free where SQLite's file is, and the size of that disk.
    pub fn disk(&self) -> Option<(u64, u64)> {
        let (path, _) = self.health.file.as_ref()?;
        tokio::task::block_in_place(|| disk_of(path))
    }

    pub async fn check_health(&self) -> Verdict {
        let Probe {
            began,
            earlier,
            mut ended,
        } = self.current_probe();
        loop {
            if let Ok(ended) = timeout(LOOK_EVERY, ended.wait_for(Option::is_some)).await {
                return ended
                    .ok()
                    .and_then(|ended| *ended)
                    .map_or(Err(Unhealthy::Failed), |(verdict, _)| verdict);
            }
            let last_commit = self.writer.last_commit();
            if last_commit.max(began).elapsed() >= STUCK_AFTER {
                return Err(Unhealthy::Stuck);
            }
            // The probe waits in a queue that moves. A busy server must not be taken out of its balancer.
            if last_commit > began {
                return earlier;
            }
        }
    }

    /// The one that is running or has just ended, or else a new one.
    fn current_probe(&self) -> Probe {
        let mut latest = lock(&self.health.latest);
        let earlier = match latest.as_ref().map(|probe| (probe, *probe.ended.borrow())) {
            None => Ok(()),
            Some((_, Some((verdict, at)))) if at.elapsed() >= VERDICT_LIFE => verdict,
            Some((running_or_recent, _)) => return running_or_recent.clone(),
        };
        let (sender, ended) = watch::channel(None);
        let work = probe(
            self.writer.clone(),
            self.readers.clone(),
            self.health.file.clone(),
        );
        // In a task of its own, so that no caller can cancel it.
        tokio::spawn(async move { sender.send_replace(Some((work.await, Instant::now()))) });
        latest
            .insert(Probe {
                began: Instant::now(),
                earlier,
                ended,
            })
            .clone()
    }
}

async fn probe(writer: Writer, readers: Pool, file: Option<(PathBuf, u64)>) -> Verdict {
    if let Some((path, inode)) = file {
        tokio::task::block_in_place(|| check_file(&path, inode))?;
    }
    let read_and_write = async {
        settings::get(&mut readers.acquire().await?, "pin").await?;
        let mut db = writer.begin().await?;
        // SQLite skips a write that changes nothing.
        let count = "INSERT INTO settings (name, value) VALUES ('health_checks', '1')
            ON CONFLICT (name) DO UPDATE SET value = CAST(CAST(settings.value AS BIGINT) + 1 AS TEXT)";
        sql!(count).execute(&mut db).await?;
        db.commit().await
    };
    read_and_write.await.map_err(|error| match error {
        Error::Full => Unhealthy::Full,
        Error::ReadOnly => Unhealthy::ReadOnly,
        Error::Closed => Unhealthy::Stopping,
        Error::Failed(cause) => {
            tracing::error!("the health check failed: {cause}");
            Unhealthy::Failed
        }
    })
}

fn check_file(path: &Path, inode: u64) -> Verdict {
    match path.metadata() {
        Ok(found) if found.ino() != inode => return Err(Unhealthy::Removed),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Err(Unhealthy::Removed);
        }
        _ => {}
    }
    match disk_of(path) {
        Some((free, _)) if free < MIN_FREE_BYTES => Err(Unhealthy::Full),
        _ => Ok(()),
    }
}

/// Some file systems give no sizes.
fn disk_of(path: &Path) -> Option<(u64, u64)> {
    let disk = nix::sys::statvfs::statvfs(path)
        .ok()
        .filter(|disk| disk.blocks() > 0)?;
    let free = if nix::unistd::geteuid().is_root() {
        disk.blocks_free()
    } else {
        disk.blocks_available()
    };
    let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
    Some((bytes(free), bytes(disk.blocks())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_transaction_that_never_ends_is_unhealthy_until_it_does() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::sqlite(&folder.path().join("db")).await.unwrap();
        let stuck = store.write().await.unwrap();
        assert_eq!(store.check_health().await, Err(Unhealthy::Stuck));
        stuck.commit().await.unwrap();
        assert_eq!(store.check_health().await, Ok(()));
    }
}
