//! A consumer's durable position: a file `<name>.cursor` of two blocks, overwritten in turn, so
//! that a commit needs no free space and a torn one leaves the one before. Each block starts with
//! these little-endian fields:
//!
//! ```text
//!  0 magic   4 CRC of bytes 8..56   8 format version   12 deleted
//! 16 generation (8)   24 position (8)   32 epoch (8)   40 time of the commit in µs (8)
//! 48 end of what polls have offered since the last seek (8)
//! ```

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use event_listener::Event;

use super::error::Doing;
use super::fs::{BLOCK, BLOCK_BYTES, Blocks, OpenMode, read_range};
use super::{QueueError, Storage};
use crate::Name;
use crate::clock::random_u64;
use crate::sync::Lock;
use crate::wire::v1::Lease;

const MAGIC: [u8; 4] = *b"\xACKCU";
const FORMAT_VERSION: u32 = 1;
const SLOT_BYTES: usize = 56;
/// The epoch of a cursor that was lost, which every lease fits.
const ANY_EPOCH: u64 = 0;
const NEVER_MOVED: u64 = u64::MAX;

pub(super) struct Cursor {
    path: PathBuf,
    /// Held for the length of a write, and taken before `now`.
    pen: Lock<Pen>,
    now: Lock<Now>,
    /// The lease may have been lost.
    pub(super) changed: Event,
    #[cfg(feature = "http")]
    pub(super) polled: super::polling::Polled,
}

struct Pen {
    generation: u64,
    next_block: u64,
    /// The file may be missing, or not durably listed in its directory.
    unsettled: bool,
}

#[derive(Clone, Copy, Default)]
struct Now {
    slot: Slot,
    holder: Option<u64>,
    closed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Slot {
    pub(super) generation: u64,
    /// The offset of the first entry that is not committed.
    pub(super) position: u64,
    /// Changes when an operator moves the consumer, which ends the leases given before.
    pub(super) epoch: u64,
    pub(super) committed_at_micros: u64,
    /// Where the furthest reply to a poll since the last seek ended. `None` if there was no seek.
    pub(super) offered: Option<u64>,
    pub(super) deleted: bool,
}

/// The consumer whose cursor a file is.
pub(super) fn owner(file_name: &str) -> Option<Name> {
    Name::new(file_name.strip_suffix(".cursor")?).ok()
}

pub(super) fn path(dir: &Path, consumer: &Name) -> PathBuf {
    dir.join(format!("{consumer}.cursor"))
}

/// Both blocks of a file, each `None` if it is damaged.
pub(super) fn read(storage: &Storage, path: &Path) -> Result<[Option<Slot>; 2], QueueError> {
    let file = match storage.fs.open(path, OpenMode::Read) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok([None; 2]),
        file => file.doing("open", path)?,
    };
    let bytes = read_range(&*file, &storage.pool, 0, 2 * BLOCK).doing("read", path)?;
    let slot = |start| Slot::parse(bytes.get(start..).unwrap_or_default(), path);
    Ok([slot(0)?, slot(BLOCK_BYTES)?])
}

/// Loads every consumer that has a file or is `logged`, and leaves in `logged` what the log must
/// still be told.
pub(super) fn recover(
    storage: &Storage,
    dir: &Path,
    with_files: Vec<Name>,
    logged: &mut BTreeMap<Name, bool>,
    first_offset: u64,
) -> Result<BTreeMap<Name, Arc<Cursor>>, QueueError> {
    let mut in_log = std::mem::take(logged);
    in_log.retain(|_, exists| *exists);
    for name in with_files {
        in_log.entry(name).or_insert(false);
    }
    let mut cursors = BTreeMap::new();
    for (name, is_logged) in in_log {
        let cursor = Cursor::new(dir, &name);
        let slots = read(storage, &cursor.path)?;
        let newest = slots.into_iter().flatten().max_by_key(|slot| slot.generation);
        if newest.is_some_and(|slot| slot.deleted) {
            logged.insert(name, false);
            continue;
        }
        if slots.contains(&None) {
            let path = &cursor.path;
            tracing::warn!(
                ?path,
                "a cursor is damaged or missing; its consumer may get records again"
            );
        }
        let slot = newest.unwrap_or(Slot { position: first_offset, ..Slot::default() });
        cursor.now.lock().slot = slot;
        // On a full disk the queue must open all the same.
        match cursor.settle(storage, slots, newest) {
            Err(error) if error.io_kind() != Some(ErrorKind::StorageFull) => return Err(error),
            _ => {}
        }
        if !is_logged {
            logged.insert(name.clone(), true);
        }
        cursors.insert(name, Arc::new(cursor));
    }
    Ok(cursors)
}

impl Cursor {
    fn new(dir: &Path, name: &Name) -> Self {
        let pen = Pen { generation: 0, next_block: 0, unsettled: true };
        Self {
            path: path(dir, name),
            pen: Lock::new(pen),
            now: Lock::default(),
            changed: Event::new(),
            #[cfg(feature = "http")]
            polled: Default::default(),
        }
    }

    pub(super) fn create(
        storage: &Storage,
        dir: &Path,
        name: &Name,
        position: u64,
    ) -> Result<Self, QueueError> {
        let cursor = Self::new(dir, name);
        // It must outrank what a deleted consumer of this name has left.
        let earlier = read(storage, &cursor.path)?.into_iter().flatten();
        cursor.pen.lock().generation = earlier.map(|slot| slot.generation).max().unwrap_or(0);
        cursor.begin_epoch(storage, position, None)?;
        Ok(cursor)
    }

    pub(super) fn slot(&self) -> Slot {
        self.now.lock().slot
    }

    pub(super) fn position(&self) -> u64 {
        self.slot().position
    }

    /// Ends the stream that has the consumer, and gives it to `holder`.
    pub(super) fn take_over(&self, holder: u64) -> Lease {
        let mut now = self.now.lock();
        now.holder = Some(holder);
        let lease = Lease { epoch: now.slot.epoch, holder };
        drop(now);
        self.changed.notify(usize::MAX);
        lease
    }

    /// After a restart nobody holds the consumer, and the first lease that is shown does. A lease
    /// with the holder 0 belongs to no stream, and ends only with its epoch.
    pub(super) fn check(&self, lease: Lease) -> Result<(), QueueError> {
        let mut now = self.now.lock();
        if now.closed {
            return Err(QueueError::Closed);
        }
        let same_epoch = now.slot.epoch == lease.epoch || now.slot.epoch == ANY_EPOCH;
        let current = same_epoch && !now.slot.deleted;
        if current && (lease.holder == 0 || *now.holder.get_or_insert(lease.holder) == lease.holder)
        {
            return Ok(());
        }
        Err(QueueError::TakenOver)
    }

    pub(super) fn commit(
        &self,
        storage: &Storage,
        lease: Lease,
        position: u64,
    ) -> Result<(), QueueError> {
        let mut pen = self.pen.lock();
        self.check(lease)?;
        if position <= self.position() {
            return Ok(());
        }
        let committed_at_micros = storage.clock.unix_micros();
        self.write(storage, &mut pen, Slot { position, committed_at_micros, ..self.slot() }, false)
    }

    /// Durably notes that a reply reaches up to `end`, for a consumer that has been moved.
    #[cfg(feature = "http")]
    pub(super) fn offer(
        &self,
        storage: &Storage,
        lease: Lease,
        end: u64,
    ) -> Result<(), QueueError> {
        let mut pen = self.pen.lock();
        self.check(lease)?;
        let slot = self.slot();
        let offered = slot.offered.map(|offered| offered.max(end));
        self.write(storage, &mut pen, Slot { offered, ..slot }, false)
    }

    pub(super) fn seek(&self, storage: &Storage, position: u64) -> Result<(), QueueError> {
        self.begin_epoch(storage, position, Some(position))
    }

    /// The file stays until the log has recorded the deletion, which a full disk may delay.
    pub(super) fn mark_deleted(&self, storage: &Storage) -> Result<(), QueueError> {
        self.rewrite(storage, |slot| Slot { deleted: true, ..slot })
    }

    /// Waits for a write in progress, and allows no other.
    pub(super) fn close(&self) {
        let _pen = self.pen.lock();
        self.now.lock().closed = true;
    }

    fn begin_epoch(
        &self,
        storage: &Storage,
        position: u64,
        offered: Option<u64>,
    ) -> Result<(), QueueError> {
        let epoch = random_u64(&*storage.clock).max(ANY_EPOCH + 1);
        self.rewrite(storage, |slot| Slot { position, epoch, offered, ..slot })
    }

    /// The cache may show a commit that the disk lacks. It is written again as it is, which cannot
    /// tear it, and only then may the other block be touched.
    fn settle(
        &self,
        storage: &Storage,
        slots: [Option<Slot>; 2],
        newest: Option<Slot>,
    ) -> Result<(), QueueError> {
        let pen = &mut *self.pen.lock();
        let Some(slot) = newest else { return self.write(storage, pen, self.slot(), true) };
        *pen = Pen {
            generation: slot.generation.saturating_sub(1),
            next_block: u64::from(slots[0] != newest),
            unsettled: false,
        };
        self.write(storage, pen, slot, false)?;
        if slots.contains(&None) { self.write(storage, pen, slot, false) } else { Ok(()) }
    }

    /// Writes both blocks, so that damage to one cannot bring back a later position.
    fn rewrite(
        &self,
        storage: &Storage,
        edit: impl FnOnce(Slot) -> Slot,
    ) -> Result<(), QueueError> {
        let mut pen = self.pen.lock();
        self.write(storage, &mut pen, edit(self.slot()), true)?;
        self.now.lock().holder = None;
        self.changed.notify(usize::MAX);
        Ok(())
    }

    fn write(
        &self,
        storage: &Storage,
        pen: &mut Pen,
        slot: Slot,
        both: bool,
    ) -> Result<(), QueueError> {
        pen.generation = pen.generation.saturating_add(1);
        let slot = Slot { generation: pen.generation, ..slot };
        let (first, count) = if both { (0, 2) } else { (pen.next_block, 1) };
        let mut blocks = Blocks::new(&storage.pool, count * BLOCK_BYTES);
        blocks.bytes().chunks_mut(BLOCK_BYTES).for_each(|block| slot.write(block));

        let path = &self.path;
        let file = storage.fs.open(path, OpenMode::Create).doing("open", path)?;
        file.write_at(blocks.bytes(), first * BLOCK).doing("write", path)?;
        file.sync().doing("sync", path)?;
        if let Some(dir) = path.parent().filter(|_| pen.unsettled) {
            storage.sync_dir(dir)?;
        }
        (pen.unsettled, pen.next_block) = (false, 1 - first);
        self.now.lock().slot = slot;
        Ok(())
    }
}

impl Slot {
    fn write(&self, block: &mut [u8]) {
        block.fill(0);
        let mut fields = &mut block[8..SLOT_BYTES];
        fields.put_u32_le(FORMAT_VERSION);
        fields.put_u32_le(self.deleted.into());
        let offered = self.offered.unwrap_or(NEVER_MOVED);
        for field in [self.generation, self.position, self.epoch, self.committed_at_micros, offered]
        {
            fields.put_u64_le(field);
        }
        let crc = crc32fast::hash(&block[8..SLOT_BYTES]);
        block[..4].copy_from_slice(&MAGIC);
        block[4..8].copy_from_slice(&crc.to_le_bytes());
    }

    fn parse(block: &[u8], path: &Path) -> Result<Option<Self>, QueueError> {
        let Some(mut fields) = block.get(..SLOT_BYTES).and_then(|slot| slot.strip_prefix(&MAGIC))
        else {
            return Ok(None);
        };
        if fields.get_u32_le() != crc32fast::hash(fields) {
            return Ok(None);
        }
        if fields.get_u32_le() > FORMAT_VERSION {
            return Err(QueueError::NewerFormat(path.into()));
        }
        let deleted = fields.get_u32_le() != 0;
        let [generation, position, epoch, committed_at_micros, offered] =
            [(); 5].map(|()| fields.get_u64_le());
        let offered = (offered != NEVER_MOVED).then_some(offered);
        let slot = Self { generation, position, epoch, committed_at_micros, offered, deleted };
        Ok((position < 1 << 63).then_some(slot))
    }
}
