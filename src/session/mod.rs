//! The producer's side. A record goes from the [`Sender`] through the mailbox to the driver,
//! which is the [`Session`] future, and stays in the machine's outbox until it is acknowledged.

pub(crate) mod blocking;
mod bulk;
mod checkpoint;
mod config;
mod driver;
mod error;
mod identity;
mod machine;
mod mailbox;
mod numbered;
mod outbox;
mod receipt;
mod report;
mod sender;
mod sink;
mod ticket;
mod timers;
mod watchdog;

pub use blocking::BlockingSender;
pub(crate) use bulk::Bulk;
pub use checkpoint::{Checkpoint, InvalidCheckpoint};
pub use config::SessionConfig;
#[cfg(feature = "cli")]
pub(crate) use driver::OUTAGE_TARGET;
pub use driver::Session;
pub use error::{Retry, SendError, TryFeedError};
pub use numbered::NumberedSender;
pub use receipt::Receipt;
pub use report::{Counters, SessionState, Stall, Tally};
pub use sender::Sender;
pub use ticket::{InvalidTicket, Ticket};
