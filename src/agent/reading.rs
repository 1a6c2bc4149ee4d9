//! One `Read` call: a remote consumer's or reader's stream.

use bytes::Bytes;
use futures::stream::{self, Stream};
use futures::{StreamExt, TryFutureExt};

use super::call::{check_history, decode, small_request};
use super::responses::{Items, ReadResponses};
use super::unread::Watched;
use super::{Agent, AgentError, Permission};
use crate::Name;
use crate::transport::{Code, Incoming, Status};
use crate::wire::v1;

pub(super) fn serve(
    agent: Agent,
    mut requests: Incoming,
    items: Items,
) -> impl Stream<Item = Result<Bytes, Status>> {
    async move {
        let request = small_request(&mut requests, agent.max_message_size());
        let request = agent.calls().unless_stopping(request).await?;
        let request: v1::ReadRequest = decode(request.unwrap_or_default())?;
        agent.access().check(&request.credential, Permission::Read)?;
        let queue_name = Name::new(&request.queue)?;
        let changed =
            |how| Status::new(Code::DataLoss, format_args!("the queue {how} during the read"));
        let queue = match agent.queue(&queue_name).await {
            Err(AgentError::UnknownQueue(_)) if request.resumes.is_some() => {
                return Err(changed("was removed"));
            }
            queue => queue?,
        };
        if request.resumes.is_some_and(|earlier| earlier.queue_id != queue.id()) {
            return Err(changed("was replaced"));
        }
        check_history(&queue, request.seen)?;
        let (opened, subscription) = match request.consumer.as_str() {
            "" => queue.read(request.from),
            name => {
                let (name, resumed) =
                    (Name::new(name)?, request.resumes.and_then(|earlier| earlier.lease));
                agent.check_not_forwarded(&queue_name, &name)?;
                queue.read_as(&name, request.from, resumed).await?
            }
        };
        if request.resumes.is_some_and(|earlier| opened.start > opened.end.max(earlier.start)) {
            return Err(changed("lost its last records"));
        }

        if let Some(lease) = opened.lease.filter(|_| request.committed > 0) {
            // Else a consumer at the end of a full queue would hold it, with nothing left to commit.
            queue.commit(&Name::new(&request.consumer)?, lease, request.committed, None).await?;
        }

        let live =
            opened.lease.map(|lease| agent.leases().hold(&request.queue, &request.consumer, lease));
        let responses =
            ReadResponses::new(subscription, agent.readers().clone(), items, opened.start);
        let end = Some(queue.point_at(opened.start));
        let first =
            responses.encode(&v1::ReadResponse { opened: Some(opened), pieces: Vec::new(), end });
        let rest = Watched::new(agent.clone(), responses).inspect(move |_| {
            let _until_the_stream_ends = &live;
        });
        let stopped = stream::iter([Err(AgentError::Stopping.into())]);
        Ok(stream::iter([Ok(first)]).chain(rest.take_until(agent.stopping())).chain(stopped))
    }
    .try_flatten_stream()
}
