//! A transport made from the public API alone, which runs each call within its caller.

use std::io;
use std::sync::Arc;

use ackline::transport::{Inbound, Listener, Reply, Requests, Service, Status, Transport};
use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::{self, Either, Shared, select};
use futures::{FutureExt, StreamExt, stream};

/// The service, and word of the listener's end.
type Serving = (Arc<dyn Service>, Shared<oneshot::Receiver<()>>);

pub(crate) struct Direct(Shared<oneshot::Receiver<Serving>>);

pub(crate) struct DirectListener(oneshot::Sender<Serving>);

pub(crate) fn pair() -> (Direct, DirectListener) {
    let (announce, serving) = oneshot::channel();
    (Direct(serving.shared()), DirectListener(announce))
}

#[async_trait]
impl Transport for Direct {
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        let (service, gone) = self.0.clone().await.map_err(Status::unavailable)?;
        let reply = service.call(path, requests.map(Inbound::Message).map(Ok).boxed());
        let messages = stream::try_unfold((reply.messages, gone), |(mut messages, gone)| async {
            let Either::Right((message, _)) = select(gone.clone(), messages.next()).await else {
                return Err(Status::unavailable("the listener is gone"));
            };
            Ok(message.transpose()?.map(|message| (message, (messages, gone))))
        });
        Ok(Reply { max_request_size: reply.max_request_size, messages: messages.boxed() })
    }
}

#[async_trait]
impl Listener for DirectListener {
    async fn serve(self, service: Arc<dyn Service>) -> io::Result<()> {
        let (_alive, gone) = oneshot::channel();
        let _ = self.0.send((service, gone.shared()));
        future::pending().await
    }
}
