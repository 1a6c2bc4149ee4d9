//! A file of frames. Its name is its header, where no damage to its bytes can reach it:
//! `<number>-<first offset>-<queue id>-<salt>.v2.seg`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::Stamp;
use crate::queue::QueueError;
use crate::runtime::Lock;

const FORMAT_VERSION: u32 = 2;
const LANDMARK_SPACING: u64 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub(crate) number: u64,
    pub(crate) first_offset: u64,
    pub(crate) queue_id: u64,
    pub(crate) salt: u64,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A part of the log in format 1, which is read and never extended.
    OldLog,
    Log,
    /// A part of the archive of sessions.
    Sessions,
}

pub(crate) struct Segment {
    pub(crate) name: SegmentName,
    pub(crate) path: PathBuf,
    /// An index in memory of some frames' offsets and positions, filled in as frames are passed.
    landmarks: Lock<Vec<(u64, u64)>>,
}

/// A segment with its lengths at one moment.
#[derive(Clone)]
pub(crate) struct Listed {
    pub(crate) segment: Arc<Segment>,
    /// Readers go no further.
    pub(crate) len: u64,
    pub(crate) file_len: u64,
}

impl SegmentName {
    /// `None` for a file that is no segment.
    pub(crate) fn parse(dir: &Path, file_name: &str) -> Result<Option<Self>, QueueError> {
        let Some((fields, suffix)) = file_name.rsplit_once(".v") else { return Ok(None) };
        let version = suffix.strip_suffix(".seg").and_then(|version| version.parse::<u32>().ok());
        if version > Some(FORMAT_VERSION) {
            return Err(QueueError::NewerFormat(dir.join(file_name)));
        }
        let kind = [Kind::OldLog, Kind::Log, Kind::Sessions]
            .into_iter()
            .find(|kind| kind.suffix() == suffix);
        let mut fields = fields.split('-');
        let mut next = |radix| u64::from_str_radix(fields.next()?, radix).ok();
        let mut name = || {
            let (number, first_offset) = (next(10)?, next(10)?);
            Some(Self { number, first_offset, queue_id: next(16)?, salt: next(16)?, kind: kind? })
        };
        let sane = |name: &Self| name.number.max(name.first_offset) < 1 << 63;
        Ok(name().filter(|name| sane(name) && name.file_name() == file_name))
    }

    fn file_name(&self) -> String {
        let Self { number, first_offset, queue_id, salt, kind } = self;
        format!("{number:010}-{first_offset:020}-{queue_id:016x}-{salt:016x}.v{}", kind.suffix())
    }
}

impl Kind {
    fn suffix(self) -> &'static str {
        match self {
            Self::OldLog => "1.seg",
            Self::Log => "2.seg",
            Self::Sessions => "2.sessions",
        }
    }
}

impl Segment {
    pub(crate) fn new(dir: &Path, name: SegmentName) -> Self {
        Self { name, path: dir.join(name.file_name()), landmarks: Lock::default() }
    }

    /// May add a frame to the index. The frame must be durable.
    pub(crate) fn note(&self, frame: Stamp) {
        let mut landmarks = self.landmarks.lock();
        if frame.position >= landmarks.last().map_or(0, |last| last.1) + LANDMARK_SPACING {
            landmarks.push((frame.first_offset, frame.position));
        }
    }

    pub(crate) fn forget_from(&self, position: u64) {
        self.landmarks.lock().retain(|landmark| landmark.1 < position);
    }

    /// The position of a frame at or before the one that has `offset`.
    pub(crate) fn position_before(&self, offset: u64) -> u64 {
        let landmarks = self.landmarks.lock();
        let after = landmarks.partition_point(|landmark| landmark.0 <= offset);
        after.checked_sub(1).map_or(0, |index| landmarks[index].1)
    }
}
