//! Threads for blocking work, and a clock that needs no runtime.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::task::AtomicWaker;

use super::{Clock, Job, Lock, Sleep, Workers, after, spawn};

const MAX_THREADS: usize = 32;
const RETRY: Duration = Duration::from_millis(10);
const LINGER: Duration = Duration::from_millis(500);
/// While jobs follow each other this closely, a thread stays awake for the next. Waking it would
/// add a third to the time of a single record.
const SPIN: Duration = Duration::from_micros(300);

/// Up to 32 threads, which start on demand. All but one end when idle: that one sleeps until the
/// last clone is dropped, so that work goes on when the system has no thread to spare. It is also
/// a [`Clock`] that works on any executor. No two values made by `default` share anything.
#[derive(Clone)]
pub struct Threads(
    Arc<Scheduler>,
    #[expect(dead_code, reason = "it acts when it is dropped")] Arc<Owner>,
);

/// Lets the last thread go when it is dropped.
struct Owner(Arc<Scheduler>);

#[derive(Default)]
struct Scheduler {
    state: Lock<State>,
    changed: Condvar,
}

type TimedKey = (Instant, u64);

#[derive(Default)]
struct State {
    ready: VecDeque<Job>,
    timed: BTreeMap<TimedKey, Job>,
    serial: u64,
    threads: usize,
    idle: usize,
    last_job_end: Option<Instant>,
    /// An idle thread is awake, and takes the next job unasked.
    is_spinning: bool,
    /// No handle is left, so no more work can come.
    is_abandoned: bool,
    /// The last try to start a thread failed.
    is_short: bool,
}

impl Default for Threads {
    fn default() -> Self {
        let scheduler = Arc::<Scheduler>::default();
        Self(scheduler.clone(), Arc::new(Owner(scheduler)))
    }
}

crate::model::opaque_debug!(Threads);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.state.lock().is_abandoned = true;
        self.0.changed.notify_all();
    }
}

impl Workers for Threads {
    fn run(&self, job: Job) {
        let mut state = self.0.state.lock();
        state.ready.push_back(job);
        self.ensure_threads(state, false);
    }

    fn try_run(&self, job: Job) -> Result<(), Job> {
        let mut state = self.0.state.lock();
        if state.threads == 0 {
            if !self.start_thread(state) {
                return Err(job);
            }
            state = self.0.state.lock();
        }
        state.ready.push_back(job);
        self.ensure_threads(state, false);
        Ok(())
    }

    fn run_after(&self, delay: Duration, job: Job) {
        self.run_at(after(Instant::now(), delay), job);
    }
}

impl Clock for Threads {
    fn sleep(&self) -> Box<dyn Sleep> {
        Box::new(ThreadSleep { threads: self.clone(), waker: Arc::default(), timer: None })
    }
}

impl Threads {
    fn run_at(&self, due: Instant, job: Job) -> TimedKey {
        let mut state = self.0.state.lock();
        state.serial += 1;
        let key = (due, state.serial);
        state.timed.insert(key, job);
        self.ensure_threads(state, true);
        key
    }

    /// Wakes or starts a thread for every ready job, and one more to wait for the timed ones.
    fn ensure_threads(&self, state: MutexGuard<'_, State>, is_timed: bool) {
        let needed = state.ready.len() + usize::from(!state.timed.is_empty());
        let is_seen = state.is_spinning && state.ready.len() == 1 && !is_timed;
        if state.idle < needed && state.threads < MAX_THREADS {
            self.start_thread(state);
        } else {
            drop(state);
        }
        if !is_seen {
            self.0.changed.notify_one();
        }
    }

    /// The lock is held meanwhile, so that nobody counts on a thread that then fails to start.
    fn start_thread(&self, mut state: MutexGuard<'_, State>) -> bool {
        let scheduler = self.0.clone();
        let started = spawn(c"ackline-worker", move || scheduler.work());
        state.threads += usize::from(started.is_ok());
        state.idle += usize::from(started.is_ok());
        let was_short = std::mem::replace(&mut state.is_short, started.is_err());
        drop(state);
        if let (Err(error), false) = (&started, was_short) {
            tracing::warn!(%error, "cannot start a thread; work goes on with those that there are");
        }
        started.is_ok()
    }
}

impl Scheduler {
    fn work(&self) {
        let mut state = self.state.lock();
        let (mut idle_since, mut should_spin) = (Instant::now(), false);
        loop {
            let now = Instant::now();
            let due = state.timed.first_entry().filter(|entry| entry.key().0 <= now);
            if let Some(job) = due.map(|entry| entry.remove()).or_else(|| state.ready.pop_front()) {
                if !state.ready.is_empty() {
                    // The spinning thread may have taken a timed job, and left its own.
                    self.changed.notify_one();
                }
                should_spin = state.last_job_end.is_some_and(|end| now - end < SPIN);
                state.idle -= 1;
                drop(state);
                // The panic hook has reported it, and the job's waiter sees its channel close.
                let _ = catch_unwind(AssertUnwindSafe(job));
                idle_since = Instant::now();
                state = self.state.lock();
                state.idle += 1;
                state.last_job_end = Some(idle_since);
                continue;
            }
            if should_spin && now - idle_since < SPIN && !state.is_spinning {
                state.is_spinning = true;
                drop(state);
                std::thread::yield_now();
                state = self.state.lock();
                state.is_spinning = false;
                continue;
            }
            let next_due = state.timed.keys().next().map(|key| key.0);
            let leave_at = idle_since + LINGER;
            let wake_at = match next_due {
                Some(due) if state.idle == 1 => due,
                None if state.threads == 1 && !state.is_abandoned => after(now, Duration::MAX),
                _ if now >= leave_at => break,
                Some(due) => due.min(leave_at),
                None => leave_at,
            };
            let woken = self.changed.wait_timeout(state, wake_at.saturating_duration_since(now));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.idle -= 1;
        state.threads -= 1;
        // This thread may have taken the wake for a new deadline.
        self.changed.notify_one();
    }
}

struct ThreadSleep {
    threads: Threads,
    waker: Arc<AtomicWaker>,
    timer: Option<TimedKey>,
}

impl ThreadSleep {
    fn cancel(&mut self) {
        if let Some(key) = self.timer.take() {
            self.threads.0.state.lock().timed.remove(&key);
        }
    }
}

impl Sleep for ThreadSleep {
    fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        if self.timer.is_none_or(|(due, _)| due != deadline) {
            self.cancel();
            let waker = self.waker.clone();
            self.timer = Some(self.threads.run_at(deadline, Box::new(move || waker.wake())));
        }
        if self.threads.0.state.lock().threads == 0 {
            // No thread could be started to wake the caller, so the caller itself tries again.
            self.cancel();
            std::thread::sleep(RETRY);
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for ThreadSleep {
    fn drop(&mut self) {
        self.cancel();
        // The thread that waits for this deadline may leave now.
        self.threads.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn one_thread_outlasts_its_work_and_ends_with_the_last_handle() {
        let (threads, (tell, told)) = (Threads::default(), mpsc::channel());
        let scheduler = Arc::downgrade(&threads.0);
        threads.run_after(LINGER / 4, Box::new(move || tell.send(()).unwrap()));
        told.recv().unwrap();
        let state = threads.0.state.lock();
        let (state, _) = threads
            .0
            .changed
            .wait_timeout_while(state, LINGER * 2, |state| state.threads > 0)
            .unwrap();
        assert_eq!(state.threads, 1);
        drop(state);
        drop(threads);
        while scheduler.strong_count() > 0 {
            std::thread::yield_now();
        }
    }
}
