//! The traits between ackline and whatever carries its gRPC calls.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

pub use crate::model::{Code, Status};

pub(crate) const GRPC_PREFIX_BYTES: usize = 5;

/// Dials an agent.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Opens a bidirectional call to the method at `path`, on a connection that has no other.
    ///
    /// `requests` must be sent without waiting for the response headers, as some servers send
    /// none until they have a message. Its end is a half-close. Dropping the future or the
    /// [`Reply`] cancels the call.
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status>;

    /// Whether no call can leave this machine, so that compressing it would only cost time.
    fn is_local(&self) -> bool {
        false
    }
}

/// Accepts calls: the twin of [`Transport`].
#[async_trait]
pub trait Listener: Send + 'static {
    /// Hands every call to `service`. Dropping the future stops listening and cuts all calls.
    async fn serve(self, service: Arc<dyn Service>) -> io::Result<()>;
}

/// What a [`Listener`] serves. [`Agent`](crate::agent::Agent) is one.
pub trait Service: Send + Sync + 'static {
    /// Starts a call, which makes progress while the reply's messages are polled.
    fn call(&self, path: &str, requests: Incoming) -> Reply;

    /// As `call`, for a listener on a socket. It has the request's headers, and the reply's items are
    /// the bytes of its HTTP/2 body, with gRPC's prefixes and cut anywhere. So a client that stalls in
    /// a large message holds only a part of it in memory.
    fn call_for_body(&self, path: &str, _headers: &dyn Headers, requests: Incoming) -> Reply {
        self.call(path, requests).into_body()
    }
}

/// The headers of a call, and where it comes from.
pub trait Headers {
    /// The first value of the header with this name, which is in lower case.
    fn get(&self, name: &str) -> Option<&[u8]>;

    /// The client's address, for the log and the status.
    fn peer(&self) -> Option<SocketAddr> {
        None
    }

    /// Whether the client is known to be on this machine, with no proxy or tunnel in between.
    fn is_local(&self) -> bool {
        false
    }
}

/// No headers.
impl Headers for () {
    fn get(&self, _: &str) -> Option<&[u8]> {
        None
    }
}

/// The encoded messages that a client sends.
pub type Requests = BoxStream<'static, Bytes>;

/// The messages of a call as its server gets them. The end is a half-close.
pub type Incoming = BoxStream<'static, Result<Inbound, Status>>;

/// An item of [`Incoming`].
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inbound {
    /// A message of this many bytes is arriving. A transport that reads from a network says so
    /// before it spends memory, and again as more arrives: the service refuses the message, or
    /// polls on once it has room.
    Arriving(usize),
    /// A whole message.
    Message(Bytes),
    /// A whole message, compressed as the header `grpc-encoding` says.
    Compressed(Bytes),
}

/// The server's side of a call.
pub struct Reply {
    /// The `ua-max-receive-message-size` header.
    pub max_request_size: Option<usize>,
    /// Encoded messages. A plain end is the status `OK`; an error is the last item.
    pub messages: BoxStream<'static, Result<Bytes, Status>>,
}

#[async_trait]
impl<T: Transport + ?Sized> Transport for Arc<T> {
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        (**self).call(path, requests).await
    }

    fn is_local(&self) -> bool {
        (**self).is_local()
    }
}

crate::model::opaque_debug!(Reply);

impl Reply {
    /// Puts gRPC's prefix before each message.
    pub(crate) fn into_body(self) -> Self {
        let prefixed = |message: Bytes| [&grpc_prefix(message.len()), &message[..]].concat().into();
        Self { messages: self.messages.map_ok(prefixed).boxed(), ..self }
    }
}

impl Inbound {
    /// The length of the message that is arriving, or has arrived.
    pub fn message_len(&self) -> usize {
        match self {
            Self::Arriving(len) => *len,
            Self::Message(message) | Self::Compressed(message) => message.len(),
        }
    }
}

/// gRPC's prefix for a message of `len` bytes that is not compressed.
pub(crate) fn grpc_prefix(len: usize) -> [u8; GRPC_PREFIX_BYTES] {
    let [a, b, c, d] = (len as u32).to_be_bytes();
    [0, a, b, c, d]
}
