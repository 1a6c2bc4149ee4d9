//! What every call of the agent needs: small requests, statuses, and word of the shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;
use event_listener::Event;
use futures::TryStreamExt;
use futures::future::{Either, select};

use super::AgentError;
use crate::queue::{Queue, QueueError};
use crate::transport::{Code, Inbound, Incoming, Status};
use crate::wire::Point;

/// Requests other than batches are read before anything is known of the client.
const MAX_SMALL_REQUEST_BYTES: usize = 128 << 10;

/// Counts the open calls, and tells them when to stop.
#[derive(Default)]
pub(super) struct Calls {
    open: AtomicUsize,
    stopping: AtomicBool,
    stop: Event,
    all_ended: Event,
}

pub(super) struct OpenCall(Arc<Calls>);

impl Calls {
    pub(super) fn begin(self: &Arc<Self>) -> OpenCall {
        self.open.fetch_add(1, Ordering::SeqCst);
        OpenCall(self.clone())
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.stop.notify(usize::MAX);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub(super) async fn stopping(self: Arc<Self>) {
        let stop = self.stop.listen();
        if !self.is_stopping() {
            stop.await;
        }
    }

    pub(super) async fn all_ended(&self) {
        let ended = self.all_ended.listen();
        if self.open.load(Ordering::SeqCst) > 0 {
            ended.await;
        }
    }

    /// Awaits `work`, unless the agent stops first.
    pub(super) async fn unless_stopping<T>(
        self: &Arc<Self>,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        match select(std::pin::pin!(self.clone().stopping()), std::pin::pin!(work)).await {
            Either::Left(_) => Err(AgentError::Stopping.into()),
            Either::Right((result, _)) => result,
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.0.open.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.all_ended.notify(usize::MAX);
        }
    }
}

pub(super) fn check_size(len: usize, limit: usize) -> Result<(), Status> {
    if len <= limit {
        return Ok(());
    }
    let message = format_args!("a request of {len} bytes is above the limit of {limit}");
    Err(Status::new(Code::ResourceExhausted, message))
}

/// The next message, which must not be a batch. `None` after a half-close.
pub(super) async fn small_request(
    requests: &mut Incoming,
    limit: usize,
) -> Result<Option<Bytes>, Status> {
    while let Some(inbound) = requests.try_next().await? {
        let len = inbound.message_len();
        if len > MAX_SMALL_REQUEST_BYTES {
            check_size(len, limit)?;
            return Err(Status::invalid(
                "this request has 128 KiB at most, and is no batch of data",
            ));
        }
        if let Inbound::Message(message) = inbound {
            return Ok(Some(message));
        }
    }
    Ok(None)
}

pub(super) fn decode<M: prost::Message + Default>(message: Bytes) -> Result<M, Status> {
    M::decode(message).map_err(|_| Status::invalid("the request cannot be decoded"))
}

/// Refuses a reader or a commit that has seen entries which the queue does not have.
pub(super) fn check_history(queue: &Queue, seen: Option<Point>) -> Result<(), Status> {
    if seen.is_none_or(|seen| queue.includes(seen)) {
        return Ok(());
    }
    let message = "the queue was restored or replaced, and no longer has all that was read: \
                   open it again, to go on from what it has";
    Err(Status::new(Code::DataLoss, message))
}

impl From<QueueError> for Status {
    fn from(error: QueueError) -> Self {
        let code = match error {
            QueueError::Io { .. } | QueueError::Locked(_) | QueueError::Closed => Code::Unavailable,
            QueueError::NewerFormat(_)
            | QueueError::NumberTooHigh { .. }
            | QueueError::Held { .. }
            | QueueError::NotDelivered { .. } => Code::FailedPrecondition,
            QueueError::TakenOver => Code::Aborted,
            QueueError::UnknownConsumer(_) => Code::NotFound,
            QueueError::Name(_) | QueueError::InvalidRecord(_) => Code::InvalidArgument,
            QueueError::PastTheEnd { .. } => Code::OutOfRange,
            QueueError::Limit { .. } => Code::ResourceExhausted,
        };
        Self::new(code, error)
    }
}

impl From<AgentError> for Status {
    fn from(error: AgentError) -> Self {
        match error {
            AgentError::Queue(error) => error.into(),
            AgentError::UnknownQueue(_) => Self::new(Code::NotFound, error),
            AgentError::VQueueDirectory(_) | AgentError::Stopping => Self::unavailable(error),
        }
    }
}

impl From<crate::InvalidName> for Status {
    fn from(error: crate::InvalidName) -> Self {
        Self::invalid(error)
    }
}
