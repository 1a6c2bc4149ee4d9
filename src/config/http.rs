//! Runs the HTTP API beside the agent.

use anyhow::Context;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};

use crate::agent::Agent;
use crate::http::HttpListener;
use crate::transports::{Address, ServerTls};

/// They only move bytes: replies are built on the blocking threads.
const WORKER_THREADS: usize = 2;
const MAX_BLOCKING_THREADS: usize = 16;

/// A runtime that can be dropped within another, and waits for no thread.
struct Detached(Option<Runtime>);

/// Listens at once. The future ends when the agent has begun to stop and the API has answered what it can.
pub(super) fn start(
    agent: &Agent,
    addresses: &[Address],
    tls: Option<ServerTls>,
    auth_is_off: bool,
) -> anyhow::Result<BoxFuture<'static, anyhow::Result<()>>> {
    let bind = |address| {
        let listener =
            HttpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let listener = tls.clone().into_iter().fold(listener, HttpListener::with_tls);
        tracing::info!(address = %listener.address(), "listening for HTTP");
        Ok(if auth_is_off { listener.for_any_host() } else { listener })
    };
    let listeners = addresses.iter().map(bind).collect::<anyhow::Result<_>>()?;

    let runtime = Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_name("ackline-http")
        .enable_all()
        .build()?;
    let serving = runtime.spawn(HttpListener::serve_all(listeners, agent.clone()));
    let runtime = Detached(Some(runtime));
    Ok(Box::pin(async move {
        let _runs_until_the_end = runtime;
        serving.await?.context("the HTTP API failed")
    }))
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
