//! Where a segment has which offsets and times. It is filled in from the start as frames are
//! passed, or all at once from the last frame of a pack.

use std::ops::Range;

use super::frame::{Body, Header};
use crate::runtime::Lock;
use crate::wire::stored::{self, Extent};

/// An extent takes further frames while it is smaller than this.
const EXTENT_BYTES: u64 = 256 << 10;
const UNKNOWN: Extent = Extent {
    first_offset: 0,
    position: 0,
    bytes: 0,
    earliest: 0,
    latest: u64::MAX,
    received_at: u64::MAX,
};

pub(crate) struct Index(Lock<State>);

#[derive(Default)]
struct State {
    extents: Vec<Extent>,
    /// The position and the offset up to which it has seen the segment.
    end: u64,
    end_offset: u64,
    bytes: u64,
}

impl Index {
    pub(super) fn new(first_offset: u64) -> Self {
        Self(Lock::new(State { end_offset: first_offset, ..State::default() }))
    }

    /// Adds a durable frame. The caller must have passed all frames since `Self::end`. Without its
    /// `body`, the frame's times stay unknown.
    pub(crate) fn note(&self, header: &Header, body: Option<&Body>) {
        let state = &mut *self.0.lock();
        let (first_offset, position) = (header.stamp.first_offset, header.stamp.position);
        if position < state.end {
            return;
        }
        if let Some(Body::Index(stored::Index { extents })) = body {
            state.bytes = extents.iter().fold(0, |sum, it| sum.saturating_add(it.bytes));
            state.extents.clone_from(extents);
        } else {
            if first_offset > state.end_offset {
                state.push(Extent {
                    first_offset: state.end_offset,
                    position: state.end,
                    ..UNKNOWN
                });
            }
            if header.count > 0 {
                let bytes = body.map_or(header.end() - position, Body::unpacked_len);
                state.push(Extent { first_offset, position, bytes, ..times_of(body) });
            }
        }
        (state.end, state.end_offset) = (header.end(), state.end_offset.max(header.end_offset()));
    }

    /// Where the first frame that it has not seen is, or lies beyond.
    pub(crate) fn end(&self) -> u64 {
        self.0.lock().end
    }

    pub(crate) fn end_offset(&self) -> u64 {
        self.0.lock().end_offset
    }

    /// What the records that it has seen take once they are decompressed.
    pub(crate) fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }

    pub(super) fn clear(&self, first_offset: u64) {
        *self.0.lock() = State { end_offset: first_offset, ..State::default() };
    }

    /// The position of a frame at or before the one that has `offset`.
    pub(crate) fn position_before(&self, offset: u64) -> u64 {
        let extents = &self.0.lock().extents;
        let after = extents.partition_point(|extent| extent.first_offset <= offset);
        after.checked_sub(1).map_or(0, |index| extents[index].position)
    }

    /// The first extent that has no offset below `offset`.
    pub(crate) fn extent_from(&self, offset: u64) -> Option<Extent> {
        let extents = &self.0.lock().extents;
        extents.get(extents.partition_point(|extent| extent.first_offset < offset)).copied()
    }

    /// Divides `offsets` among its extents. What it has not seen gets one of unknown times.
    pub(crate) fn divide(&self, offsets: Range<u64>) -> Vec<(Range<u64>, Extent)> {
        let state = self.0.lock();
        let unseen = Extent { first_offset: state.end_offset, position: state.end, ..UNKNOWN };
        let after = state.extents.partition_point(|extent| extent.first_offset <= offsets.start);
        let extents = || state.extents[after.saturating_sub(1)..].iter().chain([&unseen]);
        let ends = extents().skip(1).map(|next| next.first_offset).chain([u64::MAX]);
        let part = |(extent, end): (&Extent, u64)| {
            (extent.first_offset.max(offsets.start)..end.min(offsets.end), *extent)
        };
        extents().zip(ends).map(part).filter(|(offsets, _)| !offsets.is_empty()).collect()
    }

    pub(crate) fn stored(&self) -> stored::Index {
        stored::Index { extents: self.0.lock().extents.clone() }
    }
}

impl State {
    fn push(&mut self, next: Extent) {
        self.bytes += next.bytes;
        let is_known = |extent: &Extent| extent.received_at != UNKNOWN.received_at;
        match self.extents.last_mut() {
            Some(last) if last.bytes < EXTENT_BYTES && is_known(last) == is_known(&next) => {
                last.bytes += next.bytes;
                last.earliest = last.earliest.min(next.earliest);
                last.latest = last.latest.max(next.latest);
                last.received_at = last.received_at.max(next.received_at);
            }
            _ => self.extents.push(next),
        }
    }
}

fn times_of(body: Option<&Body>) -> Extent {
    let (earliest, latest, received_at) = match body {
        Some(Body::Records { records: it, .. }) if it.latest > 0 => {
            (it.earliest, it.latest, it.received_at)
        }
        Some(Body::Records { records, .. }) => (0, u64::MAX, records.received_at),
        Some(Body::Block(block)) => (block.earliest, block.latest, block.received_at),
        _ => return UNKNOWN,
    };
    Extent { earliest, latest, received_at, ..UNKNOWN }
}
