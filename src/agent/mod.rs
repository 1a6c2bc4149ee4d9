//! The accepting side: it admits sessions, acknowledges what its queues have stored, and serves
//! remote consumers. It spawns nothing; a [`Listener`](crate::transport::Listener) drives it.

mod access;
mod admission;
mod call;
mod calls;
mod config;
mod control;
mod error;
mod forwarders;
mod handle;
mod intake;
mod leases;
mod offers;
mod polling;
mod queues;
mod reading;
mod responses;
mod service;
mod status;
mod supervisor;
mod unread;

pub use access::{Access, Denied, Permission, Principal};
pub use config::AgentConfig;
pub use error::AgentError;
pub(crate) use forwarders::SharedStatus;
pub use handle::Agent;
#[doc(hidden)]
pub use polling::Poller;
pub use supervisor::{Task, supervise};
