//! One `Control` call: commands, each answered before the next is read.

use bytes::Bytes;
use futures::stream::{self, Stream};

use super::call::{decode, small_request};
use super::{Agent, Permission};
use crate::Name;
use crate::queue::QueueError;
use crate::transport::{Code, Incoming, Status};
use crate::wire::v1::{self, control_request::Command};
use crate::wire::{self};

pub(super) fn serve(agent: Agent, requests: Incoming) -> impl Stream<Item = Result<Bytes, Status>> {
    stream::try_unfold((agent, requests), |(agent, mut requests)| async move {
        let request = small_request(&mut requests, agent.max_message_size());
        let Some(request) = agent.calls().unless_stopping(request).await? else { return Ok(None) };
        let response = execute(&agent, decode(request)?).await?;
        Ok(Some((wire::encode(&response), (agent, requests))))
    })
}

async fn execute(
    agent: &Agent,
    request: v1::ControlRequest,
) -> Result<v1::ControlResponse, Status> {
    agent.access().check(&request.credential, Permission::Read)?;
    match request.command {
        Some(Command::Commit(commit)) => {
            let queue = agent.queue(&Name::new(&commit.queue)?).await?;
            let (name, lease) = (Name::new(&commit.consumer)?, commit.lease.unwrap_or_default());
            match queue.commit(&name, lease, commit.position).await {
                Err(QueueError::UnknownConsumer(_)) => Err(QueueError::TakenOver)?,
                result => result?,
            }
            Ok(v1::ControlResponse::default())
        }
        None => Err(Status::new(Code::Unimplemented, "this agent does not know the command")),
    }
}
