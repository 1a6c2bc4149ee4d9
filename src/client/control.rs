//! Commands to an agent, over a call that stays open between them.

use bytes::Bytes;
use futures::channel::mpsc;
use futures::lock::Mutex;
use futures::stream::{self, BoxStream, StreamExt};

use super::Endpoint;
use super::stream::next_message;
use crate::model::Status;
use crate::queue::ReadError;
use crate::wire::v1::control_request::Command;
use crate::wire::{self, CONTROL_PATH, v1};

pub(super) struct Control {
    endpoint: Endpoint,
    call: Mutex<Option<Call>>,
}

struct Call {
    requests: mpsc::Sender<Bytes>,
    responses: BoxStream<'static, Result<Bytes, Status>>,
}

impl Control {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, call: Mutex::new(None) }
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The call is taken out meanwhile, so that no answer of a cancelled command is left in it.
    pub(super) async fn execute(&self, command: Command) -> Result<v1::ControlResponse, ReadError> {
        let credential = self.endpoint.secret.expose().to_owned();
        let request = wire::encode(&v1::ControlRequest { credential, command: Some(command) });
        let mut slot = self.call.lock().await;
        if let Some(mut call) = slot.take()
            && call.requests.try_send(request.clone()).is_ok()
        {
            match next_message(&mut call.responses).await {
                // An idle call may have been closed long ago, so try again on a new one.
                Err(error) if error.is_transient() => {}
                result => return result.inspect(|_| *slot = Some(call)),
            }
        }
        let (requests, later) = mpsc::channel(0);
        let reply = self
            .endpoint
            .transport
            .call(CONTROL_PATH, stream::iter([request]).chain(later).boxed())
            .await?;
        let mut call = Call { requests, responses: reply.messages };
        next_message(&mut call.responses).await.inspect(|_| *slot = Some(call))
    }
}
