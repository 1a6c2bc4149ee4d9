//! How a gRPC call fails.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// Why a call failed. A broken or silent connection is [`Code::Unavailable`].
#[derive(Clone, thiserror::Error)]
#[error("{} ({code:?})", self.message())]
pub struct Status {
    code: Code,
    details: Arc<Details>,
}

struct Details {
    message: String,
    /// Local detail for the caller. It never crosses the network, and is never changed.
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
