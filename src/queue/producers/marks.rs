//! How far each remembered producer has come, and which ones to forget.

use std::collections::{BTreeMap, BTreeSet};

use super::archive::Archive;
use crate::queue::log::ledger::{Mark, ProducerKey};
use crate::queue::log::tail::Log;
use crate::queue::{QueueConfig, QueueError};
use crate::wire::stored;

/// What a mark usually takes on disk, rounded up.
const MARK_BYTES: u64 = 128;
/// The share of `max_sessions` that finished sessions may take.
const FINISHED_SHARE: usize = 16;

pub(crate) struct Marks {
    all: BTreeMap<ProducerKey, Mark>,
    /// Those that the archive lacks, or has in an older state. The next snapshot must have them.
    recent: BTreeSet<ProducerKey>,
    finished: usize,
    archive: Archive,
}

impl Marks {
    /// `logged` is newer than `archived`.
    pub(crate) fn new(
        archive: Archive,
        archived: BTreeMap<ProducerKey, Mark>,
        logged: BTreeMap<ProducerKey, Mark>,
    ) -> Self {
        let finished = archived.values().filter(|mark| mark.is_finished).count();
        let mut marks = Self { all: archived, recent: BTreeSet::new(), finished, archive };
        logged.into_iter().for_each(|(key, mark)| marks.insert(key, mark));
        marks
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn get(&self, key: &ProducerKey) -> Option<&Mark> {
        self.all.get(key)
    }

    pub(crate) fn insert(&mut self, key: ProducerKey, mark: Mark) {
        self.recent.insert(key.clone());
        self.finished += usize::from(mark.is_finished);
        self.finished -= self.all.insert(key, mark).map_or(0, |old| old.is_finished.into());
    }

    /// Notes that a producer was active, if it is remembered.
    pub(crate) fn touch(&mut self, key: &ProducerKey, active_at_ms: u64, is_finished: bool) {
        if let Some(&mark) = self.all.get(key) {
            self.insert(key.clone(), Mark { active_at_ms, is_finished, ..mark });
        }
    }

    /// About what starting a segment will write for them.
    pub(crate) fn unarchived_bytes(&self) -> u64 {
        self.recent.len() as u64 * MARK_BYTES
    }

    pub(crate) fn is_crowded(&self, config: &QueueConfig) -> bool {
        self.all.len() >= config.max_sessions
            || self.finished > config.max_sessions / FINISHED_SHARE
    }

    /// The producers that have expired and, if there are too many, the longest idle. It picks many
    /// at once, since forgetting costs a snapshot. It also returns how many of them are forgotten
    /// early, and may still come back.
    pub(crate) fn to_forget(
        &self,
        config: &QueueConfig,
        now_ms: u64,
        is_live: impl Fn(&ProducerKey) -> bool,
    ) -> (BTreeSet<ProducerKey>, usize) {
        let is_expired = |mark: &Mark| {
            u128::from(now_ms.saturating_sub(mark.active_at_ms))
                > config.session_retention.as_millis()
        };
        let idle = self.all.iter().filter(|(key, _)| !is_live(key));
        let (mut chosen, mut rest): (Vec<_>, Vec<_>) = idle.partition(|(_, mark)| is_expired(mark));
        let mut early = 0;
        if self.is_crowded(config) {
            rest.sort_by_key(|(_, mark)| (!mark.is_finished, mark.active_at_ms));
            let finished = rest.partition_point(|(_, mark)| mark.is_finished);
            let mut count = finished.saturating_sub(config.max_sessions / FINISHED_SHARE / 2);
            if self.all.len() >= config.max_sessions {
                let excess =
                    (self.all.len() - chosen.len()).saturating_sub(config.max_sessions / 8 * 7);
                count = count.max(excess.min(rest.len()));
            }
            chosen.extend(&rest[..count]);
            early = count.saturating_sub(finished);
        }
        (chosen.into_iter().map(|(key, _)| key.clone()).collect(), early)
    }

    /// The marks that the next segment must open with, which are `max_bytes` at most. The others
    /// are in the archive by then, and `forgotten` is in neither.
    pub(crate) fn for_snapshot(
        &mut self,
        log: &Log,
        forgotten: &BTreeSet<ProducerKey>,
        max_bytes: u64,
    ) -> Result<Vec<stored::Mark>, QueueError> {
        let is_kept = |key: &&ProducerKey| !forgotten.contains(key);
        let stored = |key: &ProducerKey| Some(self.all.get(key)?.stored(key));
        let recent = || self.recent.iter().filter(is_kept).filter_map(stored);
        let is_large = self.unarchived_bytes() > max_bytes;
        let must_replace = !forgotten.is_empty() && !self.archive.is_empty();
        if !is_large && !must_replace {
            return Ok(recent().collect());
        }
        let mut replaced = None;
        if must_replace || self.archive.is_wasteful(self.all.len()) {
            let all = self.all.keys().filter(is_kept).filter_map(stored);
            replaced = Some(self.archive.replace(log, all, self.all.len() - forgotten.len()));
        }
        match replaced {
            Some(Ok(())) => {}
            // On a full disk, the smaller write may still fit.
            Some(Err(error)) if must_replace || !error.is_out_of_space() => return Err(error),
            _ => self.archive.add(log, recent(), self.recent.iter().filter(is_kept).count())?,
        }
        self.recent.retain(|key| forgotten.contains(key));
        Ok(Vec::new())
    }

    /// Drops the marks of producers that the newest snapshot has left out.
    pub(crate) fn forget(&mut self, keys: &BTreeSet<ProducerKey>) {
        for key in keys {
            self.recent.remove(key);
            self.finished -= self.all.remove(key).map_or(0, |mark| mark.is_finished.into());
        }
    }
}
