//! The traits between ackline and whatever carries its gRPC calls.

use std::any::Any;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

use crate::wire::grpc_prefix;

/// Dials an agent.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Opens a bidirectional call to the method at `path`, on a connection of its own.
    ///
    /// `requests` must be sent without waiting for the response headers, as some servers send
    /// none until they have a message. Its end is a half-close. Dropping the future or the
    /// [`Reply`] cancels the call.
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status>;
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

    /// As `call`, but the reply's items are the bytes of its HTTP/2 body, with gRPC's prefixes and
    /// cut anywhere. A listener on a socket uses this, so that a client that stalls in a large
    /// message holds only a part of it in memory.
    fn call_for_body(&self, path: &str, requests: Incoming) -> Reply {
        self.call(path, requests).into_body()
    }
}

/// The encoded messages that a client sends.
pub type Requests = BoxStream<'static, Bytes>;

/// The messages of a call as its server gets them. The end is a half-close.
pub type Incoming = BoxStream<'static, Result<Inbound, Status>>;

/// An item of [`Incoming`].
#[derive(Debug, PartialEq, Eq)]
pub enum Inbound {
    /// A message of this many bytes is arriving. A transport that reads from a network says so
    /// before it spends memory, and again as more arrives: the service refuses the message, or
    /// polls on once it has room.
    Arriving(usize),
    /// A whole message.
    Message(Bytes),
}

/// The server's side of a call.
pub struct Reply {
    /// The `ua-max-receive-message-size` header.
    pub max_request_size: Option<usize>,
    /// Encoded messages. A plain end is the status `OK`; an error is the last item.
    pub messages: BoxStream<'static, Result<Bytes, Status>>,
}

/// Why a call failed. A broken or silent connection is [`Code::Unavailable`].
#[derive(Clone, thiserror::Error)]
#[error("{} ({code:?})", self.message())]
pub struct Status {
    code: Code,
    details: Arc<Details>,
}

struct Details {
    message: String,
    /// What the failure leaves to the caller. It never crosses the network, and is never changed.
    attachment: Option<AssertUnwindSafe<Box<dyn Any + Send + Sync>>>,
}

/// The gRPC status codes other than `OK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the gRPC specification defines them")]
pub enum Code {
    Cancelled = 1,
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ResourceExhausted,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    Unimplemented,
    Internal,
    Unavailable,
    DataLoss,
    Unauthenticated,
}

#[async_trait]
impl<T: Transport + ?Sized> Transport for Arc<T> {
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        (**self).call(path, requests).await
    }
}

impl Reply {
    /// Puts gRPC's prefix before each message.
    pub(crate) fn into_body(self) -> Self {
        let prefixed = |message: Bytes| [&grpc_prefix(message.len()), &message[..]].concat().into();
        Self { messages: self.messages.map_ok(prefixed).boxed(), ..self }
    }
}

impl Status {
    const MAX_MESSAGE_CHARS: usize = 1024;

    /// A peer's text ends up in logs, so it is cut to 1,024 characters, none of them a control.
    pub fn new(code: Code, message: impl std::fmt::Display) -> Self {
        let plain = |c: char| if c.is_control() { ' ' } else { c };
        let text = message.to_string();
        let message = text.chars().take(Self::MAX_MESSAGE_CHARS).map(plain).collect();
        Self { code, details: Arc::new(Details { message, attachment: None }) }
    }

    /// A failure that a retry may cure.
    pub fn unavailable(message: impl std::fmt::Display) -> Self {
        Self::new(Code::Unavailable, message)
    }

    pub(crate) fn invalid(message: impl std::fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// The gRPC status code.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The explanation, for people.
    pub fn message(&self) -> &str {
        &self.details.message
    }

    pub(crate) fn with_attachment(self, value: impl Any + Send + Sync) -> Self {
        let (message, attachment) =
            (self.message().into(), Some(AssertUnwindSafe(Box::new(value) as _)));
        Self { details: Arc::new(Details { message, attachment }), ..self }
    }

    pub(crate) fn attachment<T: Any>(&self) -> Option<&T> {
        self.details.attachment.as_ref()?.0.downcast_ref()
    }

    /// Whether the agent refuses this client or its request, so that only a person can help.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument)
    }
}

impl PartialEq for Status {
    fn eq(&self, other: &Self) -> bool {
        (self.code, self.message()) == (other.code, other.message())
    }
}

impl Eq for Status {}

impl std::fmt::Debug for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Status")
            .field("code", &self.code)
            .field("message", &self.message())
            .finish()
    }
}

impl Code {
    /// The code with this number: none for 0, which is `OK`, and `Unknown` for any above 16.
    pub fn from_number(number: u32) -> Option<Self> {
        use Code::*;
        #[rustfmt::skip]
        const ALL: [Code; 16] = [
            Cancelled, Unknown, InvalidArgument, DeadlineExceeded, NotFound, AlreadyExists,
            PermissionDenied, ResourceExhausted, FailedPrecondition, Aborted, OutOfRange,
            Unimplemented, Internal, Unavailable, DataLoss, Unauthenticated,
        ];
        Some(ALL.get(number.checked_sub(1)? as usize).copied().unwrap_or(Unknown))
    }
}

impl Inbound {
    /// The length of the message that is arriving, or has arrived.
    pub fn message_len(&self) -> usize {
        match self {
            Self::Arriving(len) => *len,
            Self::Message(message) => message.len(),
        }
    }
}
