//! Carries logs and events from an application to disk exactly once, and on to consumers who
//! commit what they have handled.
//!
//! | To | Use |
//! |---|---|
//! | send records to an agent | [`Session`] and its [`Sender`], or a [`BlockingSender`] |
//! | consume them from an agent | [`Client`] and its [`Consumer`] |
//! | keep a durable queue in this process | [`Queue`] |
//! | run an agent in this process | [`agent::Agent`] |
//! | choose a runtime | [`transports`] |
//! | test code that uses any of these | [`testing`] |
//!
//! The core uses `futures` only: it names no runtime and spawns no task.

#![warn(clippy::unwrap_used)]

pub mod agent;
pub mod forward;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "tracing")]
pub mod layer;
pub mod queue;
pub mod status;
pub mod testing;
pub mod transport;
#[path = "../transports/mod.rs"]
pub mod transports;

mod buffers;
mod clock;
mod consumer;

mod name;
mod record;
mod remote;
mod session;
mod sync;
mod threads;
mod wire;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "http")]
mod lines;

pub use clock::{Clock, Sleep};
pub use consumer::{Committer, Consumer, ReadError, Reader};
pub use name::{InvalidName, Name, Secret};
pub use queue::Queue;
pub use record::{Entry, Gap, GapCause, Loss, NewRecord, Record};
pub use remote::Client;
pub use session::{
    BlockingSender, Checkpoint, Counters, InvalidCheckpoint, InvalidTicket, NumberedSender,
    Receipt, Retry, SendError, Sender, Session, SessionConfig, SessionState, Stall, Tally, Ticket,
    TryFeedError,
};
pub use threads::{Job, Threads, Workers};
