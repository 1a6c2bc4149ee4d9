//! Opens a queue's directory, whatever state a crash has left it in.
//!
//! | Bytes that are no valid frame | They are | So |
//! |---|---|---|
//! | in any segment but the last | damage | keep them; readers get a gap |
//! | below a later frame's `synced` | damage | keep them; readers get a gap |
//! | anywhere else | a torn write | cut them and all that follows, good frames too |
//!
//! An atomic append whose last frame is missing, and that nothing vouches for, is a torn write too.
//!
//! Only the last segment is read, unless its snapshot is incomplete.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::archive::Archive;
use super::cursor::{self, Cursor};
use super::error::Doing;
use super::frame::Body;
use super::fs::OpenMode;
use super::ledger::Ledger;
use super::log::Log;
use super::marks::Marks;
use super::reserve::{self, Reserve};
use super::scan::{Scanner, Source};
use super::segment::{Kind, Segment, SegmentName};
use super::shared::Listed;
use super::storage::QUEUE_LOCK;
use super::{Finding, QueueError, Storage};
use crate::Name;
use crate::clock::random_u64;

pub(super) struct Recovered {
    pub(super) log: Log,
    pub(super) segments: VecDeque<Listed>,
    /// Its consumers are those that the log is wrong or silent about.
    pub(super) ledger: Ledger,
    pub(super) marks: Marks,
    pub(super) reserve: Reserve,
    pub(super) cursors: BTreeMap<Name, Arc<Cursor>>,
    /// The number of the latest segment with a whole snapshot.
    pub(super) snapshot_in: u64,
    pub(super) uptime_ms: u64,
    /// Whether the log needs one more frame, to vouch for the last or to record an offset.
    pub(super) unsealed: bool,
    pub(super) damaged_ranges: u64,
}

/// The files of a queue's directory.
pub(super) struct Contents {
    pub(super) segments: VecDeque<Listed>,
    pub(super) archive: Vec<Listed>,
    pub(super) consumers: Vec<Name>,
    reserve_len: u64,
    strays: Vec<String>,
}

/// All that a pass over one segment shows.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) ledger: Ledger,
    /// What lies between valid frames.
    pub(super) holes: Vec<Hole>,
    /// The last valid frame ends here.
    pub(super) end: u64,
    pub(super) end_offset: u64,
    pub(super) vouched: u64,
    pub(super) records: u64,
    pub(super) whole_snapshot: bool,
    /// Where an atomic append begins whose last frame has not come.
    unfinished_from: Option<u64>,
    ends_sealed: bool,
    uptime_ms: u64,
}

pub(super) struct Hole {
    pub(super) bytes: Range<u64>,
    pub(super) offsets: Range<u64>,
}

pub(super) fn recover(storage: &Storage, dir: &Path) -> Result<Recovered, QueueError> {
    let Contents { mut segments, archive, consumers, reserve_len, strays } =
        Contents::list(storage, dir)?;
    let reserve = Reserve::new(storage, dir, reserve_len);
    let (archive, archived) = Archive::open(storage, dir, archive)?;
    for stray in strays {
        tracing::warn!(path = ?dir.join(stray), "skipping a file that is not part of the queue");
    }
    let mut last = segments.pop_back().unwrap_or_else(|| first_segment(storage, dir));
    let mut tail = survey_last(storage, &last)?;
    let mut ledger = std::mem::take(&mut tail.ledger);
    let (mut snapshot_in, mut uptime_ms) = (last.segment.name.number, tail.uptime_ms);
    let mut whole_snapshot = tail.whole_snapshot;
    for earlier in segments.iter().rev() {
        if whole_snapshot {
            break;
        }
        let survey = Survey::of(storage, &earlier.segment, earlier.len)?;
        ledger.underlay(survey.ledger);
        uptime_ms = uptime_ms.max(survey.uptime_ms);
        (snapshot_in, whole_snapshot) = (earlier.segment.name.number, survey.whole_snapshot);
    }
    for Hole { bytes, offsets } in &tail.holes {
        let path = &last.segment.path;
        tracing::error!(
            "{}",
            Finding::Damaged { path: path.clone(), bytes: bytes.clone(), offsets: offsets.clone() }
        );
    }

    let first_offset = segments.front().unwrap_or(&last).segment.name.first_offset;
    let cursors =
        cursor::recover(storage, &reserve, dir, consumers, &mut ledger.consumers, first_offset)?;
    // Others know of these offsets, so they are spent even if their records are gone.
    let positions = cursors.values().map(|cursor| cursor.position());
    let next_offset = positions.chain([archive.end_offset()]).fold(tail.end_offset, u64::max);
    let marks = Marks::new(archive, archived, std::mem::take(&mut ledger.marks));
    let lengths = (tail.vouched, tail.end);
    let log = reserve.spend_on(|| {
        Log::resume(storage, dir.into(), last.segment.clone(), lengths, next_offset)
    })?;
    (last.len, last.file_len) = (log.len, log.file_len);
    segments.push_back(last);
    let unsealed = !tail.ends_sealed || next_offset > tail.end_offset;
    let damaged_ranges = tail.holes.len() as u64;
    Ok(Recovered {
        log,
        segments,
        ledger,
        marks,
        reserve,
        cursors,
        snapshot_in,
        uptime_ms,
        unsealed,
        damaged_ranges,
    })
}

/// The first segment needs no snapshot: nothing comes before it.
fn first_segment(storage: &Storage, dir: &Path) -> Listed {
    let [queue_id, salt] = [(); 2].map(|()| random_u64(&*storage.clock));
    let name = SegmentName { number: 0, first_offset: 0, queue_id, salt, kind: Kind::Log };
    Listed { segment: Arc::new(Segment::new(dir, name)), len: 0, file_len: 0 }
}

/// Surveys the last segment as it will be once a torn write is cut off.
pub(super) fn survey_last(storage: &Storage, last: &Listed) -> Result<Survey, QueueError> {
    let whole = Survey::of(storage, &last.segment, last.len)?;
    let vouched = whole.vouched;
    let kept = without_torn_write(storage, last, whole)?;
    match kept.unfinished_from.filter(|&start| start >= vouched) {
        Some(start) => {
            last.segment.forget_from(start);
            let mut shorter = Survey::of(storage, &last.segment, start)?;
            if shorter.end < start {
                // Damage lies just before the append, and keeps its bytes and its offsets.
                let holes = kept.holes.into_iter().filter(|hole| hole.bytes.end <= start);
                shorter.holes = holes.collect();
                let end_offset =
                    shorter.holes.last().map_or(shorter.end_offset, |hole| hole.offsets.end);
                (shorter.end, shorter.end_offset, shorter.ends_sealed) = (start, end_offset, false);
            }
            Ok(shorter)
        }
        None => Ok(kept),
    }
}

fn without_torn_write(
    storage: &Storage,
    last: &Listed,
    whole: Survey,
) -> Result<Survey, QueueError> {
    let Some(torn) = whole.holes.iter().find(|hole| hole.bytes.end > whole.vouched) else {
        return Ok(whole);
    };
    let cut = torn.bytes.start.max(whole.vouched);
    last.segment.forget_from(cut);
    let mut kept = Survey::of(storage, &last.segment, cut)?;
    if kept.end < cut {
        // The hole begins as damage and ends torn. Its offsets cannot be told apart, so all are spent.
        kept.holes.push(Hole { bytes: kept.end..cut, offsets: torn.offsets.clone() });
        (kept.end, kept.end_offset, kept.ends_sealed) = (cut, torn.offsets.end, false);
    }
    Ok(kept)
}

impl Contents {
    pub(super) fn list(storage: &Storage, dir: &Path) -> Result<Self, QueueError> {
        let (mut files, mut consumers, mut strays) = (Vec::new(), Vec::new(), Vec::new());
        let mut reserve_len = 0;
        for entry in storage.list(dir)? {
            match (entry.len, SegmentName::parse(dir, &entry.name)?, cursor::owner(&entry.name)) {
                (Some(len), Some(name), _) => {
                    let segment = Arc::new(Segment::new(dir, name));
                    files.push(Listed { segment, len, file_len: len });
                }
                (Some(_), _, Some(consumer)) => consumers.push(consumer),
                (Some(len), ..) if entry.name == reserve::FILE_NAME => reserve_len = len,
                _ if entry.name == QUEUE_LOCK => {}
                _ => strays.push(entry.name),
            }
        }
        files.sort_by_key(|listed| listed.segment.name);
        let (archive, segments): (_, Vec<_>) =
            files.into_iter().partition(|listed| listed.segment.name.kind == Kind::Sessions);
        Ok(Self { segments: segments.into(), archive, consumers, reserve_len, strays })
    }
}

impl Survey {
    pub(super) fn of(storage: &Storage, segment: &Segment, len: u64) -> Result<Self, QueueError> {
        let mut survey = Self { end_offset: segment.name.first_offset, ..Self::default() };
        survey.ends_sealed = true;
        if len == 0 {
            return Ok(survey);
        }
        let path = &segment.path;
        let file = storage.fs.open(path, OpenMode::Read).doing("open", path)?;
        let _busy = storage.pool.hold();
        let source = Source { file: &*file, len, pool: &storage.pool };
        let (mut scanner, mut snapshot_frames) = (Scanner::new(segment.name.salt, 0), 0);
        while let Some(header) = scanner.next_header(source).doing("read", path)? {
            let Some(body) = scanner.body(source, &header).doing("read", path)? else { continue };
            let stamp = header.stamp;
            if stamp.position > survey.end {
                let offsets = survey.end_offset..stamp.first_offset;
                survey.holes.push(Hole { bytes: survey.end..stamp.position, offsets });
            }
            segment.note(stamp);
            (survey.end, survey.end_offset) = (header.end(), header.end_offset());
            survey.vouched = survey.vouched.max(stamp.synced);
            survey.records += u64::from(header.count);
            survey.uptime_ms = stamp.uptime_ms;
            survey.ends_sealed = header.count == 0 && stamp.synced == stamp.position;
            // An append that began in an earlier write has lost its end to damage.
            let start = survey.unfinished_from.filter(|&start| start >= stamp.synced);
            let continues = matches!(&body, Body::Records { records, .. } if records.continues);
            survey.unfinished_from = continues.then(|| start.unwrap_or(stamp.position));
            match body {
                Body::Records { records, .. } => {
                    survey.ledger.apply_records(stamp.first_offset, records);
                }
                Body::State(state) => {
                    if state.snapshot_frames > 0 {
                        snapshot_frames += 1;
                        survey.whole_snapshot = snapshot_frames == state.snapshot_frames;
                    }
                    survey.ledger.apply(state);
                }
            }
        }
        Ok(survey)
    }
}
