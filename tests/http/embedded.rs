//! The API in this process, before an agent on a fake disk and a manual clock.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ackline::agent::{Agent, AgentConfig};
use ackline::forward::{
    Delivery, Destination, Failure, ForwardConfig, Forwarder, Source, Standing,
};
use ackline::http::HttpListener;
use ackline::queue::Storage;
use ackline::testing::{ManualClock, MemoryDisk};
use ackline::transport::Listener;
use ackline::transports::tonic::TonicListener;
use ackline::{Clock, Queue, Sleep};
use futures::FutureExt;
use futures::executor::block_on;
use tokio::runtime::{Builder, Runtime};

use crate::client::Http;
use crate::process::wait_until;

pub(crate) struct Server {
    http: Http,
    pub(crate) agent: Agent,
    pub(crate) clock: Arc<WatchedClock>,
    pub(crate) disk: MemoryDisk,
    runtime: Runtime,
}

/// The agent's clock, which shows how many requests wait on it.
#[derive(Default)]
pub(crate) struct WatchedClock {
    pub(crate) manual: ManualClock,
    pub(crate) panics_once: AtomicBool,
    sleepers: Arc<AtomicUsize>,
}

struct WatchedSleep {
    sleep: Box<dyn Sleep>,
    sleepers: Arc<AtomicUsize>,
    is_counted: bool,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::configured(|_| {})
    }

    pub(crate) fn configured(configure: impl FnOnce(&mut AgentConfig)) -> Self {
        Self::on(MemoryDisk::default(), configure)
    }

    /// Its queues have 1 MiB, and do not compress.
    pub(crate) fn small() -> Self {
        Self::configured(|config| (config.queue.max_size, config.queue.compress) = (1 << 20, false))
    }

    /// Cuts the power, and starts on what the disk has kept.
    pub(crate) fn restart(self, configure: impl FnOnce(&mut AgentConfig)) -> Self {
        self.disk.lose_power();
        self.start_again(configure)
    }

    /// Starts on the disk as it is.
    pub(crate) fn start_again(self, configure: impl FnOnce(&mut AgentConfig)) -> Self {
        Self::on(self.disk.clone(), configure)
    }

    pub(crate) fn queue(&self) -> Queue {
        block_on(self.agent.create_queue(&"q".parse().unwrap())).unwrap()
    }

    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        let mut files = self.disk.files();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "seg"));
        files
    }

    /// A forwarder of the queue `q` that has failed once, and goes no further.
    pub(crate) fn stuck_forwarder(
        &self,
        consumer: &str,
        error: &'static str,
    ) -> impl Sized + use<> {
        let config = ForwardConfig::new("q".parse().unwrap(), consumer.parse().unwrap());
        let forwarder = Forwarder::new(&self.agent, config, Unreachable(error));
        let (health, mut running) = (forwarder.health(), Box::pin(forwarder.run()));
        wait_until("a failure", || {
            (&mut running).now_or_never().is_none() && health.status().paused
        });
        running
    }

    /// Returns the address.
    pub(crate) fn serve_grpc(&self) -> String {
        let listener = TonicListener::bind(&"127.0.0.1:0".parse().unwrap()).unwrap();
        let address = listener.address().to_string();
        self.runtime.spawn(listener.serve(Arc::new(self.agent.clone())));
        address
    }

    /// Lets time pass until every queue stores again.
    pub(crate) fn recover(&self) {
        wait_until("health", || {
            self.clock.manual.advance(Duration::from_secs(1));
            self.get("/health").status == 200
        });
    }

    pub(crate) fn wait_for_sleepers(&self, count: usize) {
        wait_until("requests to wait", || self.clock.sleepers.load(SeqCst) == count);
    }

    fn on(disk: MemoryDisk, configure: impl FnOnce(&mut AgentConfig)) -> Self {
        let (clock, mut config) = (Arc::new(WatchedClock::default()), AgentConfig::default());
        configure(&mut config);
        let storage = Storage::new(disk.mount(), clock.manual.clone(), clock.manual.clone());
        let agent = block_on(Agent::open_on(storage, config, clock.clone())).unwrap();
        let listener = HttpListener::bind(&"127.0.0.1:0".parse().unwrap()).unwrap();
        let http = Http::new(listener.address());
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        runtime.spawn(listener.serve(agent.clone()));
        Self { http, agent, clock, disk, runtime }
    }
}

impl Deref for Server {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

impl Clock for WatchedClock {
    fn sleep(&self) -> Box<dyn Sleep> {
        let (sleep, sleepers) = (self.manual.sleep(), self.sleepers.clone());
        Box::new(WatchedSleep { sleep, sleepers, is_counted: false })
    }

    fn now(&self) -> Instant {
        assert!(!self.panics_once.swap(false, SeqCst), "the test asked for this panic");
        self.manual.now()
    }
}

impl Sleep for WatchedSleep {
    fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let state = self.sleep.poll_until(deadline, cx);
        if !std::mem::replace(&mut self.is_counted, true) {
            self.sleepers.fetch_add(1, SeqCst);
        }
        state
    }
}

impl Drop for WatchedSleep {
    fn drop(&mut self) {
        self.sleepers.fetch_sub(self.is_counted.into(), SeqCst);
    }
}

struct Unreachable(&'static str);

#[ackline::async_trait]
impl Destination for Unreachable {
    fn describe(&self) -> String {
        "far".into()
    }

    async fn open(&mut self, _: &Source) -> Result<Standing, Failure> {
        Err(Failure::new(self.0))
    }

    async fn deliver(&mut self, _: &[ackline::Entry]) -> Result<Delivery, Failure> {
        unreachable!()
    }

    async fn idle(&mut self) -> Failure {
        unreachable!()
    }

    fn close(&mut self) {}
}
