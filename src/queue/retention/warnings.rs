//! Tells the log that a queue is stalled or nearly full, but not too often.

use std::time::{Duration, Instant};

use crate::model::status::QueueState;
use crate::queue::shared::Shared;

/// How soon the same warning is repeated, and how soon another is given.
const REMINDER: Duration = Duration::from_secs(60);
const CORRECTION: Duration = Duration::from_secs(2);

/// When the last one was given, whether producers waited, and for which consumers.
#[derive(Default)]
pub(crate) struct Warnings(Option<(Instant, (bool, Vec<String>))>);

impl Warnings {
    pub(crate) fn give_if_due(&mut self, shared: &Shared) {
        let (status, now) = (shared.status(), shared.storage.clock.now());
        let holders = status.consumers.into_iter().filter(|consumer| consumer.holds_queue);
        let gist = (status.state != QueueState::Ready, holders.map(|it| it.name).collect());
        let is_due = |(at, said): &(Instant, _)| {
            now - *at >= if *said == gist { REMINDER } else { CORRECTION }
        };
        if let Some(warning) = status.warning.filter(|_| self.0.as_ref().is_none_or(is_due)) {
            tracing::warn!(queue = ?shared.dir, "{warning}");
            self.0 = Some((now, gist));
        }
    }
}
