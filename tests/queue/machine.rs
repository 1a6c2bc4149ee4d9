//! Threads and a clock with which a test chooses the order of jobs, and the time of a write.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ackline::queue::Storage;
use ackline::testing::ManualClock;
use ackline::{Clock, Sleep, Workers};
use futures::FutureExt;

use crate::bench::Bench;

type Job = Box<dyn FnOnce() + Send>;

/// Each look at its clock takes `step`, and so does each write. Its jobs wait to be run.
#[derive(Clone)]
pub(crate) struct Machine {
    clock: ManualClock,
    step: Duration,
    jobs: Arc<Mutex<Vec<Job>>>,
}

impl Clock for Machine {
    fn sleep(&self) -> Box<dyn Sleep> {
        self.clock.sleep()
    }

    fn now(&self) -> Instant {
        self.clock.advance(self.step);
        self.clock.now()
    }

    fn unix_micros(&self) -> u64 {
        self.clock.unix_micros()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.clock.fill_random(bytes);
    }
}

impl Workers for Machine {
    fn run(&self, job: Job) {
        self.jobs.lock().unwrap().push(job);
    }

    fn run_after(&self, _: Duration, _: Job) {}
}

impl Machine {
    pub(crate) fn start(bench: &Bench, step: Duration) -> (Self, Storage) {
        let machine = Self { clock: bench.clock.clone(), step, jobs: Arc::default() };
        (machine.clone(), Storage::new(bench.disk.mount(), machine.clone(), machine))
    }

    /// Runs jobs until none is left.
    pub(crate) fn settle(&self) {
        let next = || self.jobs.lock().unwrap().pop();
        std::iter::from_fn(next).for_each(|job| job());
    }

    /// `choose` is told how many jobs wait, and says which is next.
    pub(crate) fn finish<T>(
        &self,
        work: impl Future<Output = T>,
        mut choose: impl FnMut(usize) -> usize,
    ) -> T {
        let mut work = pin!(work);
        loop {
            if let Some(outcome) = work.as_mut().now_or_never() {
                return outcome;
            }
            let mut jobs = self.jobs.lock().unwrap();
            let next = choose(jobs.len());
            let job = jobs.remove(next);
            drop(jobs);
            job();
        }
    }
}

pub(crate) fn newest(jobs: usize) -> usize {
    jobs - 1
}
