//! An executor, a manual clock and the in-memory agent.

use std::pin::pin;
use std::time::Duration;

use ackline::agent::AgentConfig;
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::transport::Transport;
use ackline::{Client, Clock, Queue, Sender, Session, SessionConfig};
use futures::FutureExt;
use futures::executor::LocalPool;
use futures::task::SpawnExt;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct Lab {
    pool: LocalPool,
    pub(crate) clock: ManualClock,
    pub(crate) agent: MemoryAgent,
}

impl Lab {
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(configure: impl FnOnce(&mut AgentConfig)) -> Self {
        let (clock, mut config) = (ManualClock::default(), AgentConfig::default());
        configure(&mut config);
        let (agent, serving) = MemoryAgent::start(&clock, config).unwrap();
        let lab = Self { pool: LocalPool::new(), clock, agent };
        lab.spawn(serving);
        lab
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.pool.spawner().spawn(task).unwrap();
    }

    pub(crate) fn sender(&mut self, config: SessionConfig) -> Sender {
        self.sender_on(self.agent.transport(), config)
    }

    pub(crate) fn sender_on(&mut self, transport: impl Transport, config: SessionConfig) -> Sender {
        let (sender, session) = Session::new(transport, self.clock.clone(), config);
        self.spawn(session);
        self.settle();
        sender
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.agent.transport(), self.clock.clone())
    }

    pub(crate) fn queue(&mut self, name: &str) -> Queue {
        let agent = self.agent.agent();
        self.now(agent.create_queue(&name.parse().unwrap())).unwrap()
    }

    pub(crate) fn settle(&mut self) {
        self.pool.run_until_stalled();
    }

    /// The result of `future`, if it has one before any time passes.
    pub(crate) fn try_now<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        (0..100).find_map(|_| {
            let result = future.as_mut().now_or_never();
            self.settle();
            result
        })
    }

    #[track_caller]
    pub(crate) fn now<T>(&mut self, future: impl Future<Output = T>) -> T {
        self.try_now(future).expect("it must not wait")
    }

    /// Lets time pass, up to an hour, until `future` is done.
    #[track_caller]
    pub(crate) fn finish<T>(&mut self, future: impl Future<Output = T>) -> T {
        let (mut future, deadline) = (pin!(future), self.clock.now() + 3600 * SECOND);
        loop {
            if let Some(result) = self.try_now(future.as_mut()) {
                return result;
            }
            self.clock.advance(self.clock.until_next_timer().expect("it waits for nothing"));
            assert!(self.clock.now() < deadline, "it is still waiting after an hour");
        }
    }

    /// Lets time pass, timer by timer.
    pub(crate) fn pass(&mut self, time: Duration) {
        let end = self.clock.now() + time;
        self.settle();
        while self.clock.now() < end {
            let left = end - self.clock.now();
            self.clock.advance(self.clock.until_next_timer().unwrap_or(left).min(left));
            self.settle();
        }
    }

    /// The payloads in the default queue.
    pub(crate) fn stored(&self) -> Vec<String> {
        let records = self.agent.stored("default");
        records
            .iter()
            .map(|record| String::from_utf8_lossy(record.payload()).into_owned())
            .collect()
    }
}

pub(crate) fn version(max_protocol_version: u32) -> SessionConfig {
    SessionConfig { max_protocol_version, ..SessionConfig::default() }
}
