//! Time, chance and an executor that runs ready tasks in a random order.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use ackline::Clock;
use ackline::testing::ManualClock;
use futures::FutureExt;
use futures::future::{BoxFuture, RemoteHandle};

/// More polls than this with no time passing are a livelock.
const MAX_POLLS_AT_ONCE: u32 = 200_000;

type Tasks = BTreeMap<u64, BoxFuture<'static, ()>>;

#[derive(Clone)]
pub(crate) struct World {
    pub(crate) clock: ManualClock,
    random: Arc<Mutex<fastrand::Rng>>,
    tasks: Arc<Mutex<(u64, Tasks)>>,
    ready: Arc<Mutex<Vec<u64>>>,
}

/// Dropping it kills the task on the spot, as a crash would.
pub(crate) struct Task {
    world: World,
    id: u64,
}

struct Ready(Arc<Mutex<Vec<u64>>>, u64);

impl Wake for Ready {
    fn wake(self: Arc<Self>) {
        let mut ready = self.0.lock().unwrap();
        if !ready.contains(&self.1) {
            ready.push(self.1);
        }
    }
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let clock = ManualClock::with_seed(random.u64(..));
        Self {
            clock,
            random: Arc::new(Mutex::new(random)),
            tasks: Arc::default(),
            ready: Arc::default(),
        }
    }

    pub(crate) fn pick(&self, range: impl RangeBounds<u64>) -> u64 {
        self.random.lock().unwrap().u64(range)
    }

    pub(crate) fn choose<T: Clone>(&self, options: &[T]) -> T {
        options[self.pick(..options.len() as u64) as usize].clone()
    }

    pub(crate) fn percent(&self, chance: u64) -> bool {
        self.pick(..100) < chance
    }

    /// Up to `max_ms`, and mostly far less.
    pub(crate) fn delay(&self, max_ms: u64) -> Duration {
        Duration::from_micros(self.pick(..=max_ms * 1000) >> self.pick(..7))
    }

    pub(crate) fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Send + use<> {
        let (mut sleep, deadline) = (self.clock.sleep(), self.clock.now() + time);
        poll_fn(move |cx| sleep.poll_until(deadline, cx))
    }

    pub(crate) fn pause(&self, max_ms: u64) -> impl Future<Output = ()> + Send + use<> {
        self.sleep(self.delay(max_ms))
    }

    pub(crate) async fn until(&self, mut condition: impl FnMut() -> bool) {
        let mut step = Duration::from_millis(10);
        while !condition() {
            self.sleep(step).await;
            step = (step * 2).min(Duration::from_secs(1));
        }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Task {
        Task { world: self.clone(), id: self.detach(task) }
    }

    pub(crate) fn detach(&self, task: impl Future<Output = ()> + Send + 'static) -> u64 {
        let (last_id, tasks) = &mut *self.tasks.lock().unwrap();
        *last_id += 1;
        tasks.insert(*last_id, task.boxed());
        self.ready.lock().unwrap().push(*last_id);
        *last_id
    }

    /// Runs until `main` ends, which must be within `limit` of simulated time.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        limit: Duration,
        main: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let (main, mut result): (_, RemoteHandle<T>) = main.remote_handle();
        self.detach(main);
        let (deadline, mut polls) = (self.clock.now() + limit, 0);
        let outcome = loop {
            while self.poll_one() {
                polls += 1;
                assert!(polls < MAX_POLLS_AT_ONCE, "livelock");
            }
            if let Some(outcome) = (&mut result).now_or_never() {
                break outcome;
            }
            let wait = self.clock.until_next_timer().expect("deadlock");
            polls = if wait.is_zero() { polls + 1 } else { 0 };
            self.clock.advance(wait);
            assert!(
                self.clock.now() < deadline && polls < MAX_POLLS_AT_ONCE,
                "no progress after healing"
            );
        };
        // Tasks refer to the world, and would leak.
        while let Some(task) = self.take_any_task() {
            drop(task);
        }
        outcome
    }

    /// Timers refer to the world too.
    pub(crate) fn run_out_the_clock(&self) {
        for _ in 0..MAX_POLLS_AT_ONCE {
            let Some(wait) = self.clock.until_next_timer() else { break };
            self.clock.advance(wait);
        }
    }

    fn take_any_task(&self) -> Option<BoxFuture<'static, ()>> {
        self.tasks.lock().unwrap().1.pop_first().map(|(_, task)| task)
    }

    fn poll_one(&self) -> bool {
        let mut ready = self.ready.lock().unwrap();
        if ready.is_empty() {
            return false;
        }
        let index = self.pick(..ready.len() as u64) as usize;
        let id = ready.swap_remove(index);
        drop(ready);
        let Some(mut task) = self.tasks.lock().unwrap().1.remove(&id) else { return true };
        let waker = Waker::from(Arc::new(Ready(self.ready.clone(), id)));
        if task.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
            self.tasks.lock().unwrap().1.insert(id, task);
        }
        true
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let task = self.world.tasks.lock().unwrap().1.remove(&self.id);
        drop(task);
    }
}
