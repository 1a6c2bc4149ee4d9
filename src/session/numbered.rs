//! The handle of a session with a ticket, where the application gives the numbers.

use std::time::Duration;

use super::mailbox::Results;
use super::{Checkpoint, Counters, Receipt, SendError, Sender, SessionState, TryFeedError};
use crate::model::NewRecord;

/// Sends records that the application numbers itself: by a row id, say, or a position in a file.
///
/// Numbers start at 1 or above and rise, and may have gaps. A record whose number the agent has
/// reached already is acknowledged and not stored again. All else is as for a [`Sender`].
#[derive(Clone, Debug)]
pub struct NumberedSender(pub(super) Sender);

impl NumberedSender {
    /// Waits for the agent, and returns the highest number known to be on its disk, or 0.
    ///
    /// An agent forgets a session that stays idle for long. A session from
    /// [`Session::resume`](super::Session::resume) allows for that. With any other, note the last
    /// acknowledged number now and then, and go on after the higher of the two.
    ///
    /// Cancelling it changes nothing.
    pub async fn last_seq_no(&self) -> Result<u64, SendError> {
        let known = |results: &Results| results.checkpoint.map(|checkpoint| Ok(checkpoint.seq_no));
        self.0.mailbox()?.until(|results| known(results).or(results.obstacle().map(Err))).await
    }

    /// What [`Self::last_seq_no`] gives, unless that would wait or fail.
    pub fn last_acknowledged(&self) -> Option<u64> {
        self.checkpoint().map(|checkpoint| checkpoint.seq_no)
    }

    /// What to store now and then, for the next [`Session::resume`](super::Session::resume).
    /// `None` until the agent has answered.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.0.mailbox().ok()?.inspect(|results| results.checkpoint)
    }

    /// Waits until the agent has the session, and returns the size of the largest request that it
    /// takes. The encoding adds up to 45 bytes to a record, and 41 for each key. Cancelling it
    /// changes nothing.
    pub async fn max_request_size(&self) -> Result<usize, SendError> {
        let known = |results: &Results| results.request_limit.map(Ok);
        self.0.mailbox()?.until(|results| known(results).or(results.obstacle().map(Err))).await
    }

    /// Why the session has ended, if it has.
    pub fn ending(&self) -> Option<SendError> {
        self.0.mailbox().ok()?.inspect(|results| results.failure.clone())
    }

    /// As [`Sender::feed`]: if it is cancelled, the record was not queued.
    #[inline]
    pub fn feed<'a>(
        &self,
        seq_no: u64,
        record: impl Into<NewRecord<'a>>,
    ) -> impl Future<Output = Result<Receipt, SendError>> {
        self.0.feed_as(Some(seq_no), [record.into()])
    }

    /// Queues records with consecutive numbers, of which all are stored or none. Together they
    /// have the limits of one record. If it is cancelled, none was queued.
    pub async fn feed_atomic(
        &self,
        first_seq_no: u64,
        records: &[NewRecord<'_>],
    ) -> Result<(), SendError> {
        if !records.is_empty() {
            self.0.feed_as(Some(first_seq_no), records).await?;
        }
        Ok(())
    }

    /// As [`Sender::try_feed`].
    #[inline]
    pub fn try_feed<'a>(
        &self,
        seq_no: u64,
        record: impl Into<NewRecord<'a>>,
    ) -> Result<Receipt, TryFeedError<'a>> {
        self.0.try_feed_as(Some(seq_no), record.into())
    }

    /// As [`Sender::send`]: if it is cancelled, the record may be queued.
    pub async fn send<'a>(
        &self,
        seq_no: u64,
        record: impl Into<NewRecord<'a>>,
    ) -> Result<(), SendError> {
        self.0.send_as(Some(seq_no), record.into()).await
    }

    /// As [`Sender::flush`]: cancelling it changes nothing.
    pub async fn flush(&self) -> Result<(), SendError> {
        self.0.flush().await
    }

    /// As [`Sender::close`]: if it is cancelled, the session still closes by the deadline.
    pub async fn close(&self, timeout: Duration) -> Result<(), SendError> {
        self.0.close(timeout).await
    }

    /// As [`Sender::state`].
    pub fn state(&self) -> SessionState {
        self.0.state()
    }

    /// As [`Sender::counters`].
    pub fn counters(&self) -> Counters {
        self.0.counters()
    }
}
