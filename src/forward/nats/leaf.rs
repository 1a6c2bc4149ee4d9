//! Avoids dropping the link between a leaf node and its hub again and again.
//!
//! From version 2.11.16 on, a server drops that link when a message on it is above its own
//! `max_payload`. The client is told nothing, and all the leaf's other clients lose the hub too.

use std::time::{Duration, Instant};

use crate::forward::Failure;
use crate::runtime::Backoff;

const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(300);

/// Spaces out the tries of something that has dropped the link.
#[derive(Default)]
pub(super) struct Holdoff(Option<LastDrop>);

struct LastDrop {
    key: u64,
    failure: Failure,
    retry_at: Instant,
    backoff: Backoff,
}

impl Holdoff {
    /// `key` is what the drop depended on. A try with another key need not wait.
    pub(super) fn record(&mut self, key: u64, failure: Failure) {
        let mut backoff = match self.0.take().filter(|last| last.key == key) {
            Some(last) => last.backoff,
            None => Backoff::new(FIRST_DELAY, LONGEST_DELAY, key),
        };
        let retry_at = Instant::now() + backoff.next_delay();
        self.0 = Some(LastDrop { key, failure, retry_at, backoff });
    }

    /// Repeats the last failure until the next try is due.
    pub(super) fn check(&self, key: u64) -> Result<(), Failure> {
        let last = self.0.as_ref().filter(|last| last.key == key && Instant::now() < last.retry_at);
        last.map_or(Ok(()), |last| Err(last.failure.clone()))
    }

    pub(super) fn has_dropped(&self) -> bool {
        self.0.is_some()
    }
}

pub(super) fn dropped_read() -> Failure {
    Failure::new(
        "a message of the stream seems too large to read back through the leaf node. Raise the \
         leaf's max_payload to 1.5 times the hub's, or let this user make a consumer that reads \
         headers (CONSUMER.CREATE, CONSUMER.MSG.NEXT and CONSUMER.DELETE)",
    )
}

pub(super) fn dropped_publish(bytes: usize) -> Failure {
    Failure::new(format_args!(
        "a message of {bytes} bytes is lost beyond the leaf node, and seems to be above the hub's \
         max_payload. Raise that, or set the stream's max_msg_size to it for a dead letter"
    ))
}
