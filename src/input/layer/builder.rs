//! The layer's settings.

use std::sync::Arc;

use tracing::Subscriber;
use tracing_subscriber::registry::LookupSpan;

use super::pipe::Pipes;
use super::{Guard, Layer, WhenFull};
use crate::model::{Name, Secret};
use crate::runtime::Clock;
use crate::runtime::transport::Transport;
use crate::session::{SendError, SessionConfig};
use crate::transports::Address;
use crate::transports::h2::{H2Transport, Standalone};

/// Makes a [`Layer`] and its [`Guard`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    when_full: WhenFull,
    agent: Address,
    config: SessionConfig,
    #[cfg(feature = "tls")]
    tls: Option<crate::transports::ClientTls>,
}

impl Builder {
    /// For the queue `default` of the agent at `127.0.0.1:16400`, with a buffer of 16 MiB.
    pub fn new(when_full: WhenFull) -> Self {
        Self::with_config(when_full, SessionConfig::default())
    }

    /// As [`Self::new`], with any of the session's settings. `byte_budget` is the buffer's size.
    pub fn with_config(when_full: WhenFull, config: SessionConfig) -> Self {
        let builder = Self {
            when_full,
            agent: Address::default(),
            config,
            #[cfg(feature = "tls")]
            tls: None,
        };
        builder.meta("_type", "object")
    }

    /// Sets where the agent listens.
    pub fn agent(self, agent: Address) -> Self {
        Self { agent, ..self }
    }

    /// Sets the queue to write to.
    pub fn queue(mut self, queue: Name) -> Self {
        self.config.queue = Some(queue);
        self
    }

    /// Sets the agent's shared secret, or `name:password`.
    pub fn secret(mut self, secret: impl Into<Secret>) -> Self {
        self.config.secret = Some(secret.into());
        self
    }

    /// Adds metadata to every record.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.config.meta.insert(key.into(), value.into());
        self
    }

    /// Speaks TLS, and nothing else.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: crate::transports::ClientTls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Starts the session's thread. It does not wait for the agent, which may start later.
    pub fn build<S>(self) -> Result<(Layer<S>, Guard), SendError>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let settings = self.clone();
        self.build_on(move || {
            let runtime = Standalone::default();
            let transport = H2Transport::new(runtime.clone(), settings.agent.clone());
            #[cfg(feature = "tls")]
            let transport = settings.tls.iter().cloned().fold(transport, H2Transport::with_tls);
            (transport, runtime)
        })
    }

    /// As [`Self::build`], on the transport and clock that `parts` makes, in place of the address
    /// and TLS. They must need no runtime: see [`BlockingSender::new`](crate::BlockingSender::new).
    pub fn build_on<S, T: Transport, C: Clock>(
        self,
        parts: impl Fn() -> (T, C) + Send + Sync + 'static,
    ) -> Result<(Layer<S>, Guard), SendError>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let pipes = Arc::new(Pipes::start(parts, self.config)?);
        Ok((Layer::new(pipes.clone(), self.when_full), Guard::new(pipes)))
    }
}
