//! A copy of a node's disk, taken at any moment as a file system's snapshot is, and its restore.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ackline::testing::MemoryDisk;

#[derive(Default)]
pub(crate) struct Backup {
    /// Until one is taken, a restore wipes the disk.
    snapshot: Mutex<MemoryDisk>,
    /// How many entries the oracle knew of then. Later ones in the snapshot may be from a write that
    /// the original went on to lose.
    known: AtomicU64,
    is_due: AtomicBool,
    news: Mutex<Option<u64>>,
    was_restored: AtomicBool,
}

impl Backup {
    pub(crate) fn take(&self, disk: &MemoryDisk, known: u64) {
        self.known.store(known, Relaxed);
        *self.snapshot.lock().unwrap() = disk.snapshot();
    }

    /// Has the disk restored before the agent's next start.
    pub(crate) fn order_restore(&self) {
        self.is_due.store(true, Relaxed);
    }

    pub(crate) fn restore_if_due(&self, disk: &MemoryDisk) {
        if self.is_due.swap(false, Relaxed) {
            disk.restore(&self.snapshot.lock().unwrap());
            *self.news.lock().unwrap() = Some(self.known.load(Relaxed));
            self.was_restored.store(true, Relaxed);
        }
    }

    /// How many entries a restore has left for certain, once for each.
    pub(crate) fn take_news(&self) -> Option<u64> {
        self.news.lock().unwrap().take()
    }

    /// Whether the oracle still describes the history before the last restore.
    pub(crate) fn has_news(&self) -> bool {
        self.news.lock().unwrap().is_some()
    }

    pub(crate) fn was_restored(&self) -> bool {
        self.was_restored.load(Relaxed)
    }
}
