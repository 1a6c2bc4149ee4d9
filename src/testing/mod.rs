//! An agent, a clock and a disk for tests, with no thread, file or real time.
//!
//! ```
//! use ackline::testing::{ManualClock, MemoryAgent};
//! use ackline::{Session, SessionConfig};
//! use futures::executor::LocalPool;
//! use futures::task::SpawnExt;
//!
//! let (mut pool, clock) = (LocalPool::new(), ManualClock::default());
//! let (agent, serving) = MemoryAgent::start(&clock, Default::default())?;
//! let (sender, session) = Session::new(agent.transport(), clock, SessionConfig::default());
//! pool.spawner().spawn(serving)?;
//! pool.spawner().spawn(session)?;
//!
//! pool.run_until(sender.send("hello"))?;
//! assert_eq!(agent.stored("default")[0].payload(), b"hello");
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod agent;
mod clock;
mod disk;
mod inode;

pub use agent::MemoryAgent;
pub use clock::ManualClock;
pub use disk::{MemoryDisk, Mount};
