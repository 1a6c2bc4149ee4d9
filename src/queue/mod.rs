//! The durable log. It works alone, embedded, and knows nothing of the network.
//!
//! Invariants, which `docs/storage.md` explains:
//!
//! - A record is acknowledged, and shown to readers, only after the sync of its write.
//! - A producer's number and binding are in the same frame as its records, so the log is the only
//!   truth. Each segment opens with a snapshot of those that are not archived, so that older ones
//!   can go.
//! - What a failed write left behind is durably gone before anything else is written or promised.
//! - Offsets are never reused. Where no frame has an offset, readers get a gap.

mod append;
mod appending;
mod archive;
mod config;
mod consumers;
mod cursor;
mod era;
mod error;
mod frame;
mod fs;
mod gate;
mod handle;
mod ledger;
mod log;
mod marks;
mod os;
mod polling;
mod producer;
mod read;
mod recovery;
mod reserve;
mod retention;
mod scan;
mod segment;
mod shared;
mod stats;
mod storage;
mod verify;
mod writer;

pub use appending::Appended;
pub use config::{QueueConfig, WhenFull};
pub use consumers::SeekTo;
pub use error::QueueError;
pub use fs::{BLOCK_BYTES, DirEntry, File, FileSystem, OpenMode};
pub use handle::Queue;
pub use os::OsFileSystem;
pub use stats::{Condition, ConsumerStats, QueueCounters, QueueStats, SYNC_BUCKETS, SessionStats};
pub use storage::Storage;
pub use verify::{Finding, Report, verify};

#[doc(hidden)]
pub use polling::{Place, Poller};

pub(crate) use cursor::MAX_CHECKPOINT_BYTES;
pub(crate) use era::Eras;
pub(crate) use gate::Permit;
pub(crate) use ledger::TokenHash;
pub(crate) use producer::{Known, Producer, Room, Standing};
pub(crate) use read::{Fetched, PieceStream, ReadBudget, Subscription};
pub(crate) use storage::{AGENT_LOCK, DirLock};
