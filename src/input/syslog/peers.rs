//! Who may send.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;

use crate::input::Observer;
use crate::runtime::Lock;

/// Whoever reaches the port could otherwise fill the log.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// A range of addresses such as `10.0.0.0/8`, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

/// Text that is no [`Network`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0:?} is not a network: use an IP address, or a range such as 10.0.0.0/8")]
pub struct InvalidNetwork(String);

pub(super) struct Peers {
    allowed: Vec<Network>,
    observer: Arc<dyn Observer>,
    last_complaint: Lock<Option<Instant>>,
}

impl FromStr for Network {
    type Err = InvalidNetwork;

    fn from_str(text: &str) -> Result<Self, InvalidNetwork> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).ok_or_else(|| InvalidNetwork(text.into()))
    }
}

impl Peers {
    /// With no network, all are allowed.
    pub(super) fn new(allowed: Vec<Network>, observer: Arc<dyn Observer>) -> Self {
        Self { allowed, observer, last_complaint: Lock::default() }
    }

    /// The peer's address as text, if it may send.
    pub(super) fn admit(&self, peer: SocketAddr) -> Option<String> {
        let ip = peer.ip().to_canonical();
        if self.allowed.is_empty() || self.allowed.iter().any(|network| network.0.contains(&ip)) {
            return Some(ip.to_string());
        }
        self.complain(format_args!("refusing {ip}, which is not in allow"));
        None
    }

    pub(super) fn complain(&self, text: std::fmt::Arguments<'_>) {
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            self.observer.error(text);
        }
    }
}
