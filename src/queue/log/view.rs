//! The durable part of the log, as the writer publishes it to readers.

use std::collections::VecDeque;
use std::ops::Range;

use event_listener::{Event, EventListener};

use super::segment::{Listed, SegmentName};
use crate::runtime::Lock;

/// Whether a queue can store. Reading and committing go on in every condition but the last.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// It can.
    Ready,
    /// It is at its size limit, and producers wait.
    Full,
    /// The disk is down to `min_free_space`, and producers wait.
    DiskFull,
    /// A write failed for this reason. It tries again every second.
    Failing(String),
    /// It was closed.
    Closed,
}

pub(crate) struct View {
    state: Lock<State>,
    /// There are new records, or the queue has closed.
    changed: Event,
    closed: Event,
}

struct State {
    /// Never empty.
    segments: VecDeque<Listed>,
    end: u64,
    condition: Condition,
}

/// A segment, and the offsets that are its own.
pub(crate) type Located = (Listed, Range<u64>);

impl View {
    pub(crate) fn new(segments: VecDeque<Listed>, end: u64) -> Self {
        let state = State { segments, end, condition: Condition::Ready };
        Self { state: Lock::new(state), changed: Event::new(), closed: Event::new() }
    }

    /// From the oldest offset that is kept to the one that the next record will get.
    pub(crate) fn offsets(&self) -> Range<u64> {
        let state = self.state.lock();
        state.first_offset_of(0)..state.end
    }

    pub(crate) fn end(&self) -> u64 {
        self.state.lock().end
    }

    /// What the segments take on disk.
    pub(crate) fn bytes(&self) -> u64 {
        self.state.lock().segments.iter().map(|listed| listed.file_len).sum()
    }

    /// The segment that has `offset`. If it was deleted, the error is the oldest offset kept.
    pub(crate) fn locate(&self, offset: u64) -> Result<Located, u64> {
        let state = self.state.lock();
        let after = state.segments.partition_point(|it| it.segment.name.first_offset <= offset);
        after.checked_sub(1).map(|index| state.located(index)).ok_or(state.first_offset_of(0))
    }

    pub(crate) fn oldest(&self) -> Located {
        self.state.lock().located(0)
    }

    /// The first segment from `number` on that is no pack, or else the last segment.
    pub(crate) fn first_unpacked(&self, number: u64) -> Located {
        let state = self.state.lock();
        let last = state.segments.len() - 1;
        let first = state.segments.partition_point(|it| it.segment.name.number < number);
        let found = (first..last).find(|&index| !state.segments[index].segment.name.is_pack());
        state.located(found.unwrap_or(last))
    }

    pub(crate) fn lists(&self, name: &SegmentName) -> bool {
        self.state.lock().segments.binary_search_by_key(name, |it| it.segment.name).is_ok()
    }

    pub(crate) fn all(&self) -> Vec<Located> {
        let state = self.state.lock();
        (0..state.segments.len()).map(|index| state.located(index)).collect()
    }

    pub(crate) fn condition(&self) -> Condition {
        self.state.lock().condition.clone()
    }

    pub(crate) fn listen(&self) -> EventListener {
        self.changed.listen()
    }

    pub(crate) async fn closed(&self) {
        let closed = self.closed.listen();
        if self.condition() != Condition::Closed {
            closed.await;
        }
    }

    pub(crate) fn set_condition(&self, condition: Condition) {
        let is_closed = condition == Condition::Closed;
        self.state.lock().condition = condition;
        if is_closed {
            self.closed.notify(usize::MAX);
            self.changed.notify(usize::MAX);
        }
    }

    /// Shows the last segment as it is now.
    pub(crate) fn publish(&self, last: Listed, end: u64) {
        let mut state = self.state.lock();
        if state.segments.back().is_some_and(|it| it.segment.name == last.segment.name) {
            state.segments.pop_back();
        }
        state.segments.push_back(last);
        let has_grown = std::mem::replace(&mut state.end, end) < end;
        drop(state);
        if has_grown {
            self.changed.notify(usize::MAX);
        }
    }

    /// Shows a pack in place of the segments that it stands for, which must all be listed.
    pub(crate) fn replace(&self, pack: Listed) {
        let (segments, name) = (&mut self.state.lock().segments, pack.segment.name);
        let first = segments.partition_point(|it| it.segment.name.number < name.first_number());
        segments.drain(first..segments.partition_point(|it| it.segment.name.number <= name.number));
        segments.insert(first, pack);
    }

    /// Hides the oldest segment from readers. It must not be the only one.
    pub(crate) fn remove_oldest(&self) {
        self.state.lock().segments.pop_front();
    }
}

impl State {
    fn first_offset_of(&self, index: usize) -> u64 {
        self.segments.get(index).map_or(self.end, |listed| listed.segment.name.first_offset)
    }

    fn located(&self, index: usize) -> Located {
        (self.segments[index].clone(), self.first_offset_of(index)..self.first_offset_of(index + 1))
    }
}
