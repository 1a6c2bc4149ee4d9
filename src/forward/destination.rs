//! What a forwarder asks of the far side.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::{Failure, Source};
use crate::model::Entry;

/// Somewhere to forward to. `docs/examples/destination.rs` is a whole one.
///
/// The forwarder calls `open`, then `deliver` and `idle`. After a cancelled `open` or `deliver`, or
/// a failure that is not [throttled](Failure::throttled), it calls `close` and starts over.
#[async_trait]
pub trait Destination: Send + 'static {
    /// Where this is, for `status` and the log, with no credential in it.
    fn describe(&self) -> String;

    /// Connects, and learns what the far side has from `source`.
    async fn open(&mut self, source: &Source) -> Result<Standing, Failure>;

    /// Sends one or more of the leading `entries`, and waits until they are acknowledged. The rest
    /// are offered again.
    async fn deliver(&mut self, entries: &[Entry]) -> Result<Delivery, Failure>;

    /// What the next `open` needs in order to notice that the far side has lost what it has
    /// acknowledged so far: 256 bytes at most. It is stored with each commit, and comes back as
    /// [`Source::checkpoint`], after a restart too.
    fn checkpoint(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Keeps the connection alive while there is nothing to send, until it fails. It is cancelled
    /// by the next record, which must change nothing.
    async fn idle(&mut self) -> Failure;

    /// Drops the connection, and all that waits to be sent on it.
    fn close(&mut self);
}

/// What the destination holds already, as `open` reports it. The default goes on from the last
/// commit. Entries from `start` on are delivered, and the destination must drop any repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// It needs no offset below this, which is not past the end of the queue.
    pub start: u64,
    /// It has lost entries that it acknowledged, so the consumer goes back to `start`.
    pub has_lost: bool,
}

/// What became of the entries that a [`Destination`] was offered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// The far side has this many of the first ones: at least one, and no more than were offered.
    Stored(usize),
    /// It can never take the first one, for this reason. No later one has been sent: the far side
    /// must not get past a record that is not yet in the dead-letter queue.
    Rejected(String),
    /// It has answered for the first `count` at once, and has all of them but the rejected.
    ///
    /// Those reach the dead-letter queue only after this, so a crash must bring them back: a
    /// destination that gives this answer reports no [`Standing::start`] beyond a rejected entry.
    Mixed {
        /// At least one, and no more than were offered.
        count: usize,
        /// The index of each entry that it can never take, and the reason.
        rejected: BTreeMap<usize, String>,
    },
}
