//! The end of the log: one write and one sync for a group of frames, and the way back from a
//! failed one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::{Body, Stamp};
use super::segment::{Kind, Segment, SegmentName};
use crate::queue::disk::fs::{BLOCK, Blocks, read_range};
use crate::queue::error::Doing;
use crate::queue::{BLOCK_BYTES, File, OpenMode, QueueError, Storage};
use crate::runtime::random_u64;

/// A write this small also preallocates zeros, since overwriting blocks halves the time of a sync.
pub(crate) const SMALL_WRITE_BYTES: usize = 32 << 10;
const MAX_PREALLOCATION: u64 = 1 << 20;
/// A large atomic append goes to the file in parts of about this size, before its one sync.
const WRITE_BYTES: usize = 4 << 20;
const REWRITE_STEP: u64 = 1 << 20;

pub(crate) struct Log {
    storage: Storage,
    dir: PathBuf,
    /// Open only while there is work, so that an idle queue takes no descriptor.
    file: Option<Box<dyn File>>,
    pub(crate) segment: Arc<Segment>,
    /// The synced frames end here.
    pub(crate) len: u64,
    pub(crate) file_len: u64,
    pub(crate) next_offset: u64,
    /// The bytes of the last, partial block, which the next write repeats.
    tail: Vec<u8>,
    debris: Option<Debris>,
}

/// What a failed write may have left on disk. It is removed first, or recovery would accept it.
enum Debris {
    AfterTheEnd,
    HalfMadeSegment(PathBuf),
}

impl Log {
    /// Opens the last segment, whose frames end at `len`, and makes exactly those durable.
    pub(crate) fn resume(
        storage: &Storage,
        dir: PathBuf,
        segment: Arc<Segment>,
        (vouched, len): (u64, u64),
        next_offset: u64,
    ) -> Result<Self, QueueError> {
        let path = &segment.path;
        let file = storage.fs.open(path, OpenMode::Create).doing("open", path)?;
        let read = |start, end| read_range(&*file, &storage.pool, start, end).doing("read", path);
        // After a failed sync the cache shows bytes that the disk lacks, and no sync writes them.
        for start in (vouched - vouched % BLOCK..len).step_by(REWRITE_STEP as usize) {
            let bytes = read(start, len.min(start + REWRITE_STEP))?;
            let mut blocks = Blocks::new(&storage.pool, bytes.len());
            let (same, padding) = blocks.bytes().split_at_mut(bytes.len());
            same.copy_from_slice(&bytes);
            padding.fill(0);
            file.write_at(blocks.bytes(), start).doing("write", path)?;
        }
        let tail = read(len - len % BLOCK, len)?.to_vec();
        let (storage, file, debris) = (storage.clone(), Some(file), Some(Debris::AfterTheEnd));
        let mut log =
            Self { storage, dir, file, segment, len, file_len: len, next_offset, tail, debris };
        log.repair()?;
        log.storage.sync_dir(&log.dir)?;
        Ok(log)
    }

    /// Makes an empty file, which is durable once it has frames and its directory is synced.
    pub(crate) fn create(
        storage: &Storage,
        dir: &Path,
        segment: Arc<Segment>,
    ) -> Result<Self, QueueError> {
        let file =
            storage.fs.open(&segment.path, OpenMode::Create).doing("create", &segment.path)?;
        Ok(Self {
            storage: storage.clone(),
            dir: dir.into(),
            file: Some(file),
            next_offset: segment.name.first_offset,
            segment,
            len: 0,
            file_len: 0,
            tail: Vec::new(),
            debris: None,
        })
    }

    /// Makes the frames durable. It may preallocate up to `spare` more bytes.
    pub(crate) fn append(
        &mut self,
        frames: &[Body],
        uptime_ms: u64,
        spare: u64,
    ) -> Result<(), QueueError> {
        self.repair()?;
        self.file()?;
        self.debris = Some(Debris::AfterTheEnd);
        let (position, first_offset) = (self.len, self.next_offset);
        let mut next = Stamp { position, first_offset, synced: self.len, uptime_ms };
        let (mut headers, mut tail) = (Vec::with_capacity(frames.len()), self.tail.clone());
        let (mut rest, mut file_len) = (frames, self.file_len);
        while !rest.is_empty() {
            let (mut count, mut used) = (0, tail.len());
            while count < rest.len() && used < WRITE_BYTES {
                (count, used) = (count + 1, used + rest[count].frame_len());
            }
            let start = next.position - tail.len() as u64;
            let ahead = match start + used as u64 > file_len && used < SMALL_WRITE_BYTES {
                true => self.len.min(MAX_PREALLOCATION).min(spare) / BLOCK * BLOCK,
                false => 0,
            };
            let mut blocks = Blocks::new(&self.storage.pool, used + ahead as usize);
            let bytes = blocks.bytes();
            bytes[..tail.len()].copy_from_slice(&tail);
            bytes[used..].fill(0);
            for frame in &rest[..count] {
                let (at, len) = ((next.position - start) as usize, frame.frame_len());
                headers.push(frame.write(self.segment.name.salt, next, &mut bytes[at..at + len]));
                next.position += len as u64;
                next.first_offset += u64::from(frame.count());
            }
            self.file()?.write_at(bytes, start).doing("write", &self.segment.path)?;
            bytes[used - used % BLOCK_BYTES..used].clone_into(&mut tail);
            (rest, file_len) = (&rest[count..], file_len.max(start + bytes.len() as u64));
        }
        self.file()?.sync().doing("sync", &self.segment.path)?;
        self.debris = None;

        for (header, frame) in headers.iter().zip(frames) {
            self.segment.index.note(header, Some(frame));
        }
        (self.len, self.next_offset) = (next.position, next.first_offset);
        (self.file_len, self.tail) = (file_len, tail);
        Ok(())
    }

    /// Goes on in a new segment, which `snapshot` opens.
    pub(crate) fn roll(&mut self, snapshot: &[Body], uptime_ms: u64) -> Result<(), QueueError> {
        self.repair()?;
        let name = SegmentName {
            number: self.segment.name.number + 1,
            first_offset: self.next_offset,
            salt: random_u64(&*self.storage.clock),
            kind: Kind::Log,
            ..self.segment.name
        };
        let segment = Arc::new(Segment::new(&self.dir, name));
        self.debris = Some(Debris::HalfMadeSegment(segment.path.clone()));
        let mut next = Self::create(&self.storage, &self.dir, segment)?;
        next.append(snapshot, uptime_ms, 0)?;
        self.storage.sync_dir(&self.dir)?;
        *self = next;
        Ok(())
    }

    /// Once this succeeds, the disk holds what was acknowledged and nothing else.
    pub(crate) fn repair(&mut self) -> Result<(), QueueError> {
        match &self.debris {
            None => {}
            Some(Debris::HalfMadeSegment(path)) => self.storage.remove(&self.dir, path)?,
            Some(Debris::AfterTheEnd) => {
                let len = self.len;
                self.file()?.truncate(len).doing("truncate", &self.segment.path)?;
                self.file_len = len;
                self.file()?.sync().doing("sync", &self.segment.path)?;
            }
        }
        self.debris = None;
        Ok(())
    }

    /// Closes the file until the next write.
    pub(crate) fn rest(&mut self) {
        self.file = None;
    }

    fn file(&mut self) -> Result<&dyn File, QueueError> {
        let path = &self.segment.path;
        let open = || self.storage.fs.open(path, OpenMode::Write).doing("open", path);
        let file = self.file.take().map_or_else(open, Ok)?;
        Ok(&**self.file.insert(file))
    }
}
