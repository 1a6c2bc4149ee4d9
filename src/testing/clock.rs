//! A clock that moves only when told to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::runtime::{Clock, Job, Lock, Sleep, Workers, after};

/// 2023-11-14, so that timestamps look like real ones.
const FIRST_UNIX_MICROS: u64 = 1_700_000_000_000_000;

/// A [`Clock`] that stands still between calls of [`Self::advance`], and whose random bytes follow
/// from a seed. As [`Workers`] it runs jobs on the calling thread. Clones share it.
#[derive(Clone)]
pub struct ManualClock(Arc<Lock<State>>);

struct State {
    now: Instant,
    unix_micros: u64,
    timers: BTreeMap<(Instant, u64), Job>,
    serial: u64,
    random: fastrand::Rng,
}

struct ManualSleep {
    clock: ManualClock,
    booked: Option<(Instant, u64)>,
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::with_seed(0)
    }
}

impl ManualClock {
    /// A clock whose random bytes follow from `seed`.
    pub fn with_seed(seed: u64) -> Self {
        let (now, random) = (Instant::now(), fastrand::Rng::with_seed(seed));
        let state = State {
            now,
            unix_micros: FIRST_UNIX_MICROS,
            timers: BTreeMap::new(),
            serial: 0,
            random,
        };
        Self(Arc::new(Lock::new(state)))
    }

    /// Moves the time on, and fires every timer that is then due. To let tasks run between
    /// timers, advance by [`Self::until_next_timer`] at a time.
    pub fn advance(&self, by: Duration) {
        let mut state = self.0.lock();
        state.now = after(state.now, by);
        state.unix_micros = state.unix_micros.saturating_add(by.as_micros() as u64);
        let now = state.now;
        while let Some(due) = state.timers.first_entry().filter(|first| first.key().0 <= now) {
            let job = due.remove();
            drop(state);
            job();
            state = self.0.lock();
        }
    }

    /// How long it is to the next timer, if there is one.
    pub fn until_next_timer(&self) -> Option<Duration> {
        let state = self.0.lock();
        state.timers.keys().next().map(|(due, _)| due.saturating_duration_since(state.now))
    }

    /// Makes the wall clock jump. Timers are not affected.
    pub fn set_unix_micros(&self, micros: u64) {
        self.0.lock().unix_micros = micros;
    }

    fn book(&self, due: Instant, job: Job) -> (Instant, u64) {
        let mut state = self.0.lock();
        state.serial += 1;
        let key = (due, state.serial);
        state.timers.insert(key, job);
        key
    }
}

impl Clock for ManualClock {
    fn sleep(&self) -> Box<dyn Sleep> {
        Box::new(ManualSleep { clock: self.clone(), booked: None })
    }

    fn now(&self) -> Instant {
        self.0.lock().now
    }

    fn unix_micros(&self) -> u64 {
        self.0.lock().unix_micros
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.0.lock().random.fill(bytes);
    }
}

impl Workers for ManualClock {
    fn run(&self, job: Job) {
        job();
    }

    fn run_after(&self, delay: Duration, job: Job) {
        self.book(after(self.now(), delay), job);
    }
}

impl ManualSleep {
    fn cancel(&mut self) {
        // Dropped after the lock, as a waker may own a task that owns another sleep.
        let _wake = self.booked.take().and_then(|key| self.clock.0.lock().timers.remove(&key));
    }
}

impl Sleep for ManualSleep {
    fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        self.cancel();
        let waker = cx.waker().clone();
        self.booked = Some(self.clock.book(deadline, Box::new(|| waker.wake())));
        // Looked at after booking, as another thread may be advancing the clock.
        if self.clock.now() < deadline {
            return Poll::Pending;
        }
        self.cancel();
        Poll::Ready(())
    }
}

impl Drop for ManualSleep {
    fn drop(&mut self) {
        self.cancel();
    }
}

crate::model::opaque_debug!(ManualClock);
