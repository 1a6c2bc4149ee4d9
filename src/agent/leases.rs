//! The leases of the consumers' streams that are open now, each of which has shown a credential.
//!
//! Such a lease is a credential for its own commits. Its holder is 64 random bits that go only to
//! its stream, and are neither stored nor logged.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::runtime::Lock;
use crate::wire::v1::Lease;

/// A hash, so that the time of a lookup says nothing about a lease.
type Key = [u8; 32];

/// Counts streams, since a reconnect may come before the old call has ended.
#[derive(Clone, Default)]
pub(super) struct LiveLeases(Arc<Lock<BTreeMap<Key, usize>>>);

/// Keeps a lease live until it is dropped.
pub(super) struct LiveLease(LiveLeases, Key);

impl LiveLeases {
    pub(super) fn hold(&self, queue: &str, consumer: &str, lease: Lease) -> LiveLease {
        let key = key(queue, consumer, lease);
        *self.0.lock().entry(key).or_default() += 1;
        LiveLease(self.clone(), key)
    }

    /// The holder 0 is no secret, and so never counts.
    pub(super) fn contains(&self, queue: &str, consumer: &str, lease: Lease) -> bool {
        let key = key(queue, consumer, lease);
        lease.holder != 0 && self.0.lock().contains_key(&key)
    }
}

impl Drop for LiveLease {
    fn drop(&mut self) {
        let mut streams = self.0.0.lock();
        if let Some(count @ 2..) = streams.remove(&self.1) {
            streams.insert(self.1, count - 1);
        }
    }
}

/// No valid name has a slash.
fn key(queue: &str, consumer: &str, Lease { epoch, holder }: Lease) -> Key {
    Sha256::digest(format!("{queue}/{consumer}/{epoch}/{holder}")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_counts_only_whole_for_its_own_consumer_and_while_a_stream_has_it() {
        let (leases, lease) = (LiveLeases::default(), Lease { epoch: 1, holder: 2 });
        let [older, newer] = [(); 2].map(|()| leases.hold("q", "c", lease));
        let _of_nobody = leases.hold("q", "c", Lease { holder: 0, ..lease });
        for (queue, consumer, epoch, holder) in [
            ("r", "c", 1, 2),
            ("q", "d", 1, 2),
            ("q", "c", 0, 2),
            ("q", "c", 1, 3),
            ("q", "c", 1, 0),
        ] {
            assert!(!leases.contains(queue, consumer, Lease { epoch, holder }));
        }
        drop(older);
        assert!(leases.contains("q", "c", lease));
        drop(newer);
        assert!(!leases.contains("q", "c", lease));
    }
}
