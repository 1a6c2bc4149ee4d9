//! gRPC straight on the `h2` crate, for any [`Runtime`](super::Runtime). It spawns no task: a
//! connection makes progress while its call, or its listener, is polled.

#[cfg(feature = "async-std")]
mod async_std;
mod client;
mod client_connection;
mod compat;
mod connection;
mod server;
#[cfg(feature = "smol")]
mod smol;
mod standalone;
pub(super) mod status;

#[cfg(feature = "async-std")]
pub use self::async_std::AsyncStd;
pub use self::client::H2Transport;
pub use self::server::H2Listener;
#[cfg(feature = "smol")]
pub use self::smol::Smol;
pub use self::standalone::Standalone;
