//! Dialling.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use h2::{RecvStream, SendStream};
use http::header::{CONTENT_TYPE, TE};

use super::client_connection::{ClientConnection, Idle};
use super::connection::{poll_chunk, poll_ready};
use super::status;
use crate::model::Status;
use crate::runtime::Pool;
use crate::runtime::own::own_call;
use crate::runtime::transport::{Inbound, Reply, Requests, Transport};
use crate::transports::net::Dialer;
use crate::transports::net::framing::{Framed, deframe, frame};
use crate::transports::net::headers::{self, GRPC_CONTENT};
use crate::transports::{Address, Runtime};

/// Dials an agent with `h2`, on the runtime `R`.
#[derive(Clone, Debug)]
pub struct H2Transport<R> {
    dialer: Dialer<R>,
    /// `None` unless it reuses connections.
    idle: Option<Idle>,
}

/// A connection with its one call, which drives it.
struct Call<R> {
    dialer: Dialer<R>,
    idle: Option<Idle>,
    connection: Option<ClientConnection>,
    /// Says more than the errors that the connection's streams get.
    failure: Option<Status>,
    requests: Option<Requests>,
    body: SendStream<Framed>,
}

impl<R: Runtime> H2Transport<R> {
    /// It connects anew for each call.
    pub fn new(runtime: R, address: Address) -> Self {
        Self { dialer: Dialer::new(runtime, address), idle: None }
    }

    /// Lets a call take the connection of one that has just ended. That suits a program which
    /// opens session after session, and neither forks nor changes its runtime.
    #[cfg(feature = "cli")]
    pub(crate) fn reusing_connections(self) -> Self {
        Self { idle: Some(Idle::default()), ..self }
    }

    /// Speaks TLS, and nothing else.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn with_tls(mut self, tls: crate::transports::ClientTls) -> Self {
        self.dialer.tls = Some(tls);
        self
    }
}

#[async_trait]
impl<R: Runtime> Transport for H2Transport<R> {
    fn is_local(&self) -> bool {
        self.dialer.is_local()
    }

    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        own_call(self.open(path, requests)).await
    }
}

impl<R: Runtime> H2Transport<R> {
    async fn open(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        let Self { dialer, idle } = self.clone();
        let kept = poll_fn(|cx| {
            Poll::Ready(idle.as_ref().and_then(|it| it.take(dialer.runtime.now(), cx)))
        });
        let mut connection = match kept.await {
            Some(connection) => connection,
            None => ClientConnection::open(&dialer).await?,
        };
        let request =
            http::Request::post(dialer.origin() + path).header(CONTENT_TYPE, GRPC_CONTENT);
        let mut request =
            request.header(TE, "trailers").body(()).map_err(|error| dialer.broken(&error))?;
        request.headers_mut().extend(dialer.headers());
        let (mut response, body) = connection
            .opener
            .send_request(request, false)
            .map_err(|error| dialer.broken(&error))?;

        let (connection, requests) = (Some(connection), Some(requests));
        let mut call = Call { dialer, idle, connection, failure: None, requests, body };
        let response = poll_fn(|cx| {
            call.drive(cx);
            response.poll_unpin(cx)
        });
        let (head, mut body) = response.await.map_err(|error| call.broken(&error))?.into_parts();
        let max_request_size = headers::max_request_size(&head.headers);
        if status::from_trailers(&head.headers).transpose()?.is_some() {
            return Ok(Reply { max_request_size, messages: stream::empty().boxed() });
        }
        if head.status != http::StatusCode::OK {
            return Err(status::from_http(head.status));
        }
        let chunks = stream::poll_fn(move |cx| call.poll_response(&mut body, cx));
        let messages = deframe(chunks, Pool::default()).try_filter_map(|inbound| {
            future::ready(match inbound {
                Inbound::Arriving(_) => Ok(None),
                Inbound::Message(message) => Ok(Some(message)),
                Inbound::Compressed(_) => Err(Status::new(
                    crate::model::Code::Internal,
                    "a response is compressed, unasked",
                )),
            })
        });
        Ok(Reply { max_request_size, messages: messages.boxed() })
    }
}

impl<R: Runtime> Call<R> {
    fn drive(&mut self, cx: &mut Context<'_>) {
        // A failure to send shows in the response, which may also hold the server's reason.
        while let Some(requests) = &mut self.requests
            && poll_ready(&mut self.body, cx) == Poll::Ready(true)
            && let Poll::Ready(request) = requests.poll_next_unpin(cx)
        {
            if let Some(message) = request {
                let _ = self.body.send_data(frame(message), false);
            } else {
                let _ = self.body.send_data(bytes::Buf::chain(Bytes::new(), Bytes::new()), true);
                self.requests = None;
            }
        }
        if let Some(Poll::Ready(ended)) = self.connection.as_mut().map(|live| live.poll(cx)) {
            self.failure = ended.err().map(|error| self.dialer.broken(&error));
            self.connection = None;
        }
    }

    fn poll_response(
        &mut self,
        body: &mut RecvStream,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Status>>> {
        self.drive(cx);
        if let Some(chunk) = ready!(poll_chunk(body, cx)) {
            return Poll::Ready(Some(chunk.map_err(|error| self.broken(&error))));
        }
        let trailers = ready!(body.poll_trailers(cx)).map_err(|error| self.broken(&error))?;
        let status = trailers.as_ref().and_then(status::from_trailers);
        let missing = || Err(Status::unavailable("the call ended without a status"));
        let failure = status.unwrap_or_else(missing).err();
        if let (Some(idle), None, None) = (&self.idle, &failure, &self.requests)
            && let Some(connection) = self.connection.take()
        {
            idle.keep(connection, self.dialer.runtime.now());
        }
        Poll::Ready(failure.inspect(|status| self.dialer.heed(status.message())).map(Err))
    }

    fn broken(&self, error: &h2::Error) -> Status {
        self.failure.clone().unwrap_or_else(|| self.dialer.broken(error))
    }
}
