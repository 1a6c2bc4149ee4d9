//! gRPC through tonic and hyper. Everything here must be polled within a tokio runtime, on which
//! hyper runs its own tasks; they end with the call or the listener that they belong to.

mod client;
mod codec;
mod scope;
mod server;

pub use super::TokioClock;
pub use client::TonicTransport;
pub use server::TonicListener;
