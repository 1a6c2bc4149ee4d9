//! Calls within one process, over channels. It works on any executor.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::channel::{mpsc, oneshot};
use futures::future::select;
use futures::{SinkExt, StreamExt, stream};

use crate::model::Status;
use crate::runtime::own::OwnWork;
use crate::runtime::transport::{Inbound, Listener, Reply, Requests, Service, Transport};

/// Dials the listener that it was made with.
#[derive(Clone)]
pub struct LoopbackTransport(mpsc::UnboundedSender<Dial>);

/// Serves until it is dropped, or all its transports and their calls are gone.
pub struct LoopbackListener(mpsc::UnboundedReceiver<Dial>);

struct Dial {
    path: &'static str,
    requests: Requests,
    headers: oneshot::Sender<Option<usize>>,
    /// `None` is the status `OK`. A channel that closes without a status is a broken link.
    responses: mpsc::Sender<Option<Result<Bytes, Status>>>,
    hung_up: oneshot::Receiver<()>,
}

/// A transport and the listener that it reaches.
pub fn pair() -> (LoopbackTransport, LoopbackListener) {
    let (dial, accept) = mpsc::unbounded();
    (LoopbackTransport(dial), LoopbackListener(accept))
}

#[async_trait]
impl Transport for LoopbackTransport {
    fn is_local(&self) -> bool {
        true
    }

    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        let gone = || Status::unavailable("the loopback listener is gone");
        let ((headers, answered), (line, hung_up)) = (oneshot::channel(), oneshot::channel());
        let (responses, received) = mpsc::channel(1);
        self.0
            .unbounded_send(Dial { path, requests, headers, responses, hung_up })
            .map_err(|_| gone())?;
        let max_request_size = answered.await.map_err(|_| gone())?;
        let messages =
            stream::try_unfold((received, line), move |(mut received, line)| async move {
                let message = received.next().await.ok_or_else(gone)?.transpose()?;
                Ok(message.map(|message| (message, (received, line))))
            });
        Ok(Reply { max_request_size, messages: messages.boxed() })
    }
}

#[async_trait]
impl Listener for LoopbackListener {
    async fn serve(self, service: Arc<dyn Service>) -> io::Result<()> {
        OwnWork::serving(self.0.for_each_concurrent(None, |dial| answer(&*service, dial))).await;
        Ok(())
    }
}

async fn answer(service: &dyn Service, dial: Dial) {
    let Dial { path, requests, headers, mut responses, hung_up } = dial;
    let mut reply =
        service.call(path, requests.map(|message| Ok(Inbound::Message(message))).boxed());
    let _ = headers.send(reply.max_request_size);
    let relay = async {
        loop {
            let item = reply.messages.next().await;
            let is_last = !matches!(item, Some(Ok(_)));
            if responses.feed(item).await.is_err() || is_last {
                break;
            }
        }
    };
    select(hung_up, std::pin::pin!(relay)).await;
}

crate::model::opaque_debug!(LoopbackTransport);

crate::model::opaque_debug!(LoopbackListener);
