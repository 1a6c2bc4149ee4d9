//! What a forwarder asks of the far side.

use std::fmt::Display;

use async_trait::async_trait;

use super::Source;
use crate::Entry;
use crate::transport::Status;

/// Somewhere to forward to.
///
/// The forwarder calls `open`, then `deliver` and `idle` as records come and go. After a failure
/// or a cancelled `open` or `deliver`, it calls `close` and starts over.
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

/// What the far side has. Entries from `start` on are delivered, and the destination sees to it
/// that none is stored again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// It needs no offset below this, which is not past the end of the queue.
    pub start: u64,
    /// It has lost entries that it acknowledged, so the consumer goes back to `start`.
    pub has_lost: bool,
}

/// What became of the entries that a [`Destination`] was offered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The far side has this many of the first ones: at least one, and no more than were offered.
    Stored(usize),
    /// It can never take the first one, for this reason. No later one has been sent: the far side
    /// must not get past a record that is not yet in the dead-letter queue.
    Rejected(String),
}

/// Why forwarding pauses. Nothing is dropped, and the forwarder tries again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

impl Failure {
    /// The far side's text ends up in logs, so it is cut and cleaned as a [`Status`]'s is.
    pub fn new(cause: impl Display) -> Self {
        Self(Status::unavailable(cause).message().to_owned())
    }
}
