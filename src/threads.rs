//! Threads for blocking work, and a clock that needs no runtime.

pub(crate) mod own;
pub(crate) mod park;
mod spawn;

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::task::AtomicWaker;

pub(crate) use self::spawn::spawn;
use crate::clock::{self, Clock, Sleep};
use crate::sync::Lock;

const MAX_THREADS: usize = 32;
const RETRY: Duration = Duration::from_millis(10);
const LINGER: Duration = Duration::from_millis(500);
/// While jobs follow each other this closely, a thread stays awake for the next. Waking it would
/// add a third to the time of a single record.
const BRISK: Duration = Duration::from_micros(300);

/// A piece of blocking work.
pub type Job = Box<dyn FnOnce() + Send>;

/// Runs the queue's blocking work, so that no executor thread waits for the disk.
pub trait Workers: Send + Sync + 'static {
    /// Runs `job` soon, or before returning.
    fn run(&self, job: Job);

    /// As `run`, but hands `job` back if there is no thread and none can be started.
    fn try_run(&self, job: Job) -> Result<(), Job> {
        self.run(job);
        Ok(())
    }

    /// Runs `job` once `delay` has passed.
    fn run_after(&self, delay: Duration, job: Job);
}

/// Up to 32 threads, which start on demand. All but one end when idle: that one sleeps until the
/// last clone is dropped, so that work goes on when the system has no thread to spare. It is also
/// a [`Clock`] that works on any executor. No two values made by `default` share anything.
#[derive(Clone)]
pub struct Threads(
    Arc<Crew>,
    #[expect(dead_code, reason = "it acts when it is dropped")] Arc<Owner>,
);

/// Lets the last thread go when it is dropped.
struct Owner(Arc<Crew>);

#[derive(Default)]
struct Crew {
    board: Lock<Board>,
    changed: Condvar,
}

type TimedKey = (Instant, u64);

#[derive(Default)]
struct Board {
    ready: VecDeque<Job>,
    timed: BTreeMap<TimedKey, Job>,
    serial: u64,
    threads: usize,
    idle: usize,
    last_job_end: Option<Instant>,
    /// An idle thread is awake, and takes the next job unasked.
    has_lookout: bool,
    /// No handle is left, so no more work can come.
    is_abandoned: bool,
    /// The last try to start a thread failed.
    is_short: bool,
}

impl Default for Threads {
    fn default() -> Self {
        let crew = Arc::<Crew>::default();
        Self(crew.clone(), Arc::new(Owner(crew)))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.board.lock().is_abandoned = true;
        self.0.changed.notify_all();
    }
}

impl Workers for Threads {
    fn run(&self, job: Job) {
        let mut board = self.0.board.lock();
        board.ready.push_back(job);
        self.summon(board, false);
    }

    fn try_run(&self, job: Job) -> Result<(), Job> {
        let mut board = self.0.board.lock();
        if board.threads == 0 {
            if !self.start_thread(board) {
                return Err(job);
            }
            board = self.0.board.lock();
        }
        board.ready.push_back(job);
        self.summon(board, false);
        Ok(())
    }

    fn run_after(&self, delay: Duration, job: Job) {
        self.run_at(clock::after(Instant::now(), delay), job);
    }
}

impl Clock for Threads {
    fn sleep(&self) -> Box<dyn Sleep> {
        Box::new(ThreadSleep { threads: self.clone(), waker: Arc::default(), booked: None })
    }
}

impl Threads {
    fn run_at(&self, due: Instant, job: Job) -> TimedKey {
        let mut board = self.0.board.lock();
        board.serial += 1;
        let key = (due, board.serial);
        board.timed.insert(key, job);
        self.summon(board, true);
        key
    }

    /// Sees to it that every ready job has a thread, and that one more watches the timed ones.
    fn summon(&self, board: MutexGuard<'_, Board>, is_timed: bool) {
        let needed = board.ready.len() + usize::from(!board.timed.is_empty());
        let is_seen = board.has_lookout && board.ready.len() == 1 && !is_timed;
        if board.idle < needed && board.threads < MAX_THREADS {
            self.start_thread(board);
        } else {
            drop(board);
        }
        if !is_seen {
            self.0.changed.notify_one();
        }
    }

    /// The lock is held meanwhile, so that nobody counts on a thread that then fails to start.
    fn start_thread(&self, mut board: MutexGuard<'_, Board>) -> bool {
        let crew = self.0.clone();
        let started = spawn(c"ackline-worker", move || crew.work());
        board.threads += usize::from(started.is_ok());
        board.idle += usize::from(started.is_ok());
        let was_short = std::mem::replace(&mut board.is_short, started.is_err());
        drop(board);
        if let (Err(error), false) = (&started, was_short) {
            tracing::warn!(%error, "cannot start a thread; work goes on with those that there are");
        }
        started.is_ok()
    }
}

impl Crew {
    fn work(&self) {
        let mut board = self.board.lock();
        let (mut idle_since, mut is_brisk) = (Instant::now(), false);
        loop {
            let now = Instant::now();
            let due = board.timed.first_entry().filter(|entry| entry.key().0 <= now);
            if let Some(job) = due.map(|entry| entry.remove()).or_else(|| board.ready.pop_front()) {
                if !board.ready.is_empty() {
                    // The lookout may have taken a timed job in place of the one left to it.
                    self.changed.notify_one();
                }
                is_brisk = board.last_job_end.is_some_and(|end| now - end < BRISK);
                board.idle -= 1;
                drop(board);
                // The panic hook has reported it, and the job's waiter sees its channel close.
                let _ = catch_unwind(AssertUnwindSafe(job));
                idle_since = Instant::now();
                board = self.board.lock();
                board.idle += 1;
                board.last_job_end = Some(idle_since);
                continue;
            }
            if is_brisk && now - idle_since < BRISK && !board.has_lookout {
                board.has_lookout = true;
                drop(board);
                std::thread::yield_now();
                board = self.board.lock();
                board.has_lookout = false;
                continue;
            }
            let next_due = board.timed.keys().next().map(|key| key.0);
            let leave_at = idle_since + LINGER;
            let wake_at = match next_due {
                Some(due) if board.idle == 1 => due,
                None if board.threads == 1 && !board.is_abandoned => {
                    clock::after(now, Duration::MAX)
                }
                _ if now >= leave_at => break,
                Some(due) => due.min(leave_at),
                None => leave_at,
            };
            let woken = self.changed.wait_timeout(board, wake_at.saturating_duration_since(now));
            board = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        board.idle -= 1;
        board.threads -= 1;
        // This thread may have taken the wake for a new deadline.
        self.changed.notify_one();
    }
}

struct ThreadSleep {
    threads: Threads,
    waker: Arc<AtomicWaker>,
    booked: Option<TimedKey>,
}

impl ThreadSleep {
    fn cancel(&mut self) {
        if let Some(key) = self.booked.take() {
            self.threads.0.board.lock().timed.remove(&key);
        }
    }
}

impl Sleep for ThreadSleep {
    fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        if self.booked.is_none_or(|(due, _)| due != deadline) {
            self.cancel();
            let waker = self.waker.clone();
            self.booked = Some(self.threads.run_at(deadline, Box::new(move || waker.wake())));
        }
        if self.threads.0.board.lock().threads == 0 {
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
        let crew = Arc::downgrade(&threads.0);
        threads.run_after(LINGER / 4, Box::new(move || tell.send(()).unwrap()));
        told.recv().unwrap();
        let board = threads.0.board.lock();
        let (board, _) = threads
            .0
            .changed
            .wait_timeout_while(board, LINGER * 2, |board| board.threads > 0)
            .unwrap();
        assert_eq!(board.threads, 1);
        drop(board);
        drop(threads);
        while crew.strong_count() > 0 {
            std::thread::yield_now();
        }
    }
}
