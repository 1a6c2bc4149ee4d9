//! The accepting side: it admits sessions, acknowledges what its queues have stored, and serves
//! remote consumers. It spawns nothing; a [`Listener`](crate::transport::Listener) drives it.

mod access;
mod admission;
mod call;
mod config;
mod control;
mod forwarders;
mod handle;
mod intake;
mod leases;
mod queues;
mod reading;
mod responses;
mod room;
mod unread;

pub use access::{Access, Denied, Permission, Principal};
pub use config::AgentConfig;
pub use forwarders::{ForwarderReport, ForwarderStats};
pub use handle::{Agent, AgentError};
