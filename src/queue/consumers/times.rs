//! When the consumers of a queue had all passed which offsets.

use std::collections::VecDeque;

use crate::wire::stored::Committed;

/// Oldest first, with rising positions.
#[derive(Default)]
pub(crate) struct CommitTimes(VecDeque<Committed>);

impl CommitTimes {
    pub(crate) fn replay(logged: Vec<Committed>) -> Self {
        let mut times = Self::default();
        logged.into_iter().for_each(|committed| _ = times.note(committed));
        times
    }

    /// Says whether the position is news. After a step back, the time of the offsets above it starts
    /// anew.
    pub(crate) fn note(&mut self, now: Committed) -> bool {
        let last = self.0.back().map_or(0, |last| last.position);
        let reached = self.0.partition_point(|earlier| earlier.position < now.position);
        let at = self.0.get(reached).map_or(now.at, |earlier| earlier.at);
        self.0.truncate(reached);
        self.0.extend((now.position > 0).then_some(Committed { at, ..now }));
        last != now.position
    }

    /// It forgets what came before that time.
    pub(crate) fn position_at(&mut self, time: u64) -> u64 {
        let passed = self.0.iter().take_while(|committed| committed.at <= time).count();
        self.0.drain(..passed.saturating_sub(1));
        self.0.front().filter(|_| passed > 0).map_or(0, |committed| committed.position)
    }

    pub(crate) fn stored(&self) -> Vec<Committed> {
        self.0.clone().into()
    }
}
