//! Forwards a queue to somewhere else. A [`Forwarder`] is an ordinary named consumer that commits
//! only what its [`Destination`] has acknowledged, and keeps no state but that consumer's cursor.
//!
//! ```
//! use ackline::forward::{ForwardConfig, Forwarder, ToAgent};
//! use ackline::testing::{ManualClock, MemoryAgent};
//! use ackline::{Name, SessionConfig};
//! use futures::executor::LocalPool;
//! use futures::task::SpawnExt;
//!
//! let (mut pool, clock) = (LocalPool::new(), ManualClock::default());
//! let (near, _) = MemoryAgent::start(&clock, Default::default())?;
//! let (far, serving) = MemoryAgent::start(&clock, Default::default())?;
//! pool.spawner().spawn(serving)?;
//!
//! let logs = Name::new("logs")?;
//! let destination = ToAgent::new("central", far.transport(), clock, SessionConfig::default());
//! let config = ForwardConfig::new(logs.clone(), Name::new("to-central")?);
//! pool.spawner().spawn(Forwarder::new(&near.agent(), config, destination).run())?;
//!
//! pool.run_until(async { near.agent().create_queue(&logs).await?.append(["hello"]).await?;
//!     Ok::<_, Box<dyn std::error::Error>>(()) })?;
//! pool.run_until_stalled();
//! assert_eq!(far.stored("logs")[0].payload(), b"hello");
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "nats")]
pub mod nats;

mod agent;
mod config;
mod dead_letter;
mod destination;
mod failure;
mod forwarder;
mod health;
mod source;
mod upstream;

pub use agent::ToAgent;
pub use config::ForwardConfig;
pub use destination::{Delivery, Destination, Standing};
pub use failure::{Failure, FailureKind};
pub use forwarder::Forwarder;
pub use health::Health;
pub use source::Source;
