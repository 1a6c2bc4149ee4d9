//! Reading a queue: the same types serve a queue in this process and a remote one.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt};

use crate::model::{Code, Entry, Gap, GapCause, InvalidName, Page, Record, Status};
use crate::queue::QueueError;
use crate::runtime::Pool;
use crate::wire::v1::piece::Piece;
use crate::wire::{Malformed, Pages, v1};

/// A stream of a queue's entries, in order, which leaves no trace. At the end of the queue it
/// waits for more. After an error it has ended. Cancelling a poll loses nothing.
#[must_use = "streams do nothing unless polled"]
pub struct Reader {
    incoming: Pieces,
    pieces: std::vec::IntoIter<v1::Piece>,
    /// How many times `incoming` has given some.
    arrivals: u64,
    pool: Pool,
    pages: Pages,
    page: Option<Arc<Page>>,
    next_row: usize,
    max_record_size: u64,
    /// The offset of the next entry, which the committer checks against.
    position: Arc<AtomicU64>,
    /// Set when the consumer is taken over, after which entries read ahead must not be yielded.
    is_revoked: Arc<AtomicBool>,
    end_at_open: u64,
    stop_at: u64,
    queue_id: u64,
}

/// A [`Reader`] with a name and a durable position, which moves only when it commits.
///
/// A name has one live stream: when a newer one opens, this one ends with
/// [`ReadError::TakenOver`].
#[must_use = "streams do nothing unless polled"]
#[derive(Debug)]
pub struct Consumer {
    reader: Reader,
    committer: Committer,
}

/// Commits for a [`Consumer`] from anywhere, also after the stream has moved into a combinator.
#[derive(Clone)]
pub struct Committer {
    commit: Arc<dyn Commit>,
    yielded: Arc<AtomicU64>,
    is_revoked: Arc<AtomicBool>,
}

/// Why reading or committing failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// Open the consumer again to go on from its committed position.
    #[error("the consumer was taken over by a newer stream, moved or deleted")]
    TakenOver,
    /// The caller's fault.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// The queue in this process failed.
    #[error(transparent)]
    Queue(QueueError),
    /// The caller's fault: committing it would skip entries. Nothing was committed.
    #[error("offset {0} cannot be committed, as the stream has not yielded it")]
    NotYielded(u64),
    /// The agent refused, or could not be reached for the first time. The code `DataLoss` means
    /// that the queue was restored or replaced, and lacks what the stream has yielded: open the
    /// consumer again to go on from the position that the queue has for it.
    #[error(transparent)]
    Agent(Status),
    /// The peer's fault; a retry will not help.
    #[error("the records cannot be decoded: {0}")]
    Malformed(&'static str),
}

pub(crate) type Pieces = BoxStream<'static, Result<Vec<v1::Piece>, ReadError>>;

#[async_trait]
pub(crate) trait Commit: Send + Sync {
    /// Durably confirms everything below `position`. A `checkpoint` is stored in the same write.
    async fn commit(&self, position: u64, checkpoint: Option<Bytes>) -> Result<(), ReadError>;
}

impl Reader {
    pub(crate) fn new(opened: &v1::Opened, incoming: Pieces, is_revoked: Arc<AtomicBool>) -> Self {
        Self {
            incoming,
            pieces: Vec::new().into_iter(),
            arrivals: 0,
            pool: Pool::default(),
            pages: Pages::None,
            page: None,
            next_row: 0,
            max_record_size: 0,
            position: Arc::new(opened.start.into()),
            is_revoked,
            end_at_open: opened.end,
            stop_at: u64::MAX,
            queue_id: opened.queue_id,
        }
    }

    /// Makes the stream end where the queue ended when it was opened.
    pub fn up_to_present(mut self) -> Self {
        self.stop_at = self.end_at_open;
        self
    }

    /// The offset of the next entry. For a query, the first offset that it has not passed.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    /// The offset that the queue's next record had when this was opened.
    pub fn end_at_open(&self) -> u64 {
        self.end_at_open
    }

    /// The queue's random identity: a queue made anew under the same name has another.
    pub fn queue_id(&self) -> u64 {
        self.queue_id
    }

    /// It rises whenever the queue answers, even if a query has found nothing more.
    #[cfg(feature = "cli")]
    pub(crate) fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Moves on by one page or piece, and returns that if it is a gap.
    fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Gap>, ReadError>> {
        let malformed = |Malformed(cause)| ReadError::Malformed(cause);
        (self.page, self.next_row) = (self.pages.next_page().map_err(malformed)?, 0);
        if let Some(page) = &self.page {
            self.skip_to(page.first_offset);
            return Poll::Ready(Ok(None));
        }
        self.pages = Pages::None;
        match self.pieces.next().map(|piece| piece.piece) {
            Some(None) => Err(ReadError::Malformed("a piece is of an unknown kind"))?,
            Some(Some(Piece::Gap(gap))) if gap.from < self.stop_at => {
                return Poll::Ready(Ok(Some(gap.into())));
            }
            Some(Some(Piece::Gap(v1::Gap { from: end, .. }) | Piece::SearchedTo(end))) => {
                self.skip_to(end)
            }
            Some(Some(piece)) => {
                self.max_record_size = piece.max_record_size();
                self.pages = piece.pages(&self.pool).map_err(malformed)?;
            }
            None => {
                let pieces = ready!(self.incoming.poll_next_unpin(cx));
                self.pieces = pieces.ok_or(ReadError::Queue(QueueError::Closed))??.into_iter();
                self.arrivals += 1;
            }
        }
        Poll::Ready(Ok(None))
    }

    /// Passes the offsets that a query leaves out.
    fn skip_to(&self, offset: u64) {
        self.position.fetch_max(offset.min(self.stop_at), Relaxed);
    }

    fn yield_gap(&mut self, gap: Gap) -> Poll<Option<Result<Entry, ReadError>>> {
        self.position.store(gap.to.saturating_add(1), Relaxed);
        Poll::Ready(Some(Ok(Entry::Gap(gap))))
    }

    fn fail(&mut self, error: ReadError) -> Poll<Option<Result<Entry, ReadError>>> {
        self.stop_at = 0;
        self.incoming = stream::empty().boxed();
        Poll::Ready(Some(Err(error)))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("position", &self.position()).finish_non_exhaustive()
    }
}

crate::model::opaque_debug!(Committer);

impl Stream for Reader {
    type Item = Result<Entry, ReadError>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        while this.position() < this.stop_at {
            if this.is_revoked.load(Relaxed) {
                return this.fail(ReadError::TakenOver);
            }
            // The fast path, for nearly every entry: the next row of the present page.
            if let Some(page) = &this.page
                && let Some(row) = page.rows.get(this.next_row)
            {
                let (index, offset) = (this.next_row, page.first_offset + this.next_row as u64);
                this.next_row += 1;
                if row.payload.range().len() as u64 > this.max_record_size {
                    return this.yield_gap(Gap::new(offset, offset, GapCause::Oversized));
                }
                this.position.store(offset + 1, Relaxed);
                return Poll::Ready(Some(Ok(Record::new(page.clone(), index).into())));
            }
            match ready!(this.poll_refill(cx)) {
                Ok(None) => {}
                Ok(Some(gap)) => return this.yield_gap(gap),
                Err(error) => return this.fail(error),
            }
        }
        Poll::Ready(None)
    }
}

impl Consumer {
    pub(crate) fn new(reader: Reader, commit: impl Commit + 'static) -> Self {
        let (yielded, is_revoked) = (reader.position.clone(), reader.is_revoked.clone());
        Self { reader, committer: Committer { commit: Arc::new(commit), yielded, is_revoked } }
    }

    /// Confirms all that the stream has yielded, and returns once that is durable.
    ///
    /// If it is cancelled or fails, the commit may or may not have happened.
    pub async fn commit(&mut self) -> Result<(), ReadError> {
        self.committer.commit_below(self.reader.position(), None).await
    }

    /// A handle for those who batch or prefetch, and so handle less than they have been given.
    pub fn committer(&self) -> Committer {
        self.committer.clone()
    }

    /// Makes the stream end where the queue ended when it was opened.
    pub fn up_to_present(self) -> Self {
        Self { reader: self.reader.up_to_present(), ..self }
    }

    /// Where the stream stands.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// The stream and its committer, apart.
    pub fn into_parts(self) -> (Reader, Committer) {
        (self.reader, self.committer)
    }
}

impl Stream for Consumer {
    type Item = Result<Entry, ReadError>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.reader.poll_next_unpin(cx)
    }
}

impl Committer {
    /// Confirms every entry up to and including `offset`, and returns once that is durable.
    /// An offset that is confirmed already does nothing; one that the stream has not yielded is
    /// an error.
    ///
    /// If it is cancelled or fails, the commit may or may not have happened.
    pub async fn commit_through(&self, offset: u64) -> Result<(), ReadError> {
        if offset >= self.yielded.load(Relaxed) {
            return Err(ReadError::NotYielded(offset));
        }
        self.commit_below(offset + 1, None).await
    }

    /// Commits with no check that the stream has yielded the entries: the caller must ensure that.
    pub(crate) async fn commit_below(
        &self,
        position: u64,
        checkpoint: Option<Bytes>,
    ) -> Result<(), ReadError> {
        let outcome = self.commit.commit(position, checkpoint).await;
        if matches!(outcome, Err(ReadError::TakenOver)) {
            self.is_revoked.store(true, Relaxed);
        }
        outcome
    }
}

impl ReadError {
    /// Whether opening the stream again may succeed without anybody's help.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Queue(error) => error.is_transient(),
            Self::Agent(status) => matches!(
                status.code(),
                Code::Unavailable
                    | Code::Cancelled
                    | Code::Unknown
                    | Code::Internal
                    | Code::DeadlineExceeded
                    | Code::ResourceExhausted
            ),
            Self::TakenOver | Self::NotYielded(_) | Self::Name(_) | Self::Malformed(_) => false,
        }
    }
}

impl From<QueueError> for ReadError {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::TakenOver => Self::TakenOver,
            other => Self::Queue(other),
        }
    }
}

impl From<Status> for ReadError {
    fn from(status: Status) -> Self {
        if status.code() == Code::Aborted { Self::TakenOver } else { Self::Agent(status) }
    }
}

#[doc(hidden)]
impl From<v1::Gap> for Gap {
    fn from(gap: v1::Gap) -> Self {
        let cause = match gap.cause() {
            v1::gap::Cause::Damaged => GapCause::Damaged,
            v1::gap::Cause::Dropped => GapCause::Dropped,
            v1::gap::Cause::Oversized => GapCause::Oversized,
        };
        Self::new(gap.from, gap.to, cause)
    }
}
