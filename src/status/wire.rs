//! A status to and from its protobuf form, which has the same names.

use super::{AgentStatus, ConsumerStatus, ForwarderStatus, QueueState, QueueStatus, SessionStatus};
use crate::wire::v1::{self, queue_status::State};

/// Converts both ways: `fields` by `Into`, and `lists` item by item.
macro_rules! mirror {
    ($name:ident, fields: [$($field:ident),*], lists: [$($list:ident),*]) => {
        mirror!($name => v1::$name, [$($field),*], [$($list),*]);
        mirror!(v1::$name => $name, [$($field),*], [$($list),*]);
    };
    ($from:ty => $to:ty, [$($field:ident),*], [$($list:ident),*]) => {
        impl From<$from> for $to {
            fn from(from: $from) -> Self {
                Self {
                    $($field: from.$field.into(),)*
                    $($list: from.$list.into_iter().map(Into::into).collect(),)*
                }
            }
        }
    };
}

mirror!(AgentStatus, fields: [version], lists: [queues, forwarders]);
mirror!(
    QueueStatus,
    fields: [name, state, warning, first_offset, next_offset, bytes, max_bytes, session_count],
    lists: [sessions, consumers]
);
mirror!(SessionStatus, fields: [id, last_seq_no], lists: []);
mirror!(ConsumerStatus, fields: [name, position, lag, seconds_since_commit, holds_queue], lists: []);
mirror!(
    ForwarderStatus,
    fields: [queue, consumer, destination, lag, forwarded, dead_lettered, errors, last_error, paused],
    lists: []
);

#[doc(hidden)]
impl From<QueueState> for i32 {
    fn from(state: QueueState) -> Self {
        Self::from(match state {
            QueueState::Ready => State::Ready,
            QueueState::Full => State::Full,
            QueueState::DiskFull => State::DiskFull,
            QueueState::Failing => State::Failing,
        })
    }
}

/// A state that only a later agent knows counts as failing, and its warning says the rest.
#[doc(hidden)]
impl From<i32> for QueueState {
    fn from(number: i32) -> Self {
        match State::try_from(number) {
            Ok(State::Ready) => Self::Ready,
            Ok(State::Full) => Self::Full,
            Ok(State::DiskFull) => Self::DiskFull,
            Ok(State::Failing) | Err(_) => Self::Failing,
        }
    }
}
