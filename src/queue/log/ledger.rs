//! What the log says beside records: how far each producer has come, which consumers exist, and
//! where eras begin.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::frame::Body;
use crate::model::Name;
use crate::wire::stored;

/// Damage to a snapshot costs one frame, so it is spread over several.
const MARKS_PER_FRAME: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProducerKey {
    pub(crate) named: bool,
    pub(crate) id: Arc<str>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub(crate) last_seq_no: u64,
    /// `None` for a legacy session or a named producer.
    pub(crate) token: Option<TokenHash>,
    pub(crate) active_at_ms: u64,
    /// The agent chose its id and its client closed it cleanly, so it is unlikely to come back.
    pub(crate) is_finished: bool,
}

/// The SHA-256 of a session's token. The token itself is never stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenHash([u8; 32]);

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) marks: BTreeMap<ProducerKey, Mark>,
    /// `false` for one that was deleted.
    pub(crate) consumers: BTreeMap<Name, bool>,
    /// Each era's id, by its first offset.
    pub(crate) eras: BTreeMap<u64, u64>,
    /// Only what the last segment says of this counts.
    pub(crate) committed: Vec<stored::Committed>,
}

impl TokenHash {
    pub(crate) fn of(token: &[u8]) -> Self {
        Self(Sha256::digest(token).into())
    }

    pub(crate) fn matches(&self, proof: &[u8]) -> bool {
        self.0.ct_eq(&Self::of(proof).0).into()
    }
}

impl Mark {
    pub(crate) fn stored(&self, key: &ProducerKey) -> stored::Mark {
        stored::Mark {
            id: key.id.to_string(),
            named: key.named,
            last_seq_no: self.last_seq_no,
            token_hash: self.token.map_or(Bytes::new(), |hash| Bytes::copy_from_slice(&hash.0)),
            active_at_ms: self.active_at_ms,
            finished: self.is_finished,
        }
    }
}

impl Ledger {
    pub(crate) fn apply_records(&mut self, offset: u64, era: u64, mark: Option<stored::Mark>) {
        mark.into_iter().for_each(|mark| self.apply_mark(mark));
        if self.eras.values().next_back() != Some(&era) {
            self.eras.insert(offset, era);
        }
    }

    fn apply_mark(&mut self, mark: stored::Mark) {
        let stored::Mark { id, named, last_seq_no, token_hash, active_at_ms, finished } = mark;
        let token = token_hash[..].try_into().ok().map(TokenHash);
        let key = ProducerKey { named, id: id.into() };
        self.marks.insert(key, Mark { last_seq_no, token, active_at_ms, is_finished: finished });
    }

    pub(crate) fn apply(&mut self, state: stored::State) {
        state.marks.into_iter().for_each(|mark| self.apply_mark(mark));
        self.committed.extend(state.committed);
        self.eras.extend(state.eras.iter().map(|era| (era.first_offset, era.id)));
        for (names, exist) in [(state.consumers, true), (state.deleted_consumers, false)] {
            self.consumers.extend(names.iter().flat_map(Name::new).map(|name| (name, exist)));
        }
    }

    /// Adds what only an earlier part of the log knows.
    pub(crate) fn underlay(&mut self, mut earlier: Ledger) {
        earlier.marks.append(&mut self.marks);
        earlier.consumers.append(&mut self.consumers);
        earlier.eras.append(&mut self.eras);
        *self = Self { committed: std::mem::take(&mut self.committed), ..earlier };
    }

    /// Frames that say all that it says. They count as a snapshot only if it `is_whole`.
    pub(crate) fn frames(&self, is_whole: bool) -> impl Iterator<Item = Body> {
        let (consumers, deleted_consumers) = split_consumers(&self.consumers);
        let eras = self.eras.iter().map(|(&first_offset, &id)| stored::Era { first_offset, id });
        let first = stored::State {
            consumers,
            deleted_consumers,
            eras: eras.collect(),
            ..Default::default()
        };
        let marks = self.marks.iter().map(|(key, mark)| mark.stored(key));
        snapshot(first, marks, self.marks.len()).map(move |frame| match frame {
            Body::State(state) if !is_whole => {
                Body::State(stored::State { snapshot_frames: 0, ..state })
            }
            frame => frame,
        })
    }
}

/// The names of those that exist, and of those that are deleted.
pub(crate) fn split_consumers(consumers: &BTreeMap<Name, bool>) -> (Vec<String>, Vec<String>) {
    let names = |exist| consumers.iter().filter(move |(_, exists)| **exists == exist);
    [true, false].map(|exist| names(exist).map(|(name, _)| name.to_string()).collect()).into()
}

/// The frames of a snapshot: `first`, and then the `count` marks.
pub(crate) fn snapshot(
    first: stored::State,
    mut marks: impl Iterator<Item = stored::Mark>,
    count: usize,
) -> impl Iterator<Item = Body> {
    let snapshot_frames = 1 + count.div_ceil(MARKS_PER_FRAME) as u32;
    let rest = (1..snapshot_frames).map(move |_| stored::State {
        marks: marks.by_ref().take(MARKS_PER_FRAME).collect(),
        ..Default::default()
    });
    let frames = [first].into_iter().chain(rest);
    frames.map(move |frame| Body::State(stored::State { snapshot_frames, ..frame }))
}
