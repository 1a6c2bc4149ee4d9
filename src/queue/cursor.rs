//! A consumer's durable position: a file `<name>.cursor` of two blocks, overwritten in turn, so
//! that a commit does not grow the file and a torn one leaves the one before. Each block starts
//! with these little-endian fields, of which format 1 has the first 56 bytes:
//!
//! ```text
//!  0 magic   4 CRC of bytes 8..56   8 format version   12 deleted
//! 16 generation (8)   24 position (8)   32 epoch (8)   40 time of the commit in µs (8)
//! 48 end of what polls have delivered since the last seek (8)
//! 56 CRC of what follows   60 length of the checkpoint   64 the checkpoint
//! ```

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, BufMut, Bytes};
use event_listener::Event;

use super::error::Doing;
use super::fs::{BLOCK, BLOCK_BYTES, Blocks, OpenMode, read_range};
use super::reserve::Reserve;
use super::{QueueError, Storage};
use crate::Name;
use crate::clock::random_u64;
use crate::sync::Lock;
use crate::wire::v1::Lease;

const MAGIC: [u8; 4] = *b"\xACKCU";
const FORMAT_VERSION: u32 = 2;
const SLOT_BYTES: usize = 56;
/// With it, a block's content still fits one sector.
pub(crate) const MAX_CHECKPOINT_BYTES: usize = 448;
/// The epoch of a cursor that was lost, which every lease fits.
const ANY_EPOCH: u64 = 0;
/// In format 1, what stands for `delivered` until the first seek.
const NEVER_MOVED: u64 = u64::MAX;
/// The holder that all polls share. No stream has it.
pub(super) const POLLS: u64 = 0;

pub(super) struct Cursor {
    name: Name,
    path: PathBuf,
    /// Held for the length of a write, and taken before `now`.
    pen: Lock<Pen>,
    now: Lock<Now>,
    /// The lease may have been lost, or its stream has ended.
    pub(super) changed: Event,
    pub(super) polled: super::polling::Polled,
}

/// A stream's hold on a consumer, which keeps polls out until it is dropped.
pub(super) struct Hold {
    pub(super) cursor: Arc<Cursor>,
    pub(super) lease: Lease,
    /// Is set when the lease ends, so that a stream need take no lock to look.
    pub(super) is_revoked: Arc<AtomicBool>,
}

/// Which blocks a write goes to.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    Both,
    Next,
    /// The other block stays the one that a crash can rely on.
    NextUnsynced,
}

struct Pen {
    generation: u64,
    next_block: u64,
    /// The file may be missing, or not durably listed in its directory.
    unsettled: bool,
}

#[derive(Default)]
struct Now {
    slot: Slot,
    /// `None` after a restart or a seek.
    holder: Option<u64>,
    /// The holder's. A reconnect may come before the old call has ended.
    streams: usize,
    is_revoked: Arc<AtomicBool>,
    closed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Slot {
    pub(super) generation: u64,
    /// The offset of the first entry that is not committed.
    pub(super) position: u64,
    /// Changes when an operator moves the consumer, which ends the leases given before.
    pub(super) epoch: u64,
    pub(super) committed_at_micros: u64,
    /// Where the furthest reply to a poll since the last seek ended.
    pub(super) delivered: u64,
    /// What the consumer stored along with its last commit.
    pub(super) checkpoint: Bytes,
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
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok([None, None]),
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
    reserve: &Reserve,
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
        let newest = slots.iter().flatten().max_by_key(|slot| slot.generation);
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
        let slot = newest.cloned().unwrap_or(Slot { position: first_offset, ..Slot::default() });
        cursor.now.lock().slot = slot;
        // On a full disk the queue must open all the same.
        match reserve.spend_on(|| cursor.settle(storage, &slots, newest)) {
            Err(error) if !error.is_out_of_space() => return Err(error),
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
            name: name.clone(),
            path: path(dir, name),
            pen: Lock::new(pen),
            now: Lock::default(),
            changed: Event::new(),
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
        cursor.seek(storage, position)?;
        Ok(cursor)
    }

    pub(super) fn slot(&self) -> Slot {
        self.now.lock().slot.clone()
    }

    pub(super) fn position(&self) -> u64 {
        self.now.lock().slot.position
    }

    /// Ends the stream that has the consumer, and gives it to `holder`.
    pub(super) fn take_over(&self, holder: u64) -> Lease {
        Lease { epoch: self.hand_to(Some(holder)), holder }
    }

    pub(super) fn hold(self: &Arc<Self>, lease: Lease) -> Result<Hold, QueueError> {
        let mut now = self.now.lock();
        self.admit(&mut now, lease)?;
        now.streams += 1;
        Ok(Hold { cursor: self.clone(), lease, is_revoked: now.is_revoked.clone() })
    }

    /// Whether `lease` may read and commit now.
    pub(super) fn check(&self, lease: Lease) -> Result<(), QueueError> {
        self.admit(&mut self.now.lock(), lease)
    }

    /// A `checkpoint` replaces the stored one.
    pub(super) fn commit(
        &self,
        storage: &Storage,
        lease: Lease,
        position: u64,
        checkpoint: Option<Bytes>,
    ) -> Result<(), QueueError> {
        let mut pen = self.pen.lock();
        let slot = {
            let mut now = self.now.lock();
            self.admit(&mut now, lease)?;
            let is_same = checkpoint.as_ref().is_none_or(|new| *new == now.slot.checkpoint);
            if position <= now.slot.position && is_same {
                return Ok(());
            }
            // A stream that is away must not come back to a position that polls have moved.
            now.holder = Some(lease.holder);
            now.slot.clone()
        };
        let checkpoint = checkpoint.unwrap_or(slot.checkpoint);
        let committed_at_micros = storage.clock.unix_micros();
        let slot = match position > slot.position {
            true => Slot { position, committed_at_micros, checkpoint, ..slot },
            false => Slot { checkpoint, ..slot },
        };
        self.write(storage, &mut pen, slot, Write::Next)
    }

    /// Notes that a reply to a poll reaches up to `end`. The note outlives the process, and is
    /// synced only with the next commit: losing it costs a client no more than another poll.
    pub(super) fn deliver(
        &self,
        storage: &Storage,
        lease: Lease,
        end: u64,
    ) -> Result<(), QueueError> {
        let mut pen = self.pen.lock();
        self.check(lease)?;
        let slot = self.slot();
        let slot = Slot { delivered: slot.delivered.max(end), ..slot };
        // Reading must go on while the disk takes nothing.
        if self.write(storage, &mut pen, slot.clone(), Write::NextUnsynced).is_err() {
            self.now.lock().slot = slot;
        }
        Ok(())
    }

    pub(super) fn seek(&self, storage: &Storage, position: u64) -> Result<(), QueueError> {
        let epoch = random_u64(&*storage.clock).max(ANY_EPOCH + 1);
        self.rewrite(storage, |slot| Slot { position, epoch, delivered: position, ..slot })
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

    /// After a restart nobody holds the consumer, and the first stream that shows a lease does.
    fn admit(&self, now: &mut Now, lease: Lease) -> Result<(), QueueError> {
        let is_same_epoch = now.slot.epoch == lease.epoch || now.slot.epoch == ANY_EPOCH;
        match lease.holder {
            _ if now.closed => Err(QueueError::Closed),
            _ if !is_same_epoch || now.slot.deleted => Err(QueueError::TakenOver),
            POLLS if now.streams > 0 => {
                Err(QueueError::Held { consumer: self.name.clone(), holder: "a stream" })
            }
            POLLS => Ok(()),
            holder if *now.holder.get_or_insert(holder) == holder => Ok(()),
            _ => Err(QueueError::TakenOver),
        }
    }

    /// Revokes the present lease, and returns the epoch.
    fn hand_to(&self, holder: Option<u64>) -> u64 {
        let mut now = self.now.lock();
        std::mem::take(&mut now.is_revoked).store(true, Ordering::Relaxed);
        (now.holder, now.streams) = (holder, 0);
        let epoch = now.slot.epoch;
        drop(now);
        self.changed.notify(usize::MAX);
        epoch
    }

    /// The cache may show a commit that the disk lacks. It is written again as it is, which cannot
    /// tear it, and only then may the other block be touched.
    fn settle(
        &self,
        storage: &Storage,
        slots: &[Option<Slot>; 2],
        newest: Option<&Slot>,
    ) -> Result<(), QueueError> {
        let pen = &mut *self.pen.lock();
        let Some(slot) = newest else { return self.write(storage, pen, self.slot(), Write::Both) };
        *pen = Pen {
            generation: slot.generation.saturating_sub(1),
            next_block: u64::from(slots[0].as_ref() != newest),
            unsettled: false,
        };
        let mut writes = 0..1 + u8::from(slots.contains(&None));
        writes.try_for_each(|_| self.write(storage, pen, slot.clone(), Write::Next))
    }

    /// Writes both blocks, so that damage to one cannot bring back a later position.
    fn rewrite(
        &self,
        storage: &Storage,
        edit: impl FnOnce(Slot) -> Slot,
    ) -> Result<(), QueueError> {
        let mut pen = self.pen.lock();
        self.write(storage, &mut pen, edit(self.slot()), Write::Both)?;
        self.hand_to(None);
        Ok(())
    }

    fn write(
        &self,
        storage: &Storage,
        pen: &mut Pen,
        slot: Slot,
        how: Write,
    ) -> Result<(), QueueError> {
        pen.generation = pen.generation.saturating_add(1);
        let slot = Slot { generation: pen.generation, ..slot };
        let (first, count) = if how == Write::Both { (0, 2) } else { (pen.next_block, 1) };
        let mut blocks = Blocks::new(&storage.pool, count * BLOCK_BYTES);
        blocks.bytes().chunks_mut(BLOCK_BYTES).for_each(|block| slot.write(block));

        let path = &self.path;
        let file = storage.fs.open(path, OpenMode::Create).doing("open", path)?;
        file.write_at(blocks.bytes(), first * BLOCK).doing("write", path)?;
        if how != Write::NextUnsynced {
            file.sync().doing("sync", path)?;
            if let Some(dir) = path.parent().filter(|_| pen.unsettled) {
                storage.sync_dir(dir)?;
            }
            (pen.unsettled, pen.next_block) = (false, 1 - first);
        }
        self.now.lock().slot = slot;
        Ok(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut now = self.cursor.now.lock();
        now.streams -= usize::from(Arc::ptr_eq(&now.is_revoked, &self.is_revoked));
        drop(now);
        self.cursor.changed.notify(usize::MAX);
    }
}

impl Slot {
    fn write(&self, block: &mut [u8]) {
        block.fill(0);
        let (fixed, rest) = block.split_at_mut(SLOT_BYTES);
        let mut fields = &mut fixed[8..];
        fields.put_u32_le(FORMAT_VERSION);
        fields.put_u32_le(self.deleted.into());
        let Self { generation, position, epoch, committed_at_micros, delivered, .. } = *self;
        for field in [generation, position, epoch, committed_at_micros, delivered] {
            fields.put_u64_le(field);
        }
        let crc = crc32fast::hash(&fixed[8..]);
        fixed[..4].copy_from_slice(&MAGIC);
        fixed[4..8].copy_from_slice(&crc.to_le_bytes());

        let sized = [&(self.checkpoint.len() as u32).to_le_bytes(), &self.checkpoint[..]].concat();
        let mut rest = rest;
        rest.put_u32_le(crc32fast::hash(&sized));
        rest.put_slice(&sized);
    }

    fn parse(block: &[u8], path: &Path) -> Result<Option<Self>, QueueError> {
        let Some(mut fields) = block.get(..SLOT_BYTES).and_then(|slot| slot.strip_prefix(&MAGIC))
        else {
            return Ok(None);
        };
        if fields.get_u32_le() != crc32fast::hash(fields) {
            return Ok(None);
        }
        let checkpoint = match fields.get_u32_le() {
            FORMAT_VERSION => parse_checkpoint(&block[SLOT_BYTES..]),
            ..FORMAT_VERSION => Some(Bytes::new()),
            _ => return Err(QueueError::NewerFormat(path.into())),
        };
        let deleted = fields.get_u32_le() != 0;
        let [generation, position, epoch, committed_at_micros, delivered] =
            [(); 5].map(|()| fields.get_u64_le());
        let delivered = if delivered == NEVER_MOVED { position } else { delivered };
        Ok(checkpoint.filter(|_| position < 1 << 63).map(|checkpoint| Self {
            generation,
            position,
            epoch,
            committed_at_micros,
            delivered,
            checkpoint,
            deleted,
        }))
    }
}

fn parse_checkpoint(bytes: &[u8]) -> Option<Bytes> {
    let (crc, sized) = bytes.split_first_chunk()?;
    let len = u32::from_le_bytes(*sized.first_chunk()?) as usize;
    let sized = sized.get(..4 + len).filter(|_| len <= MAX_CHECKPOINT_BYTES)?;
    (u32::from_le_bytes(*crc) == crc32fast::hash(sized))
        .then(|| Bytes::copy_from_slice(&sized[4..]))
}
