//! The client's side of a connection, up to where HTTP/2 begins.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::{Either, select};

use super::liveness::{CONNECT_TIMEOUT, Watched};
use super::{Address, Runtime, describe};
use crate::clock::sleep_for;
use crate::transport::Status;

pub(crate) const CLIENT_WINDOW_BYTES: u32 = 4 << 20;
pub(crate) const CLIENT_FRAME_BYTES: u32 = 256 << 10;
const FIRST_PING_SECONDS: u64 = 60;
const MAX_PING_SECONDS: u64 = 7200;

#[derive(Clone, Debug)]
pub(crate) struct Dialer<R> {
    runtime: R,
    address: Address,
    ping_seconds: Arc<AtomicU64>,
}

impl<R: Runtime> Dialer<R> {
    pub(crate) fn new(runtime: R, address: Address) -> Self {
        Self { runtime, address, ping_seconds: Arc::new(FIRST_PING_SECONDS.into()) }
    }

    pub(crate) fn origin(&self) -> String {
        format!("http://{}", self.address.authority())
    }

    pub(crate) async fn connect(&self) -> Result<Watched, Status> {
        let timeout = sleep_for(&self.runtime, CONNECT_TIMEOUT);
        let io = match select(self.runtime.connect(&self.address), pin!(timeout)).await {
            Either::Left((connected, _)) => connected,
            Either::Right(_) => Err(std::io::ErrorKind::TimedOut.into()),
        };
        let io = io.map_err(|error| {
            Status::unavailable(format_args!("cannot connect to {}: {error}", self.address))
        })?;
        let ping_interval = Duration::from_secs(self.ping_seconds.load(Ordering::Relaxed));
        Ok(Watched::new(io, Arc::new(self.runtime.clone()), ping_interval))
    }

    /// The status of a call whose connection failed. A server that minds our pings gets fewer.
    pub(crate) fn broken(&self, error: &(dyn Error + 'static)) -> Status {
        let cause = describe(error);
        if cause.contains("too_many_pings") {
            let seconds = self.ping_seconds.load(Ordering::Relaxed);
            self.ping_seconds.store((seconds * 2).min(MAX_PING_SECONDS), Ordering::Relaxed);
        }
        Status::unavailable(format_args!("the connection to {} failed: {cause}", self.address))
    }
}
