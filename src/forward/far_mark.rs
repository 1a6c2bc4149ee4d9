//! Notices a far agent that has less than it acknowledged. A session goes on without a word.

use prost::Message;

use super::Source;
use crate::wire::ua::{self, response::Response};

/// The highest number that the far agent has reported.
#[derive(Clone, Copy, Default)]
pub(super) struct FarMark(pub(super) u64);

impl FarMark {
    /// Takes in the first word from the far agent. Of earlier runs, only the commits are known.
    pub(super) fn first(last_seq_no: u64, source: &Source) -> Self {
        if last_seq_no == 0 && source.has_committed {
            source.warn(
                "the far agent does not know the last committed record. That is right if it was \
                 a dead letter or skipped, or is older than the far `session_retention`. If that \
                 agent was wiped, a new `consumer` name sends all that the queue keeps",
            );
        }
        Self(last_seq_no)
    }

    /// Takes in one of the responses to a session.
    pub(super) fn observe(&mut self, response: &[u8], source: &Source) {
        match ua::Response::decode(response).ok().and_then(|decoded| decoded.response) {
            Some(Response::Ack(ack)) => self.0 = self.0.max(ack.seq_no),
            Some(Response::Initialized(reply)) => self.reset(reply.last_seq_no, source),
            None => {}
        }
    }

    /// Takes in where the far agent says that it stands.
    pub(super) fn reset(&mut self, last_seq_no: u64, source: &Source) {
        if last_seq_no < std::mem::replace(&mut self.0, last_seq_no) {
            source.warn(
                "the far agent reports less than it acknowledged: it was wiped, or has \
                 forgotten this forwarder. Committed records are not sent again; a new \
                 `consumer` name sends all that the queue keeps",
            );
        }
    }
}
