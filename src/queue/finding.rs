//! What can be wrong with the files of a queue.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

/// One thing that is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// Bytes that were synced are changed or gone. Readers get the offsets as a gap.
    Damaged {
        /// The segment.
        path: PathBuf,
        /// Where in it. Empty if the records are missing without a trace.
        bytes: Range<u64>,
        /// The records that are lost. Empty if the bytes held none.
        offsets: Range<u64>,
    },
    /// A write that a crash cut short, and nobody was told is stored. The next start removes it.
    Torn {
        /// The segment.
        path: PathBuf,
        /// Where in it.
        bytes: Range<u64>,
    },
    /// A cursor that is damaged or missing. Its consumer may get records again.
    Cursor(PathBuf),
    /// Records before the oldest segment that a consumer has not committed. It gets them as a gap.
    /// No file says whether retention deleted them or something else did.
    Gone {
        /// The consumer's cursor.
        path: PathBuf,
        /// The records.
        offsets: Range<u64>,
    },
    /// A queue that has cursors and no segment, and so has lost all its records.
    NoSegments(PathBuf),
}

impl Finding {
    /// Whether it is more than the normal trace of a crash.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Self::Torn { .. })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged { path, bytes, offsets } => {
                write!(f, "{}: ", path.display())?;
                match bytes.is_empty() {
                    true => write!(f, "data is missing after byte {}", bytes.start)?,
                    false => write!(f, "bytes {} to {} are damaged", bytes.start, bytes.end - 1)?,
                }
                match offsets.is_empty() {
                    true => write!(f, "; no record is lost"),
                    false => {
                        write!(f, "; offsets {} to {} are lost", offsets.start, offsets.end - 1)
                    }
                }
            }
            Self::Torn { path, bytes } => write!(
                f,
                "{}: bytes {} to {} are an unfinished write, unless something cut the file short; the next start removes them",
                path.display(),
                bytes.start,
                bytes.end - 1
            ),
            Self::Gone { path, offsets } => write!(
                f,
                "{}: offsets {} to {} are gone, and this consumer has not committed them; a segment is missing, or max_age or when_full = \"drop-oldest\" deleted them",
                path.display(),
                offsets.start,
                offsets.end - 1
            ),
            Self::NoSegments(dir) => write!(
                f,
                "{}: it has cursors and no segment; all its records are lost",
                dir.display()
            ),
            Self::Cursor(path) => {
                write!(
                    f,
                    "{}: damaged or missing; the consumer may get records again",
                    path.display()
                )
            }
        }
    }
}
