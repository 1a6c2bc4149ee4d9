//! Stops waiting for buffer space when the waiting thread may itself be blocking the session.

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::runtime::own::hosts_agent;
use crate::runtime::park::wait_for;
use crate::session::Sender;

/// The limit of 3 s is counted in checks, so that a suspended process does not use it up.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_LOOKS: u32 = 12;

#[derive(Default)]
pub(super) struct Patience {
    /// Odd while the session is being polled.
    polls: AtomicU64,
    /// The `standstill` value at which a wait last gave up, so that later events give up at once.
    hopeless: AtomicU64,
}

impl Patience {
    pub(super) fn polling<T>(&self, poll: impl FnOnce() -> T) -> T {
        self.polls.fetch_add(1, Relaxed);
        let output = poll();
        self.polls.fetch_add(1, Relaxed);
        output
    }

    /// Waits for `room`, unless one standstill lasts too long.
    pub(super) fn wait<T>(&self, sender: &Sender, room: impl Future<Output = T>) -> Option<T> {
        let mut room = pin!(room);
        let (mut previous, mut looks) = (None, 0);
        loop {
            let standstill = self.standstill(sender);
            looks = if standstill == previous { looks + 1 } else { 0 };
            match standstill {
                Some(mark) if looks == MAX_LOOKS || mark == self.hopeless.load(Relaxed) => {
                    self.hopeless.store(mark, Relaxed);
                    return None;
                }
                Some(_) => {}
                None => looks = 0,
            }
            previous = standstill;
            if let Some(output) = wait_for(LOOK_INTERVAL, room.as_mut()) {
                return Some(output);
            }
        }
    }

    /// `Some` if this thread may be blocking the session. The value is above 0, and shows progress.
    fn standstill(&self, sender: &Sender) -> Option<u64> {
        // A panic must get to end the program, and an agent cannot run on a thread that waits.
        if std::thread::panicking() || hosts_agent() {
            return Some((sender.counters().acknowledged.records + 1) * 2);
        }
        // The session's events go to the other layers, which may need a lock that this thread
        // holds, as `println!` does while it runs a `Debug` impl.
        Some(self.polls.load(Relaxed)).filter(|polls| polls % 2 == 1)
    }
}
