//! One `Read` call: a remote consumer's or reader's stream.

use bytes::Bytes;
use futures::stream::{self, Stream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use prost::Message;

use super::call::{decode, small_request};
use super::{Agent, AgentError, Permission};
use crate::Name;
use crate::buffers::Pool;
use crate::transport::{Code, Incoming, Status};
use crate::wire::{self, v1};

pub(super) fn serve(
    agent: Agent,
    mut requests: Incoming,
) -> impl Stream<Item = Result<Bytes, Status>> {
    async move {
        let request = small_request(&mut requests, agent.max_message_size());
        let request = agent.calls().unless_stopping(request).await?;
        let request: v1::ReadRequest = decode(request.unwrap_or_default())?;
        agent.access().check(&request.credential, Permission::Read)?;
        let queue = agent.queue(&Name::new(&request.queue)?).await?;
        let changed =
            |how| Status::new(Code::DataLoss, format_args!("the queue {how} during the read"));
        if request.resumes.is_some_and(|earlier| earlier.queue_id != queue.id()) {
            return Err(changed("was replaced"));
        }
        let (opened, pieces) = match request.consumer.as_str() {
            "" => queue.read(request.from),
            name => {
                let resumed = request.resumes.and_then(|earlier| earlier.lease);
                queue.read_as(&Name::new(name)?, request.from, resumed).await?
            }
        };
        if request.resumes.is_some_and(|earlier| opened.start > opened.end.max(earlier.start)) {
            return Err(changed("lost its last records"));
        }

        if let Some(lease) = opened.lease.filter(|_| request.committed > 0) {
            // Else a consumer at the end of a full queue would hold it, with nothing left to commit.
            queue.commit(&Name::new(&request.consumer)?, lease, request.committed).await?;
        }

        let live =
            opened.lease.map(|lease| agent.leases().hold(&request.queue, &request.consumer, lease));
        let pool = Pool::default();
        let first = wire::encode(&v1::ReadResponse { opened: Some(opened), pieces: Vec::new() });
        let rest = pieces.err_into().map_ok(move |pieces| {
            let _until_the_stream_ends = &live;
            let response = v1::ReadResponse { opened: None, pieces };
            let mut buffer = pool.take(response.encoded_len());
            response.encode_raw(&mut *buffer);
            buffer.freeze()
        });
        let stopped = stream::iter([Err(AgentError::Stopping.into())]);
        Ok(stream::iter([Ok(first)]).chain(rest.take_until(agent.stopping())).chain(stopped))
    }
    .try_flatten_stream()
}
