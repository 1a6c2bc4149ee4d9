//! The choice of transport, the runtime that goes with it, and the process's signals.

use std::io;
use std::sync::Arc;

use async_signal::{Signal, Signals};
use futures::StreamExt;
use futures::future::BoxFuture;
use rustix::fs::{Mode, OFlags};

use crate::Clock;
use crate::transport::{Listener, Service, Transport};
use crate::transports::h2::{H2Listener, H2Transport, Smol};
use crate::transports::tonic::{TokioClock, TonicListener, TonicTransport};
use crate::transports::{Address, ClientTls, ServerTls};

/// Which implementation speaks gRPC. Each talks to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stack {
    /// tonic on tokio
    Tonic,
    /// h2 on smol
    #[default]
    H2,
}

pub(super) type Serve = Box<dyn FnOnce(Arc<dyn Service>) -> BoxFuture<'static, io::Result<()>>>;

impl Stack {
    pub(super) fn block_on<T>(
        self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        match self {
            Self::Tonic => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let outcome = runtime.block_on(work);
                // A name lookup that hangs must not keep the process from ending.
                runtime.shutdown_background();
                outcome
            }
            Self::H2 => smol::block_on(work),
        }
    }

    pub(super) fn clock(self) -> Arc<dyn Clock> {
        match self {
            Self::Tonic => Arc::new(TokioClock),
            Self::H2 => Arc::new(Smol),
        }
    }

    pub(super) fn transport(self, address: Address, tls: Option<ClientTls>) -> Arc<dyn Transport> {
        let tls = tls.into_iter();
        match self {
            Self::Tonic => {
                Arc::new(tls.fold(TonicTransport::new(address), TonicTransport::with_tls))
            }
            Self::H2 => Arc::new(tls.fold(H2Transport::new(Smol, address), H2Transport::with_tls)),
        }
    }

    /// Where it listens, and how to start serving there.
    pub(super) fn bind(
        self,
        address: &Address,
        tls: Option<ServerTls>,
    ) -> io::Result<(Address, Serve)> {
        let tls = tls.into_iter();
        Ok(match self {
            Self::Tonic => {
                let listener = tls.fold(TonicListener::bind(address)?, TonicListener::with_tls);
                (listener.address().clone(), Box::new(|service| listener.serve(service)))
            }
            Self::H2 => {
                let listener = tls.fold(H2Listener::bind(Smol, address)?, H2Listener::with_tls);
                (listener.address().clone(), Box::new(|service| listener.serve(service)))
            }
        })
    }
}

/// Resolves at SIGTERM or SIGINT, which from now on no longer kill the process.
pub(super) fn stop_signal() -> io::Result<BoxFuture<'static, ()>> {
    let mut signals = Signals::new([Signal::Term, Signal::Int])?;
    Ok(Box::pin(async move { drop(signals.next().await) }))
}

/// Keeps SIGHUP from killing the process while the result lives. With a terminal it does nothing,
/// since the signal then means that the user has gone.
pub(super) fn ignore_hangups() -> io::Result<Option<Signals>> {
    (!has_terminal()).then(|| Signals::new([Signal::Hup])).transpose()
}

/// Whether the process has a controlling terminal, wherever its standard streams lead.
pub(super) fn has_terminal() -> bool {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open("/dev/tty", flags, Mode::empty()).is_ok()
}
