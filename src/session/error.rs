//! What a producer can be told.

use super::Receipt;
use crate::model::{NewRecord, Status};
use crate::runtime::Forked;

/// Why a record, a flush or a close failed. [`Self::retry`] says whether to send it again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// This record alone was not stored, and sending it again cannot help.
    #[error("a record of {size} bytes is above the limit of {limit}")]
    TooLarge {
        /// The record's size, with its encoding if the limit is the agent's.
        size: usize,
        /// The session's or the agent's limit.
        limit: usize,
    },
    /// The record was not accepted, and sending it again cannot help.
    #[error("a record has {0} metadata keys, above the limit of {max}", max = NewRecord::MAX_KEYS)]
    TooManyKeys(usize),
    /// The caller's fault: the record was not accepted.
    #[error("seq_no {seq_no} must be above {previous} and below 2^64-1")]
    OutOfOrder {
        /// The number that was given.
        seq_no: u64,
        /// The one before it.
        previous: u64,
    },
    /// All else was stored. Each of these records' receipts has [`Self::TooLarge`].
    #[error("{records} records were too large for the agent and are not stored")]
    Rejected {
        /// How many, since this handle was last told.
        records: u64,
    },
    /// The records stay queued, and are stored once an operator has mended the agent or its
    /// credentials. Do not send them again: wait again, on [`Self::receipt`] after a `send`.
    #[error("the agent refuses the session, and its records stay queued: {0}")]
    Refused(Status),
    /// The record was not accepted, as the session is closing or has ended.
    #[error("the session is closed")]
    Closed,
    /// The session has ended. Each of these records is stored at most once.
    #[error("the session ended with {records} records unconfirmed: {cause}")]
    Unconfirmed {
        /// How many records were not acknowledged.
        records: u64,
        /// What ended it, or kept it from finishing in time.
        cause: Status,
    },
    /// The session has ended, since another producer holds the ticket's id.
    #[error("the ticket's id belongs to another producer; {records} records are unconfirmed")]
    TicketConflict {
        /// How many records were not acknowledged.
        records: u64,
    },
    /// A session from `Session::resume` has ended, since the agent has lost records that it had
    /// acknowledged. Resume again from the last checkpoint, and send what follows `last_seq_no`.
    #[error("the agent was restored or replaced, and has lost records that it had acknowledged")]
    Diverged,
    /// A session with `stop_at_oversized` has ended. All before this record is stored, and
    /// neither it nor any later one is.
    #[error(
        "the session stopped at seq_no {seq_no}: its {size} bytes are above the limit of {limit}"
    )]
    Oversized {
        /// The record's number.
        seq_no: u64,
        /// Its size, with its encoding.
        size: usize,
        /// The agent's limit.
        limit: usize,
    },
    /// The session belongs to the parent process. Start a new one, or use a `BlockingSender`.
    #[error("the session was made before this process was forked")]
    Forked,
    /// The machine is short of threads; a retry may help.
    #[error("cannot start the session's thread: {0}")]
    NoThread(std::io::ErrorKind),
}

/// What sending a record again would do, after a [`SendError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// It is not stored and never will be. A new session can take it.
    Safe,
    /// It is still queued, and would be stored twice. Wait for it instead.
    StillQueued,
    /// It may be stored already. Only a ticket makes sending it again safe.
    MayDuplicate,
    /// It is not stored, and would fail in the same way.
    Futile,
}

impl SendError {
    /// What sending the record again would do.
    pub fn retry(&self) -> Retry {
        match self {
            Self::Closed | Self::Forked | Self::NoThread(_) => Retry::Safe,
            Self::Refused(_) => Retry::StillQueued,
            Self::Unconfirmed { .. } | Self::TicketConflict { .. } | Self::Diverged => {
                Retry::MayDuplicate
            }
            Self::TooLarge { .. }
            | Self::Oversized { .. }
            | Self::TooManyKeys(_)
            | Self::OutOfOrder { .. }
            | Self::Rejected { .. } => Retry::Futile,
        }
    }

    /// The receipt of a record that `send` has left queued.
    pub fn receipt(&self) -> Option<Receipt> {
        if let Self::Refused(status) = self { status.attachment().cloned() } else { None }
    }

    pub(super) fn with_receipt(self, receipt: Receipt) -> Self {
        match self {
            Self::Refused(status) => Self::Refused(status.with_attachment(receipt)),
            other => other,
        }
    }
}

/// Why `try_feed` did not take a record.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TryFeedError<'a> {
    /// The byte budget is used up. Here is the record, to try again later.
    #[error("the session's byte budget is used up")]
    Full(NewRecord<'a>),
    /// Waiting would not have helped.
    #[error(transparent)]
    Failed(#[from] SendError),
}

impl From<Forked> for SendError {
    fn from(_: Forked) -> Self {
        Self::Forked
    }
}
