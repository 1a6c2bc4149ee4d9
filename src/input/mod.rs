//! Where records come from. An input that writes only to a [`RecordSink`] runs unchanged against a
//! remote agent or a queue in this process. `docs/examples/input.rs` is a whole one.

#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "tracing")]
pub mod layer;
#[cfg(feature = "syslog")]
pub mod syslog;
#[cfg(feature = "v-queue")]
pub mod v_queue;

#[cfg(any(feature = "files", feature = "v-queue"))]
mod host;
#[cfg(any(feature = "files", feature = "syslog", feature = "v-queue"))]
mod observer;
mod queue_sink;
mod sink;
#[cfg(any(feature = "files", feature = "v-queue"))]
pub(crate) mod stall;

#[cfg(any(feature = "files", feature = "v-queue"))]
pub use host::{InputError, Target};
#[cfg(any(feature = "files", feature = "syslog", feature = "v-queue"))]
pub use observer::Observer;
pub use queue_sink::QueueSink;
pub use sink::RecordSink;
