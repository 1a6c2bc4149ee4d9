//! Reading and operating the queues of an agent over any transport.

mod ahead;
mod control;
mod endpoint;
mod handle;
mod operate;
mod stream;

pub(crate) use endpoint::Endpoint;
pub use handle::Client;
pub(crate) use stream::Breaks;
