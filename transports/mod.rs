//! The transports, each able to dial and to listen, and each runtime's clock.
//!
//! | Feature | Dial | Listen | Clock |
//! |---|---|---|---|
//! | none | `LoopbackTransport` | `LoopbackListener` | any, such as [`Threads`](crate::Threads) |
//! | `tonic` | `TonicTransport` | `TonicListener` | `TokioClock` |
//! | `smol` | `H2Transport<Smol>` | `H2Listener<Smol>` | `Smol` |
//! | `async-std` | `H2Transport<AsyncStd>` | `H2Listener<AsyncStd>` | `AsyncStd` |
//! | any of those, `tls` or `tracing` | `H2Transport<Standalone>` | `H2Listener<Standalone>` | `Standalone` |

pub mod loopback;

#[cfg(sockets)]
pub mod h2;
#[cfg(sockets)]
pub(crate) mod net;
#[cfg(any(feature = "tonic", feature = "http", feature = "syslog"))]
mod tokio;
#[cfg(feature = "tonic")]
pub mod tonic;

#[cfg(any(feature = "tonic", feature = "http", feature = "syslog"))]
pub use self::tokio::TokioClock;
#[cfg(feature = "tls")]
pub use net::tls::{ClientTls, ClientTlsFiles, ServerTls, ServerTlsFiles, TlsError};
#[cfg(sockets)]
pub use net::{Address, Arrival, Bound, InvalidAddress, Io, Runtime};
