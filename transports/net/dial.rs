//! The client's side of a connection, up to where HTTP/2 begins.

mod greeting;
mod race;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use self::greeting::{Greeting, Ungreeted};
use super::diagnosis::Diagnosis;
use super::liveness::within_connect_timeout;
use super::{Address, Runtime, Watched, describe};
use crate::model::Status;

pub(crate) use self::race::connect_to_any;

pub(crate) const CLIENT_WINDOW_BYTES: u32 = 4 << 20;
pub(crate) const CLIENT_FRAME_BYTES: u32 = 1 << 20;
const FIRST_PING_SECONDS: u64 = 60;
const MAX_PING_SECONDS: u64 = 7200;

#[derive(Clone, Debug)]
pub(crate) struct Dialer<R> {
    pub(crate) runtime: R,
    address: Address,
    ping_seconds: Arc<AtomicU64>,
    /// The server has complained of our pings since the last connection was made.
    minds_pings: Arc<AtomicBool>,
    ungreeted: Ungreeted,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::tls::ClientTls>,
}

impl<R: Runtime> Dialer<R> {
    pub(crate) fn new(runtime: R, address: Address) -> Self {
        Self {
            runtime,
            address,
            ping_seconds: Arc::new(FIRST_PING_SECONDS.into()),
            minds_pings: Arc::default(),
            ungreeted: Ungreeted::default(),
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    /// A port on this machine may be a tunnel to another.
    pub(crate) fn is_local(&self) -> bool {
        self.address.unix_path().is_some()
    }

    pub(crate) fn headers(&self) -> http::HeaderMap {
        super::headers::of_request(&self.address)
    }

    pub(crate) fn origin(&self) -> String {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return format!("https://{}", self.address.authority());
        }
        format!("http://{}", self.address.authority())
    }

    pub(crate) async fn connect(&self) -> Result<Watched, Status> {
        let connect = async {
            let io = connect_to_any(&self.runtime, &self.address).await?;
            #[cfg(feature = "tls")]
            if let Some(tls) = &self.tls {
                return tls.connect(io, &self.address).await;
            }
            Ok(io)
        };
        let io = within_connect_timeout(&self.runtime, connect).await;
        let io = io.map_err(|error| {
            Diagnosis::of(&error).status(format!("cannot connect to {}: {error}", self.address))
        })?;
        if self.minds_pings.swap(false, Ordering::Relaxed) {
            let seconds = self.ping_seconds.load(Ordering::Relaxed);
            self.ping_seconds.store((seconds * 2).min(MAX_PING_SECONDS), Ordering::Relaxed);
        }
        let ping_interval = Duration::from_secs(self.ping_seconds.load(Ordering::Relaxed));
        Ok(Watched::new(
            Box::new(Greeting::new(io, self.ungreeted.clone())),
            Arc::new(self.runtime.clone()),
            ping_interval,
        ))
    }

    /// Pings less often if `complaint` says that there were too many. gRPC's C core says so in the
    /// call's status before it sends its GOAWAY, which is then never read.
    pub(crate) fn heed(&self, complaint: &str) {
        if complaint.contains("too_many_pings") || complaint == "Too many pings" {
            self.minds_pings.store(true, Ordering::Relaxed);
        }
    }

    /// The status of a call whose connection failed.
    pub(crate) fn broken(&self, error: &(dyn Error + 'static)) -> Status {
        let known = self.ungreeted.lock().clone();
        let (cause, diagnosis) = known.unwrap_or_else(|| (describe(error), Diagnosis::Unknown));
        self.heed(&cause);
        diagnosis.status(format!("the connection to {} failed: {cause}", self.address))
    }
}
