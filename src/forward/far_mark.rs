//! Notices a far agent that has less than it acknowledged. A session goes on without a word.

use prost::Message;

use super::Source;
use crate::wire::ua::{self, response::Response};

/// The highest number that the far agent has reported.
#[derive(Default)]
pub(super) struct FarMark(Option<u64>);

impl FarMark {
    /// Takes in one of the far agent's responses.
    pub(super) fn observe(&mut self, response: &[u8], source: &Source) {
        match ua::Response::decode(response).ok().and_then(|decoded| decoded.response) {
            Some(Response::Ack(ack)) => self.0 = self.0.max(Some(ack.seq_no)),
            Some(Response::Initialized(ua::Initialized { last_seq_no, .. })) => {
                // Of earlier runs, all that is sure is that a commit stands for some record.
                let known = self.0.replace(last_seq_no).unwrap_or(source.has_committed.into());
                if last_seq_no < known {
                    tracing::warn!(
                        queue = %source.queue(),
                        consumer = %source.config.consumer,
                        "the far agent reports less than it acknowledged: it was wiped, or has \
                         forgotten this forwarder. Committed records are not sent again; a new \
                         `consumer` name sends all that the queue keeps"
                    );
                }
            }
            None => {}
        }
    }
}
