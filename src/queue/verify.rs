//! Checks a queue's files without changing them.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::error::Doing;
use super::fs::{OpenMode, read_range};
use super::recovery::{Contents, Hole, Survey, survey_last};
use super::shared::Listed;
use super::{QueueError, Storage, cursor};

const STEP_BYTES: u64 = 1 << 20;

/// What [`verify`] found in one queue.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many segments there are.
    pub segments: usize,
    /// How many records can be read.
    pub records: u64,
    /// All that is wrong, in the order of the files.
    pub findings: Vec<Finding>,
}

/// One thing that is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// No file says whether `drop-oldest` deleted them or something else did.
    Gone {
        /// The consumer's cursor.
        path: PathBuf,
        /// The records.
        offsets: Range<u64>,
    },
    /// A queue that has cursors and no segment, and so has lost all its records.
    NoSegments(PathBuf),
}

/// Reads every frame and cursor of the queue in `dir`, which no process may have open. It blocks.
pub fn verify(storage: &Storage, dir: &Path) -> Result<Report, QueueError> {
    let _lock = storage.lock_queue(dir)?;
    let Contents { segments, archive, consumers, .. } = Contents::list(storage, dir)?;
    let mut report = Report { segments: segments.len(), ..Report::default() };
    if segments.is_empty() && !consumers.is_empty() {
        report.findings.push(Finding::NoSegments(dir.into()));
    }
    let first_offset = segments.front().map_or(0, |oldest| oldest.segment.name.first_offset);
    let mut logged = Default::default();
    let mut end = None;
    for (index, listed) in segments.iter().enumerate() {
        let path = &listed.segment.path;
        let next_offset = segments.get(index + 1).map(|next| next.segment.name.first_offset);
        let mut survey = match next_offset {
            Some(_) => Survey::of(storage, &listed.segment, listed.len)?,
            None => survey_last(storage, listed)?,
        };
        let rest = survey.end..end_of_content(storage, listed, survey.end)?;
        let missing = survey.end_offset..next_offset.unwrap_or(survey.end_offset);
        if next_offset.is_some() && !(rest.is_empty() && missing.is_empty()) {
            survey.holes.push(Hole { bytes: rest.clone(), offsets: missing });
        }
        let damaged =
            |Hole { bytes, offsets }| Finding::Damaged { path: path.clone(), bytes, offsets };
        report.findings.extend(survey.holes.into_iter().map(damaged));
        if next_offset.is_none() && !rest.is_empty() {
            report.findings.push(Finding::Torn { path: path.clone(), bytes: rest });
        }
        report.records += survey.records;
        logged = survey.ledger.consumers;
        end = Some((path, survey.end, survey.end_offset));
    }
    for Listed { segment, len, .. } in &archive {
        let Survey { holes, vouched, .. } = Survey::of(storage, segment, *len)?;
        for Hole { bytes, .. } in holes.into_iter().filter(|hole| hole.bytes.start < vouched) {
            let path = segment.path.clone();
            report.findings.push(Finding::Damaged { path, bytes, offsets: 0..0 });
        }
    }

    logged.extend(consumers.into_iter().map(|name| (name, true)));
    let mut committed = 0;
    for (name, _) in logged.iter().filter(|(_, exists)| **exists) {
        let path = cursor::path(dir, name);
        let slots = cursor::read(storage, &path)?;
        committed = slots.iter().flatten().map(|slot| slot.position).fold(committed, u64::max);
        let newest = slots.iter().flatten().max_by_key(|slot| slot.generation);
        if let Some(slot) = newest.filter(|slot| !slot.deleted && slot.position < first_offset) {
            report
                .findings
                .push(Finding::Gone { path: path.clone(), offsets: slot.position..first_offset });
        }
        if slots.contains(&None) {
            report.findings.push(Finding::Cursor(path));
        }
    }
    if let Some((path, end, end_offset)) = end.filter(|end| end.2 < committed) {
        let (path, offsets) = (path.clone(), end_offset..committed);
        report.findings.push(Finding::Damaged { path, bytes: end..end, offsets });
    }
    Ok(report)
}

/// Where the zeros at the end of a segment begin, which are space taken ahead of need.
fn end_of_content(storage: &Storage, listed: &Listed, from: u64) -> Result<u64, QueueError> {
    let (path, mut end) = (&listed.segment.path, from);
    let file = storage.fs.open(path, OpenMode::Read).doing("open", path)?;
    for start in (from..listed.len).step_by(STEP_BYTES as usize) {
        let bytes =
            read_range(&*file, &storage.pool, start, start + STEP_BYTES).doing("read", path)?;
        end = bytes.iter().rposition(|&byte| byte != 0).map_or(end, |last| start + last as u64 + 1);
    }
    Ok(end)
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
                "{}: offsets {} to {} are gone, and this consumer has not committed them; a segment is missing, or when_full = \"drop-oldest\" deleted them",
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
