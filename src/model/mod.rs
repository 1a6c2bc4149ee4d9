//! Plain data, with no I/O and no encoding.

pub mod status;

mod call;
mod debug;
mod entry;
mod letter;
mod name;
mod new_record;
mod owned_record;
mod pattern;
mod query;
mod record;
mod secret;

pub use call::{Code, Status};
pub(crate) use debug::opaque_debug;
#[cfg(feature = "cli")]
pub(crate) use debug::{printable, steers_terminal};
pub use entry::{Entry, Gap, GapCause};
pub(crate) use letter::{Letter, LetterHead};
pub use name::{InvalidName, Name};
pub(crate) use new_record::{
    FILE_KEYS, GAP_CAUSE_KEY, GAP_KEY, HOST_KEYS, MAX_SESSION_META_BYTES, MetaList,
};
pub use new_record::{Loss, NewRecord};
pub use owned_record::OwnedRecord;
pub use pattern::{InvalidPattern, QueuePattern};
pub use query::Query;
pub use record::Record;
pub(crate) use record::{Origin, Page, Row, Span};
pub use secret::Secret;
