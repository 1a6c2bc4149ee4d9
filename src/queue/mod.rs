//! The durable log. It works alone, embedded, and knows nothing of the network.
//!
//! Invariants, which `docs/storage.md` explains:
//!
//! - A record is acknowledged, and shown to readers, only after the sync of its write.
//! - A producer's mark (its last number and its token) is in the same frame as its records, so
//!   the log is the only truth. Each segment opens with a snapshot of the marks that are not
//!   archived, so that older segments can be deleted.
//! - What a failed write left behind is durably gone before anything else is written or promised.
//! - A pack takes the place of its sources only once it is durable and has been read back.
//! - Offsets are never reused. Where no frame has an offset, readers get a gap.
//!
//! The modules are in the order of their imports, from the disk up to the methods of [`Queue`].

mod compressor;
mod config;
mod counters;
mod error;
mod finding;
mod gate;
mod pattern;
mod rules;

mod consumers;
mod disk;
mod log;
mod producers;

mod deletion;
mod recovery;
mod shared;
mod verify;

mod bundle;
mod group_commit;
mod journal;
mod pack;
mod read;
mod retention;
mod screening;

mod handle;
mod runner;
mod upkeep;
mod writer;

mod append;
mod feed;
mod producer;
mod subscription;

mod appender;
mod blocking;
mod groups;
mod retry;

pub use appender::Appender;
pub use config::{QueueConfig, WhenFull};
pub use consumers::consumer::{Committer, Consumer};
pub use consumers::position::{InvalidPosition, Position};
pub use consumers::stream::{ReadError, Reader};
pub use counters::QueueCounters;
pub use deletion::delete;
pub use disk::fs::{BLOCK_BYTES, DirEntry, File, FileSystem, OpenMode};
pub use disk::os::OsFileSystem;
pub use disk::storage::Storage;
pub use error::QueueError;
pub use finding::Finding;
pub use groups::delivery::{Confirmation, Delivery};
pub use groups::worker::Worker;
pub use handle::Queue;
pub use log::view::Condition;
pub use producers::request::Appended;
pub use retry::Retried;
pub use subscription::SeekTo;
pub use verify::{Report, verify};

#[doc(hidden)]
pub use subscription::Committed;

#[cfg(any(feature = "otlp", feature = "syslog"))]
pub(crate) use bundle::{Bundle, Encoded, encode_origin};
pub(crate) use consumers::consumer::Commit;
pub(crate) use consumers::cursor::{is_for_retries, retry_cursor};
pub(crate) use consumers::slot::MAX_CHECKPOINT_BYTES;
pub(crate) use consumers::stream::Pieces;
pub(crate) use deletion::{delete_locked, is_marked};
pub(crate) use disk::names::without_case_mark;
pub(crate) use disk::storage::{AGENT_LOCK, DirLock};
pub(crate) use feed::Feed;
pub(crate) use gate::Permit;
pub(crate) use groups::broker::{Broker, Outcome, Taken, Wanted};
pub(crate) use groups::group::Group;
pub(crate) use handle::Opening;
pub(crate) use log::era::{Eras, derive};
pub(crate) use log::ledger::TokenHash;
pub(crate) use producer::{Known, Producer, SessionFacts};
pub(crate) use producers::activity::ProducerName;
pub(crate) use producers::request::Reservation;
pub(crate) use read::budget::ReadBudget;
pub(crate) use read::fetch::PieceStream;
pub(crate) use read::serve::Fetched;
#[cfg(feature = "http")]
pub(crate) use rules::OWN_KEYS;
#[cfg(feature = "v-queue")]
pub(crate) use rules::REDACTED;
pub(crate) use rules::Rules;
pub(crate) use runner::End;
pub(crate) use subscription::Subscription;
