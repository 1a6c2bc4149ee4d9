//! What every call of the agent needs: small requests, and checks of size and history.

use bytes::Bytes;
use futures::TryStreamExt;

use crate::model::{Code, Status};
use crate::queue::Queue;
use crate::runtime::transport::{Inbound, Incoming};
use crate::wire::Point;

/// Requests other than batches are read before anything is known of the client.
const MAX_SMALL_REQUEST_BYTES: usize = 128 << 10;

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
