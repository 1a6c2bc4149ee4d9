//! Where records come from. An input that writes only to a [`RecordSink`] runs unchanged against a
//! remote agent or a queue in this process. `docs/examples/input.rs` is a whole one.

#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "tracing")]
pub mod layer;
#[cfg(feature = "v-queue")]
pub mod v_queue;

#[cfg(any(feature = "files", feature = "v-queue"))]
mod host;
mod queue_sink;
mod sink;
#[cfg(any(feature = "files", feature = "v-queue"))]
pub(crate) mod stall;

#[cfg(any(feature = "files", feature = "v-queue"))]
pub use host::{InputError, Observer, Target};
pub use queue_sink::QueueSink;
pub use sink::RecordSink;
