//! Carries logs and events from an application to disk exactly once, and on to consumers who
//! commit what they have handled.
//!
//! | To | Use |
//! |---|---|
//! | send records to an agent | [`Session`] and its [`Sender`], or a [`BlockingSender`] |
//! | consume them from an agent | [`Client`] and its [`Consumer`] |
//! | keep a durable queue in this process | [`Queue`] |
//! | run an agent in this process | [`agent::Agent`] |
//! | bring records in from files, syslog or elsewhere | [`input`] |
//! | send a queue on | [`forward`] |
//! | choose a runtime | [`transports`] |
//! | test code that uses any of these | [`testing`] |
//!
//! The core uses `futures` only: it names no runtime and spawns no task.

#![warn(clippy::unwrap_used, missing_debug_implementations)]

// A folder imports only from its own group and those above it. `tests/layout` checks that.
mod model;
mod runtime;

mod decode;
#[path = "../transports/mod.rs"]
pub mod transports;
mod wire;

pub mod queue;
mod session;

pub mod agent;
mod client;

pub mod forward;
#[cfg(feature = "http")]
pub mod http;
pub mod input;

#[cfg(feature = "cli")]
mod config;
pub mod testing;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

/// For implementing [`forward::Destination`] and the traits of [`transport`].
pub use async_trait::async_trait;
pub use client::Client;
#[cfg(feature = "tracing")]
pub use input::layer;
pub use model::{
    Entry, Gap, GapCause, InvalidName, Loss, Name, NewRecord, Query, Record, Secret, status,
};
pub use queue::{Committer, Consumer, Queue, ReadError, Reader};
pub use runtime::{Clock, Sleep, Threads, Workers, transport};
pub use session::{
    BlockingSender, Checkpoint, Counters, InvalidCheckpoint, InvalidTicket, NumberedSender,
    Receipt, Retry, SendError, Sender, Session, SessionConfig, SessionState, Stall, Tally, Ticket,
    TryFeedError,
};
