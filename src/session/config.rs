//! The settings of a session.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Name, Secret};
use crate::runtime::Backoff;

/// The settings of a [`Session`](super::Session). Name those you need, then `..Default::default()`.
#[derive(Clone, Debug)]
pub struct SessionConfig {
    /// The queue to write to. `None` leaves it to the agent, which takes `default`.
    pub queue: Option<Name>,
    /// Metadata for every record of the session, 64 KiB at most.
    pub meta: BTreeMap<String, String>,
    /// The agent's shared secret, or `name:password`.
    pub secret: Option<Secret>,
    /// The id to ask for, 256 bytes at most. `None` lets the agent choose. To go on where an
    /// earlier process stopped, use a [`Ticket`](super::Ticket) instead.
    pub session_id: Option<String>,
    /// The highest protocol version to accept: 1 by default, and 0 to stay legacy.
    pub max_protocol_version: u32,
    /// The encoded size at which a batch is full: 1 MiB.
    pub max_batch_bytes: usize,
    /// The largest record, with its metadata: 4,000,000, which fits a stock gRPC server.
    /// Values above 256 MiB count as that.
    pub max_record_bytes: usize,
    /// Whether a record above the agent's limit ends the session, so that no later one gets past
    /// it. By default it fails alone.
    pub stop_at_oversized: bool,
    /// Whether to compress batches of 8 KiB or more that shrink well: yes. It takes the feature
    /// `zstd`, an agent that offers it, and a transport that is not local. An agent on this machine
    /// does not offer it, and compresses for itself if its disk is slow.
    pub compress: bool,
    /// How much may be unacknowledged before `feed` waits: 16 MiB. Each record counts 48 bytes
    /// more than its size, and each of its keys 24 more.
    pub byte_budget: usize,
    /// How long a partial batch waits while earlier ones are in flight: 10 ms.
    pub max_send_delay: Duration,
    /// The first delay before a reconnect, which doubles until there is progress: 50 ms.
    pub min_reconnect_delay: Duration,
    /// The longest delay before a reconnect, and the one after a refusal: 5 s.
    pub max_reconnect_delay: Duration,
    /// How long a response may be owed before the watchdog cancels the call: 30 s.
    ///
    /// The watchdog acts only while the *negotiated* version is above 0. On a legacy session,
    /// and before the first `Initialized`, it does nothing, whatever `max_protocol_version` is.
    pub inactivity_timeout: Duration,
}

impl Default for SessionConfig {
    fn default() -> Self {
        Self {
            queue: None,
            meta: BTreeMap::new(),
            secret: None,
            session_id: None,
            max_protocol_version: 1,
            max_batch_bytes: 1 << 20,
            max_record_bytes: 4_000_000,
            stop_at_oversized: false,
            compress: true,
            byte_budget: 16 << 20,
            max_send_delay: Duration::from_millis(10),
            min_reconnect_delay: Backoff::FIRST,
            max_reconnect_delay: Backoff::LONGEST,
            inactivity_timeout: Duration::from_secs(30),
        }
    }
}
