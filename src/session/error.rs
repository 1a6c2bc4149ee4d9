//! What a producer can be told.

use crate::NewRecord;
use crate::transport::Status;

/// Why a record, a flush or a close failed.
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
    /// credentials. Wait again; do not send them again.
    #[error("the agent refuses the session: {0}")]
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
    /// The session belongs to the parent process. Start a new one, or use a `BlockingSender`.
    #[error("the session was made before this process was forked")]
    Forked,
    /// The machine is short of threads; a retry may help.
    #[error("cannot start the session's thread: {0}")]
    NoThread(std::io::ErrorKind),
}

/// Why `try_feed` did not take a record.
#[derive(Debug, thiserror::Error)]
pub enum TryFeedError<'a> {
    /// The byte budget is used up. Here is the record, to try again later.
    #[error("the session's byte budget is used up")]
    Full(NewRecord<'a>),
    /// Waiting would not have helped.
    #[error(transparent)]
    Failed(#[from] SendError),
}
