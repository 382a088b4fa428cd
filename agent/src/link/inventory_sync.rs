//! Decides when the inventory is gathered, offers it to the server, and sends what that asks for.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use dialhome_shared::id::Sha256;
use dialhome_shared::inventory::{Kind, Offer};
use dialhome_shared::wire::ToServer;

use crate::inventory;
use crate::journal::Journal;
use crate::os::mutex::lock;

const EVERY: Duration = Duration::from_secs(3600);
/// Plans that follow one another closely are listed once.
const LEAST_GAP: Duration = Duration::from_secs(1);
const PART_BYTES: usize = 8 << 10;

/// It outlasts connections, so that a link which flaps costs no new lists.
static LATEST: Mutex<Latest> = Mutex::new(Latest {
    offer: None,
    gathered_at: None,
    packages_changed_at: None,
    is_due: false,
    is_gathering: false,
});

struct Latest {
    offer: Option<Offer>,
    gathered_at: Option<Instant>,
    packages_changed_at: Option<SystemTime>,
    is_due: bool,
    is_gathering: bool,
}

/// One connection's.
pub struct InventorySync {
    journal: Arc<Journal>,
    offered: Option<Offer>,
    /// What the server has asked for: the list, its digest, and whether the changes will do.
    wanted: Option<(Kind, Sha256, bool)>,
    sending: Option<BufReader<File>>,
}

/// After a plan, or when cloud-init has moved on.
pub fn mark_due() {
    lock(&LATEST).is_due = true;
}

/// Has the inventory gathered at once if a package database has been written. That costs a few `stat` calls.
pub fn look_at_packages() {
    let changed_at = inventory::packages_changed_at();
    let mut latest = lock(&LATEST);
    if std::mem::replace(&mut latest.packages_changed_at, changed_at) != changed_at {
        latest.gathered_at = None;
    }
}

impl InventorySync {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self {
            journal,
            offered: None,
            wanted: None,
            sending: None,
        }
    }

    pub fn note_want(&mut self, kind: &str, digest: Sha256, only_changes: bool) {
        self.wanted = Kind::named(kind).map(|kind| (kind, digest, only_changes));
        self.sending = None;
    }

    /// Whether there is something to do as soon as a little time has passed.
    pub fn is_waiting(&self) -> bool {
        lock(&LATEST).is_due
    }

    pub fn next_message(&mut self) -> Option<ToServer> {
        if self.sending.is_some() {
            return self.next_part();
        }
        let mut latest = lock(&LATEST);
        // The files are changing.
        if latest.is_gathering {
            return None;
        }
        let offer = latest.offer.as_ref();
        if let Some((kind, digest, only_changes)) = self.wanted.take()
            && offer.is_some_and(|offer| {
                offer
                    .lists
                    .iter()
                    .any(|list| list.kind == kind.as_str() && list.digest == Some(digest))
            })
        {
            let file = inventory::file(&self.journal.state.inventory(), kind, only_changes);
            self.sending = File::open(file).ok().map(BufReader::new);
            return self.next_part();
        }
        if !offer
            .zip(self.offered.as_ref())
            .is_some_and(|(new, old)| new.says_the_same_as(old))
            && offer.is_some()
        {
            self.offered.clone_from(&latest.offer);
            return latest
                .offer
                .clone()
                .map(|offer| ToServer::Inventory(Box::new(offer)));
        }
        if latest
            .gathered_at
            .is_none_or(|time| time.elapsed() >= if latest.is_due { LEAST_GAP } else { EVERY })
        {
            self.gather(&mut latest);
        }
        None
    }

    fn gather(&self, latest: &mut Latest) {
        let journal = Arc::clone(&self.journal);
        let work = move || {
            let offer = inventory::gather(&journal.state.inventory());
            let mut latest = lock(&LATEST);
            latest.offer = offer;
            latest.is_gathering = false;
            drop(latest);
            journal.wakeup.link.wake();
        };
        latest.is_due = false;
        latest.gathered_at = Some(Instant::now());
        latest.is_gathering = std::thread::Builder::new()
            .name("inventory".into())
            .spawn(work)
            .is_ok();
    }

    /// A file that cannot be read ends early, and the server finds that its digest is wrong.
    fn next_part(&mut self) -> Option<ToServer> {
        let mut text = String::new();
        let mut is_last = false;
        while !is_last && text.len() < PART_BYTES {
            is_last = !matches!(
                self.sending.as_mut().map(|file| file.read_line(&mut text)),
                Some(Ok(1..))
            );
        }
        self.sending.take_if(|_| is_last);
        Some(ToServer::InventoryPart { text, is_last })
    }
}
