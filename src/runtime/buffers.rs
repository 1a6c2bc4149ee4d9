//! Reuse of large buffers, which allocators map and unmap at great cost.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;

use super::Lock;

/// Below this size the allocator is as fast as the pool.
pub(crate) const POOLED_BYTES: usize = 32 << 10;
const MAX_SPARE_BYTES: usize = 8 << 20;

/// Keeps returned buffers only while others are still out, so an idle pool holds no memory.
#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Lock<State>>);

#[derive(Default)]
struct State {
    spare: VecDeque<Vec<u8>>,
    spare_bytes: usize,
    lent: usize,
}

#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    home: Option<Pool>,
}

impl Pool {
    /// An empty buffer with room for `capacity` bytes.
    pub(crate) fn take(&self, capacity: usize) -> Buffer {
        let mut buffer = self.take_used(capacity);
        buffer.clear();
        buffer
    }

    /// A buffer of at least `len` bytes, which may still hold what its last user wrote.
    pub(crate) fn take_filled(&self, len: usize) -> Buffer {
        let mut buffer = self.take_used(len);
        if buffer.len() < len {
            buffer.resize(len, 0);
        }
        buffer
    }

    /// Makes the pool keep returned buffers for as long as the result lives.
    pub(crate) fn hold(&self) -> Buffer {
        self.0.lock().lent += 1;
        Buffer { bytes: Vec::new(), home: Some(self.clone()) }
    }

    fn take_used(&self, capacity: usize) -> Buffer {
        if capacity < POOLED_BYTES {
            return Buffer { bytes: Vec::with_capacity(capacity), home: None };
        }
        let mut state = self.0.lock();
        state.lent += 1;
        let fitting = capacity..=capacity.saturating_mul(2);
        let found = state.spare.iter().rposition(|spare| fitting.contains(&spare.capacity()));
        let spare = found.and_then(|index| state.spare.remove(index));
        state.spare_bytes -= spare.as_ref().map_or(0, Vec::capacity);
        drop(state);
        let fresh = || Vec::with_capacity(capacity.next_multiple_of(POOLED_BYTES));
        Buffer { bytes: spare.unwrap_or_else(fresh), home: Some(self.clone()) }
    }
}

impl Buffer {
    /// The buffer goes back to its pool when the last slice of the result is dropped.
    pub(crate) fn freeze(mut self) -> Bytes {
        match self.home {
            Some(_) => Bytes::from_owner(self),
            None => std::mem::take(&mut self.bytes).into(),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(Pool(home)) = &self.home else { return };
        let mut state = home.lock();
        state.lent -= 1;
        if self.bytes.capacity() > 0 {
            state.spare_bytes += self.bytes.capacity();
            state.spare.push_back(std::mem::take(&mut self.bytes));
        }
        let limit = if state.lent == 0 { 0 } else { MAX_SPARE_BYTES };
        while state.spare_bytes > limit
            && let Some(oldest) = state.spare.pop_front()
        {
            state.spare_bytes -= oldest.capacity();
        }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_reused_under_load_and_freed_when_idle() {
        let pool = Pool::default();
        let busy = pool.hold();
        let address = pool.take(1 << 20).as_ptr();
        assert_eq!(pool.0.lock().spare_bytes, 1 << 20);
        assert_eq!(pool.take(900 << 10).as_ptr(), address);
        drop(busy);
        assert_eq!(pool.0.lock().spare_bytes, 0);
    }
}
