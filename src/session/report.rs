//! What a session says about itself.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use crate::model::Status;

/// Whether records are getting through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SessionState {
    /// The first call is being opened.
    #[default]
    Connecting,
    /// The agent has accepted the session.
    Connected,
    /// Records are kept, and the session keeps trying.
    Stalled(Stall),
    /// The session is over.
    Ended,
}

/// Why a session makes no progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stall {
    /// The last call failed.
    Disconnected(Status),
    /// The agent refuses the credential or the request.
    Refused(Status),
    /// The agent answers but stores nothing: it is out of room, or the link or its disk is slow.
    HeldBack,
}

/// A number of records, and the sum of their sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub records: u64,
    /// Their payloads and metadata.
    pub bytes: u64,
}

/// A session's counters. `received` is always `acknowledged + dropped + in_flight`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Accepted by `feed`.
    pub received: Tally,
    /// On the agent's disk.
    pub acknowledged: Tally,
    /// Too large for the agent, or unconfirmed when the session ended.
    pub dropped: Tally,
    /// Still held by the session.
    pub in_flight: Tally,
    /// The part of `in_flight` that has been sent on the present call.
    pub on_the_wire: Tally,
    /// Records sent again to an agent that may hold them and cannot tell, so perhaps stored twice.
    pub in_doubt: u64,
    /// How often the agent has lost acknowledged records. Each time is a gap in its queue.
    pub losses: u64,
    /// Batches sent, with repeats.
    pub batches: u64,
    /// Calls opened.
    pub calls_made: u64,
    /// Calls that got `Initialized`.
    pub calls_initialized: u64,
    /// Those whose agent lacked a part of the history that the session had seen, as after a restore.
    /// What it lost may be of other sessions.
    pub calls_diverged: u64,
    /// Calls that the watchdog cancelled.
    pub calls_closed_by_inactivity: u64,
    /// Calls that failed, for any reason.
    pub errors: u64,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disconnected(status) => write!(f, "not connected: {status}"),
            Self::Refused(status) => write!(f, "refused: {status}"),
            Self::HeldBack => f.write_str("the agent is holding records back: it is full or slow"),
        }
    }
}

impl Tally {
    pub(super) fn one(bytes: u32) -> Self {
        Self { records: 1, bytes: bytes.into() }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { records: self.records + other.records, bytes: self.bytes + other.bytes }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { records: self.records - other.records, bytes: self.bytes - other.bytes }
    }
}
