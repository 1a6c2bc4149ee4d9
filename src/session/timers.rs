//! The session's deadlines. Only the machine touches them, so no timer can race with another.

use std::time::{Duration, Instant};

use crate::runtime::after;

/// In the order in which they fire when several are due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    ForcedClose,
    Watchdog,
    Reconnect,
    SendDelay,
}

const ALL: [Timer; 4] = [Timer::ForcedClose, Timer::Watchdog, Timer::Reconnect, Timer::SendDelay];

#[derive(Debug, Default)]
pub(super) struct Timers([Option<Instant>; ALL.len()]);

impl Timers {
    pub(super) fn set(&mut self, timer: Timer, now: Instant, delay: Duration) {
        self.0[timer as usize] = Some(after(now, delay));
    }

    /// Sets the timer, unless it is due sooner already.
    pub(super) fn set_no_later(&mut self, timer: Timer, deadline: Instant) {
        let slot = &mut self.0[timer as usize];
        *slot = Some(slot.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    pub(super) fn stop(&mut self, timer: Timer) {
        self.0[timer as usize] = None;
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().flatten().copied().min()
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        ALL.into_iter().find(|&timer| self.0[timer as usize].take_if(|at| *at <= now).is_some())
    }
}
