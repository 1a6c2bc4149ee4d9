//! The memory that readers take.

use std::sync::Arc;

use crate::queue::Permit;
use crate::queue::gate::Gate;
use crate::queue::log::scan::MIN_READ_BYTES;

/// One trip to a worker thread ends with the frame that reaches this.
pub(super) const FETCH_BYTES: u64 = 768 << 10;
/// A frame above this is fetched alone, once there is memory for it.
pub(super) const USUAL_FRAME_BYTES: u64 = 1280 << 10;
const USUAL_BUDGET_BYTES: u64 = 32 << 20;
const LARGE_BUDGET_BYTES: u64 = 72 << 20;

/// The memory of all readers that share it. Large frames have a part of their own, so that those
/// who wait for it delay no other reader.
#[derive(Clone)]
pub(crate) struct ReadBudget {
    usual: Arc<Gate>,
    large: Arc<Gate>,
}

impl Default for ReadBudget {
    fn default() -> Self {
        Self { usual: Gate::new(USUAL_BUDGET_BYTES), large: Gate::new(LARGE_BUDGET_BYTES) }
    }
}

impl ReadBudget {
    /// Whether some reader waits for memory.
    pub(crate) fn is_short(&self) -> bool {
        self.usual.first_request().or(self.large.first_request()).is_some()
    }

    pub(super) fn request(&self, large_frame: Option<u64>) -> Permit {
        match large_frame {
            Some(bytes) => self.large.request(memory_for(bytes).min(LARGE_BUDGET_BYTES)),
            None => self.usual.request(memory_for(FETCH_BYTES + USUAL_FRAME_BYTES)),
        }
    }
}

pub(super) fn memory_for(fetched_bytes: u64) -> u64 {
    2 * fetched_bytes + MIN_READ_BYTES
}
