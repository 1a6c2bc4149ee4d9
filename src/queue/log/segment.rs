//! A file of frames. Its name is its header, where no damage to its bytes can reach it:
//! `<number>-<first offset>-<queue id>-<salt>.v2.seg`. A pack has the number of the last segment
//! that it replaces, and the name ends in `-<number of the first>.v2.pack`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::Index;
use crate::queue::QueueError;

const FORMAT_VERSION: u32 = 2;
/// It follows the name of a pack that is being written.
pub(crate) const DRAFT_SUFFIX: &str = ".tmp";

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
    /// Blocks that replace the segments from this number up to its own.
    Pack {
        first_number: u64,
    },
    /// A part of the archive of sessions.
    Sessions,
}

pub(crate) struct Segment {
    pub(crate) name: SegmentName,
    pub(crate) path: PathBuf,
    pub(crate) index: Index,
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
        let version = suffix.strip_suffix(".seg").or(suffix.strip_suffix(".pack"));
        let version = version.and_then(|version| version.parse::<u32>().ok());
        if version > Some(FORMAT_VERSION) {
            return Err(QueueError::NewerFormat(dir.join(file_name)));
        }
        let mut fields = fields.split('-');
        let mut next = |radix| u64::from_str_radix(fields.next()?, radix).ok();
        let mut name = || {
            let (number, first_offset, queue_id, salt) =
                (next(10)?, next(10)?, next(16)?, next(16)?);
            let pack = Kind::Pack { first_number: next(10).unwrap_or(0).min(number) };
            let kinds = [Kind::OldLog, Kind::Log, pack, Kind::Sessions];
            let kind = kinds.into_iter().find(|kind| kind.suffix() == suffix)?;
            Some(Self { number, first_offset, queue_id, salt, kind })
        };
        let sane = |name: &Self| name.number.max(name.first_offset) < 1 << 63;
        Ok(name().filter(|name| sane(name) && name.file_name() == file_name))
    }

    pub(crate) fn is_pack(&self) -> bool {
        matches!(self.kind, Kind::Pack { .. })
    }

    /// The number of the first segment that it stands for.
    pub(crate) fn first_number(&self) -> u64 {
        if let Kind::Pack { first_number } = self.kind { first_number } else { self.number }
    }

    fn file_name(&self) -> String {
        let Self { number, first_offset, queue_id, salt, kind } = self;
        let first =
            if self.is_pack() { format!("-{:010}", self.first_number()) } else { String::new() };
        let suffix = kind.suffix();
        format!("{number:010}-{first_offset:020}-{queue_id:016x}-{salt:016x}{first}.v{suffix}")
    }
}

impl Kind {
    fn suffix(self) -> &'static str {
        match self {
            Self::OldLog => "1.seg",
            Self::Log => "2.seg",
            Self::Pack { .. } => "2.pack",
            Self::Sessions => "2.sessions",
        }
    }
}

impl Segment {
    pub(crate) fn new(dir: &Path, name: SegmentName) -> Self {
        Self { name, path: dir.join(name.file_name()), index: Index::new(name.first_offset) }
    }

    /// The same file under the name that it has until it is whole.
    pub(crate) fn draft(&self) -> Self {
        let mut path = self.path.clone().into_os_string();
        path.push(DRAFT_SUFFIX);
        Self { name: self.name, path: path.into(), index: Index::new(self.name.first_offset) }
    }

    /// Empties the index, which may have frames that are now cut off.
    pub(crate) fn forget_frames(&self) {
        self.index.clear(self.name.first_offset);
    }
}
