//! Reading a queue: the same types serve a queue in this process and a remote one.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use futures::stream::{BoxStream, Stream, StreamExt};

use crate::queue::QueueError;
use crate::transport::{Code, Status};
use crate::wire::v1::{self, piece::Piece};
use crate::wire::{Malformed, Page, Pager};
use crate::{Entry, Gap, GapCause, InvalidName, Record};

/// A stream of a queue's entries, in order, which leaves no trace. At the end of the queue it
/// waits for more. After an error it has ended. Cancelling a poll loses nothing.
#[must_use = "streams do nothing unless polled"]
pub struct Reader {
    source: Option<Pieces>,
    pieces: std::vec::IntoIter<v1::Piece>,
    run: Option<OpenRun>,
    position: u64,
    end_at_open: u64,
    stop_at: u64,
    queue_id: u64,
}

/// A [`Reader`] with a name and a durable position, which moves only when it commits.
///
/// A name has one live stream: when a newer one opens, this one ends with
/// [`ReadError::TakenOver`].
#[must_use = "streams do nothing unless polled"]
pub struct Consumer {
    reader: Reader,
    committer: Committer,
}

/// Commits for a [`Consumer`] from anywhere, also after the stream has moved into a combinator.
#[derive(Clone)]
pub struct Committer(Arc<dyn Commit>);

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
    /// The agent refused, or could not be reached for the first time.
    #[error(transparent)]
    Agent(Status),
    /// The peer's fault; a retry will not help.
    #[error("the records cannot be decoded: {0}")]
    Malformed(&'static str),
}

pub(crate) type Pieces = BoxStream<'static, Result<Vec<v1::Piece>, ReadError>>;

#[async_trait]
pub(crate) trait Commit: Send + Sync {
    /// Durably confirms everything below `position`.
    async fn commit(&self, position: u64) -> Result<(), ReadError>;
}

struct OpenRun {
    pager: Pager,
    page: Option<Arc<Page>>,
    next_row: usize,
    max_record_size: u64,
}

impl Reader {
    pub(crate) fn new(opened: &v1::Opened, source: Pieces) -> Self {
        Self {
            source: Some(source),
            pieces: Vec::new().into_iter(),
            run: None,
            position: opened.start,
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

    /// The offset of the next entry.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The offset that the queue's next record had when this was opened.
    pub fn end_at_open(&self) -> u64 {
        self.end_at_open
    }

    /// The queue's random identity: a queue made anew under the same name has another.
    pub fn queue_id(&self) -> u64 {
        self.queue_id
    }

    #[inline]
    fn next_buffered(&mut self) -> Result<Option<Entry>, Malformed> {
        loop {
            if let Some(run) = &mut self.run
                && let Some(entry) = run.next_entry()?
            {
                return Ok(Some(entry));
            }
            self.run = None;
            match self.pieces.next().map(|piece| piece.piece) {
                None => return Ok(None),
                Some(None) => return Err(Malformed("a piece is of an unknown kind")),
                Some(Some(Piece::Gap(gap))) => return Ok(Some(Entry::Gap(gap.into()))),
                Some(Some(Piece::Run(run))) => {
                    let max_record_size = run.max_record_size;
                    let pager = Pager::new(run)?;
                    self.run = Some(OpenRun { pager, page: None, next_row: 0, max_record_size });
                }
            }
        }
    }

    fn fail(&mut self, error: ReadError) -> Poll<Option<Result<Entry, ReadError>>> {
        self.stop_at = 0;
        self.source = None;
        Poll::Ready(Some(Err(error)))
    }
}

impl Stream for Reader {
    type Item = Result<Entry, ReadError>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.position < self.stop_at {
            match self.next_buffered() {
                Ok(Some(entry)) => {
                    self.position = entry.offset().saturating_add(1);
                    return Poll::Ready(Some(Ok(entry)));
                }
                Ok(None) => {}
                Err(Malformed(cause)) => return self.fail(ReadError::Malformed(cause)),
            }
            let Some(source) = &mut self.source else { break };
            match ready!(source.poll_next_unpin(cx)) {
                Some(Ok(pieces)) => self.pieces = pieces.into_iter(),
                Some(Err(error)) => return self.fail(error),
                None => self.source = None,
            }
        }
        Poll::Ready(None)
    }
}

impl OpenRun {
    #[inline]
    fn next_entry(&mut self) -> Result<Option<Entry>, Malformed> {
        if self.page.as_ref().is_none_or(|page| self.next_row == page.rows.len()) {
            self.page = self.pager.next_page()?.map(Arc::new);
            self.next_row = 0;
        }
        let Some(page) = &self.page else { return Ok(None) };
        let record = Record::new(page.clone(), self.next_row);
        self.next_row += 1;
        if record.payload().len() as u64 > self.max_record_size {
            let offset = record.offset();
            let gap = Gap { from: offset, to: offset, cause: GapCause::Oversized };
            return Ok(Some(Entry::Gap(gap)));
        }
        Ok(Some(Entry::Record(record)))
    }
}

impl Consumer {
    pub(crate) fn new(reader: Reader, commit: impl Commit + 'static) -> Self {
        Self { reader, committer: Committer(Arc::new(commit)) }
    }

    /// Confirms all that the stream has yielded, and returns once that is durable.
    ///
    /// If it is cancelled or fails, the commit may or may not have happened.
    pub async fn commit(&mut self) -> Result<(), ReadError> {
        self.committer.0.commit(self.reader.position).await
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
    /// An offset that is confirmed already does nothing; one past the end is an error.
    ///
    /// If it is cancelled or fails, the commit may or may not have happened.
    pub async fn commit_through(&self, offset: u64) -> Result<(), ReadError> {
        self.0.commit(offset.saturating_add(1)).await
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
            Self::TakenOver | Self::Name(_) | Self::Malformed(_) => false,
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

impl From<v1::Gap> for Gap {
    fn from(gap: v1::Gap) -> Self {
        let cause = match gap.cause() {
            v1::gap::Cause::Damaged => GapCause::Damaged,
            v1::gap::Cause::Dropped => GapCause::Dropped,
            v1::gap::Cause::Oversized => GapCause::Oversized,
        };
        Self { from: gap.from, to: gap.to, cause }
    }
}
