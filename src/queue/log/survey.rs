//! One pass over a segment, which finds its frames, its state and its holes.

use std::ops::Range;

use super::frame::{Body, Header};
use super::ledger::Ledger;
use super::scan::{Scanner, Synced};
use super::segment::{Listed, Segment};
use crate::queue::error::Doing;
use crate::queue::{OpenMode, QueueError, Storage};

/// All that a pass over one segment shows.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) ledger: Ledger,
    /// What lies between valid frames.
    pub(crate) holes: Vec<Hole>,
    /// The last valid frame ends here.
    pub(crate) end: u64,
    pub(crate) end_offset: u64,
    pub(crate) vouched: u64,
    pub(crate) records: u64,
    pub(crate) whole_snapshot: bool,
    /// Where an atomic append begins whose last frame has not come.
    unfinished_from: Option<u64>,
    pub(crate) ends_sealed: bool,
    pub(crate) uptime_ms: u64,
}

pub(crate) struct Hole {
    pub(crate) bytes: Range<u64>,
    pub(crate) offsets: Range<u64>,
}

/// Surveys the last segment as it will be once a torn write is cut off.
pub(crate) fn survey_last(storage: &Storage, last: &Listed) -> Result<Survey, QueueError> {
    let whole = Survey::of(storage, &last.segment, last.len)?;
    let vouched = whole.vouched;
    let kept = without_torn_write(storage, last, whole)?;
    match kept.unfinished_from.filter(|&start| start >= vouched) {
        Some(start) => {
            last.segment.forget_frames();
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
    last.segment.forget_frames();
    let mut kept = Survey::of(storage, &last.segment, cut)?;
    if kept.end < cut {
        // The hole is part damage, part torn write. Treat all its offsets as used.
        kept.holes.push(Hole { bytes: kept.end..cut, offsets: torn.offsets.clone() });
        (kept.end, kept.end_offset, kept.ends_sealed) = (cut, torn.offsets.end, false);
    }
    Ok(kept)
}

impl Survey {
    pub(crate) fn of(storage: &Storage, segment: &Segment, len: u64) -> Result<Self, QueueError> {
        Self::visiting(storage, segment, len, |_, _| Ok(()))
    }

    /// As `of`, and hands each valid frame that has records to `visit`.
    pub(crate) fn visiting<E: From<QueueError>>(
        storage: &Storage,
        segment: &Segment,
        len: u64,
        mut visit: impl FnMut(&Header, Body) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut survey = Self { end_offset: segment.name.first_offset, ..Self::default() };
        survey.ends_sealed = true;
        if len == 0 {
            return Ok(survey);
        }
        let path = &segment.path;
        let file = storage.fs.open(path, OpenMode::Read).doing("open", path)?;
        let _busy = storage.pool.hold();
        let synced = Synced { file: &*file, len, pool: &storage.pool };
        let (mut scanner, mut snapshot_frames) = (Scanner::new(segment.name.salt, 0), 0);
        while let Some(header) = scanner.next_header(synced).doing("read", path)? {
            let Some(body) = scanner.body(synced, &header).doing("read", path)? else { continue };
            let stamp = header.stamp;
            // A pack that was cut for its age has no bytes where its source was damaged.
            let is_jump = segment.name.is_pack() && stamp.first_offset > survey.end_offset;
            if stamp.position > survey.end || is_jump {
                let offsets = survey.end_offset..stamp.first_offset;
                survey.holes.push(Hole { bytes: survey.end..stamp.position, offsets });
            }
            segment.index.note(&header, Some(&body));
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
                Body::Records { mut records, count } => {
                    survey.ledger.apply_records(
                        stamp.first_offset,
                        records.era,
                        records.mark.take(),
                    );
                    visit(&header, Body::Records { records, count })?;
                }
                Body::Block(_) => visit(&header, body)?,
                Body::Index(_) => {}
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
