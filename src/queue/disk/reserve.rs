//! A file that only takes up space, and gives it up when the disk has no other.
//!
//! Freeing space takes some first: a commit needs a new block on a copy-on-write file system, and
//! the newest segment can go only once another has been started.

use std::io;
use std::path::{Path, PathBuf};

use super::fs::{BLOCK, Blocks, OpenMode};
use super::storage::Storage;
use crate::queue::QueueError;
use crate::runtime::{Lock, random_u64};

pub(crate) const FILE_NAME: &str = ".reserve";
const STEP_BYTES: u64 = 1 << 20;

pub(crate) struct Reserve {
    storage: Storage,
    path: PathBuf,
    len: Lock<u64>,
}

impl Reserve {
    /// `len` is the size that the file has.
    pub(crate) fn new(storage: &Storage, dir: &Path, len: u64) -> Self {
        Self {
            storage: storage.clone(),
            path: dir.join(FILE_NAME),
            len: Lock::new(len / BLOCK * BLOCK),
        }
    }

    /// Shrinks to `bytes`, or grows to that if the disk can spare twice as much. After a failure, the
    /// next call goes on.
    pub(crate) fn resize(&self, bytes: u64) {
        let (len, bytes) = (&mut *self.len.lock(), bytes.next_power_of_two());
        let free = || self.path.parent().map_or(0, |dir| self.storage.free_space(dir));
        if *len > bytes && self.cut_to(bytes).is_ok() {
            *len = bytes;
        }
        if *len >= bytes || free() < 2 * bytes {
            return;
        }
        let Ok(file) = self.storage.fs.open(&self.path, OpenMode::Create) else { return };
        // A file system that compresses would store zeros in no space at all.
        let mut noise = fastrand::Rng::with_seed(random_u64(&*self.storage.clock));
        while *len < bytes {
            let step = (bytes - *len).min(STEP_BYTES);
            let mut blocks = Blocks::new(&self.storage.pool, step as usize);
            noise.fill(blocks.bytes());
            if file.write_at(blocks.bytes(), *len).and_then(|()| file.sync()).is_err() {
                return;
            }
            *len += step;
        }
    }

    /// Repeats `work` while it fails for lack of space, giving up half of what is left each time.
    /// The other half stays, since another program may take what is freed.
    pub(crate) fn spend_on<T>(
        &self,
        mut work: impl FnMut() -> Result<T, QueueError>,
    ) -> Result<T, QueueError> {
        loop {
            match work() {
                Err(error) if error.is_out_of_space() && self.halve() => {}
                result => return result,
            }
        }
    }

    fn halve(&self) -> bool {
        let len = &mut *self.len.lock();
        let half = *len / 2 / BLOCK * BLOCK;
        if *len == 0 || self.cut_to(half).is_err() {
            return false;
        }
        tracing::warn!(path = ?self.path, bytes = *len - half, "the disk is full; giving up reserved space");
        *len = half;
        true
    }

    fn cut_to(&self, len: u64) -> io::Result<()> {
        let file = self.storage.fs.open(&self.path, OpenMode::Write)?;
        file.truncate(len)?;
        // It only hurries the freeing, and may itself lack the space.
        let _ = file.sync();
        Ok(())
    }
}
