//! A copy of a node's disk, taken at any moment as a file system's snapshot is, and its restore.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ackline::testing::MemoryDisk;

#[derive(Default)]
pub(crate) struct Backup {
    /// Until one is taken, a restore wipes the disk.
    snapshot: Mutex<MemoryDisk>,
    is_due: AtomicBool,
    /// The disk has been restored, and the oracle has not heard of it.
    is_fresh: AtomicBool,
    was_restored: AtomicBool,
}

impl Backup {
    pub(crate) fn take(&self, disk: &MemoryDisk) {
        *self.snapshot.lock().unwrap() = disk.snapshot();
    }

    /// Has the disk restored before the agent's next start.
    pub(crate) fn order_restore(&self) {
        self.is_due.store(true, Relaxed);
    }

    pub(crate) fn restore_if_due(&self, disk: &MemoryDisk) {
        if self.is_due.swap(false, Relaxed) {
            disk.restore(&self.snapshot.lock().unwrap());
            self.is_fresh.store(true, Relaxed);
            self.was_restored.store(true, Relaxed);
        }
    }

    pub(crate) fn take_news(&self) -> bool {
        self.is_fresh.swap(false, Relaxed)
    }

    pub(crate) fn was_restored(&self) -> bool {
        self.was_restored.load(Relaxed)
    }
}
