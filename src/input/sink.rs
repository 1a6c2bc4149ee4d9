//! What an input writes to.

use futures::TryFutureExt;

use crate::model::{Loss, NewRecord};
use crate::session::{NumberedSender, SendError};

/// Takes numbered records, and stores each once. A [`NumberedSender`] is one, for an agent, and a
/// [`QueueSink`](super::QueueSink) is one, for a queue in this process.
///
/// Numbers start at 1 or above and rise, and may have gaps: a position in a file will do. A record
/// whose number has been reached already is not stored again. So after any failure or crash, an
/// input asks a new sink for `last_seq_no` and goes on from there.
pub trait RecordSink: Send {
    /// Why a record was not accepted or stored.
    type Error: std::error::Error + Send + Sync + 'static;

    /// The highest number that is known to be durable, or 0.
    fn last_seq_no(&mut self) -> impl Future<Output = Result<u64, Self::Error>> + Send;

    /// Queues a record, waiting only for room. It is sure to be stored only after a `flush`.
    /// If it is cancelled, the record was not queued.
    fn feed(
        &mut self,
        seq_no: u64,
        record: NewRecord<'_>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// As `feed`, for records with consecutive numbers of which all are stored or none. Together
    /// they have the limits of one record.
    fn feed_atomic(
        &mut self,
        first_seq_no: u64,
        records: &[NewRecord<'_>],
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// As `feed`, for a [`Loss`] that `detail` describes.
    fn report_loss(
        &mut self,
        seq_no: u64,
        detail: &str,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        async move { self.feed(seq_no, (&Loss::new(detail)).into()).await }
    }

    /// Returns once all that was fed is durable. Cancelling it loses nothing.
    fn flush(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

impl RecordSink for NumberedSender {
    type Error = SendError;

    async fn last_seq_no(&mut self) -> Result<u64, SendError> {
        Self::last_seq_no(self).await
    }

    #[inline]
    fn feed(
        &mut self,
        seq_no: u64,
        record: NewRecord<'_>,
    ) -> impl Future<Output = Result<(), SendError>> + Send {
        Self::feed(self, seq_no, record).map_ok(drop)
    }

    async fn feed_atomic(
        &mut self,
        first_seq_no: u64,
        records: &[NewRecord<'_>],
    ) -> Result<(), SendError> {
        Self::feed_atomic(self, first_seq_no, records).await
    }

    async fn flush(&mut self) -> Result<(), SendError> {
        Self::flush(self).await
    }
}
