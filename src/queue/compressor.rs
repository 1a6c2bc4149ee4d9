//! Compresses batches while they wait for a slow disk. The writer never waits for this: it stores
//! each batch in the form that it has when its turn comes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::runtime::{Lock, Workers, give_way, run_or_block};
use crate::wire::Compressed;

/// A faster disk takes batches sooner than the rest of the work hands them over, so compressing
/// would only take a core from that work.
const SLOW_BYTES_PER_SECOND: f64 = (1u64 << 30) as f64;
/// The time of a smaller write is mostly that of its sync, whatever the disk's rate.
const MIN_MEASURED_BYTES: u64 = 512 << 10;
/// How much the latest write counts in the disk's mean rate.
const WEIGHT: f64 = 1.0 / 8.0;

/// The queues on one disk share it, and it takes one thread at most.
#[derive(Default)]
pub(crate) struct Compressor(Lock<State>);

#[derive(Default)]
struct State {
    /// The newest is last, and goes first: it is the furthest from being written.
    offers: Vec<Weak<Offer>>,
    is_running: bool,
    /// The moving mean of the disk's large writes, with their syncs.
    seconds_per_byte: f64,
}

/// A batch that may be compressed until it is taken back.
pub(super) struct Offer(Lock<Compressed>);

impl Offer {
    pub(super) fn take_back(&self) -> Compressed {
        std::mem::take(&mut self.0.lock())
    }
}

impl Compressor {
    pub(super) fn note_write(&self, bytes: u64, took: Duration) {
        if bytes >= MIN_MEASURED_BYTES {
            let mean = &mut self.0.lock().seconds_per_byte;
            *mean += WEIGHT * (took.as_secs_f64() / bytes as f64 - *mean);
        }
    }

    pub(super) fn is_disk_slow(&self) -> bool {
        self.0.lock().seconds_per_byte * SLOW_BYTES_PER_SECOND > 1.0
    }

    pub(super) fn offer(self: &Arc<Self>, batch: Compressed, workers: &dyn Workers) -> Arc<Offer> {
        let (is_worth_a_try, offer) = (batch.is_worth_a_try(), Arc::new(Offer(Lock::new(batch))));
        if !is_worth_a_try {
            return offer;
        }
        let mut state = self.0.lock();
        state.offers.retain(|offer| offer.strong_count() > 0);
        state.offers.push(Arc::downgrade(&offer));
        let was_running = std::mem::replace(&mut state.is_running, true);
        drop(state);
        if !was_running {
            let compressor = self.clone();
            run_or_block(workers, Box::new(move || compressor.work()));
        }
        offer
    }

    fn work(&self) {
        while let Some(offer) = self.next() {
            let plain = offer.0.lock().clone();
            if let Some(compressed) = plain.if_worthwhile() {
                *offer.0.lock() = compressed;
            }
            give_way();
        }
    }

    fn next(&self) -> Option<Arc<Offer>> {
        let mut state = self.0.lock();
        let next = std::iter::from_fn(|| state.offers.pop()).find_map(|offer| offer.upgrade());
        state.is_running = next.is_some();
        next
    }
}
