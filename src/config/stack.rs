//! The choice of transport, and the runtime that goes with it.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::runtime::Clock;
use crate::runtime::transport::{Listener, Service, Transport};
use crate::transports::h2::{H2Listener, H2Transport, Smol};
use crate::transports::tonic::{TonicListener, TonicTransport};
use crate::transports::{Address, ClientTls, ServerTls, TokioClock};

/// Which implementation speaks gRPC. Each talks to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stack {
    Tonic,
    #[default]
    H2,
}

/// What becomes of a connection when its call ends.
#[derive(Clone, Copy)]
pub(crate) enum Connections {
    OneForEachCall,
    /// With h2, it stays open for the next call. That is for a command that makes one call after
    /// another and then exits.
    Reused,
}

pub(crate) type Serve = Box<dyn FnOnce(Arc<dyn Service>) -> BoxFuture<'static, io::Result<()>>>;

impl Stack {
    pub(crate) fn block_on<T>(self, work: impl Future<Output = T>) -> io::Result<T> {
        match self {
            Self::Tonic => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let outcome = runtime.block_on(work);
                // A name lookup that hangs must not keep the process from ending.
                runtime.shutdown_background();
                Ok(outcome)
            }
            Self::H2 => Ok(smol::block_on(work)),
        }
    }

    pub(crate) fn clock(self) -> Arc<dyn Clock> {
        match self {
            Self::Tonic => Arc::new(TokioClock),
            Self::H2 => Arc::new(Smol),
        }
    }

    pub(crate) fn transport(
        self,
        address: Address,
        tls: Option<ClientTls>,
        connections: Connections,
    ) -> Arc<dyn Transport> {
        let tls = tls.into_iter();
        match self {
            Self::Tonic => {
                Arc::new(tls.fold(TonicTransport::new(address), TonicTransport::with_tls))
            }
            Self::H2 => {
                let transport = tls.fold(H2Transport::new(Smol, address), H2Transport::with_tls);
                match connections {
                    Connections::OneForEachCall => Arc::new(transport),
                    Connections::Reused => Arc::new(transport.reusing_connections()),
                }
            }
        }
    }

    /// Where it listens, and how to start serving there.
    pub(crate) fn bind(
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
