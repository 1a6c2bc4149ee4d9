//! A first-come, first-served semaphore over bytes, whose capacity can change.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::runtime::Lock;

#[derive(Default)]
pub(crate) struct Gate(Lock<State>);

#[derive(Default)]
struct State {
    capacity: u64,
    used: u64,
    serial: u64,
    waiting: BTreeMap<u64, (u64, Option<Waker>)>,
}

/// A place in line, and later the bytes. They are granted whether or not the owner is polled, so
/// that one stuck caller cannot hold up those behind it.
pub(crate) struct Permit {
    gate: Arc<Gate>,
    serial: u64,
    amount: u64,
}

impl Gate {
    pub(super) fn new(capacity: u64) -> Arc<Self> {
        Arc::new(Self(Lock::new(State { capacity, ..State::default() })))
    }

    pub(super) fn request(self: &Arc<Self>, amount: u64) -> Permit {
        let mut serial = 0;
        self.change(|state| {
            state.serial += 1;
            serial = state.serial;
            state.waiting.insert(serial, (amount, None));
        });
        Permit { gate: self.clone(), serial, amount }
    }

    pub(super) fn set_capacity(&self, capacity: u64) {
        self.change(|state| state.capacity = capacity);
    }

    pub(super) fn used(&self) -> u64 {
        self.0.lock().used
    }

    /// What the first in line is waiting for.
    pub(super) fn first_request(&self) -> Option<u64> {
        self.0.lock().waiting.values().next().map(|(amount, _)| *amount)
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        let mut guard = self.0.lock();
        let state = &mut *guard;
        edit(state);
        let mut granted = Vec::new();
        while let Some(first) = state.waiting.first_entry()
            && state.used + first.get().0 <= state.capacity
        {
            let (amount, waker) = first.remove();
            state.used += amount;
            granted.extend(waker);
        }
        drop(guard);
        granted.into_iter().for_each(Waker::wake);
    }
}

impl Permit {
    pub(super) fn is_granted(&self) -> bool {
        !self.gate.0.lock().waiting.contains_key(&self.serial)
    }

    pub(super) fn poll_granted(&self, waker: &Waker) -> Poll<()> {
        match self.gate.0.lock().waiting.get_mut(&self.serial) {
            Some((_, waiting)) => {
                *waiting = Some(waker.clone());
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }

    pub(super) async fn granted(self) -> Self {
        poll_fn(|cx| self.poll_granted(cx.waker())).await;
        self
    }

    pub(super) fn amount(&self) -> u64 {
        self.amount
    }

    /// Gives back all but `amount` of what has been granted.
    pub(super) fn shrink_to(&mut self, amount: u64) {
        let excess = self.amount.saturating_sub(amount);
        self.amount -= excess;
        self.gate.change(|state| state.used -= excess);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.gate.change(|state| {
            if state.waiting.remove(&self.serial).is_none() {
                state.used -= self.amount;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_request_does_not_overtake_a_large_one() {
        let gate = Gate::new(10);
        let (first, large, small) = (gate.request(6), gate.request(8), gate.request(1));
        assert_eq!([&first, &large, &small].map(Permit::is_granted), [true, false, false]);
        drop(first);
        assert_eq!([&large, &small].map(Permit::is_granted), [true, true]);
        assert_eq!(gate.used(), 9);
    }

    #[test]
    fn a_cancelled_request_lets_the_next_one_in() {
        let gate = Gate::new(10);
        let (large, small) = (gate.request(11), gate.request(1));
        drop(large);
        assert!(small.is_granted());
        assert_eq!(gate.used(), 1);
    }
}
