//! The records, and the loops that both benchmarks time.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ackline::transport::Transport;
use ackline::transports::Address;
use ackline::transports::h2::{H2Transport, Smol};
use ackline::transports::tonic::{TokioClock, TonicTransport};
use ackline::{Clock, NewRecord, Sender, Session, SessionConfig};
use futures::FutureExt;
use futures::future::BoxFuture;

pub(crate) const LATENCY_SAMPLES: usize = 3000;
const NOISE_BYTES: usize = 1 << 20;

/// Random, apart from having no line ends, so that `ackline send` can carry the same records.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes = std::iter::repeat_with(|| random.u8(..)).filter(|byte| !b"\r\n".contains(byte));
    bytes.take(NOISE_BYTES + 4096).collect()
});

static TOKIO: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

/// A transport with its clock, and the way to spawn on its runtime, which has one thread.
#[derive(Clone)]
pub(crate) struct Stack {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) spawn: fn(BoxFuture<'static, ()>),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Latency {
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
}

/// Data goes under `target`, as the usual temporary directory may be in memory.
pub(crate) fn use_the_real_disk() {
    tempfile::env::override_temp_dir(env!("CARGO_TARGET_TMPDIR").as_ref()).unwrap();
}

pub(crate) fn payloads(len: usize) -> impl Iterator<Item = &'static [u8]> + Send {
    let noise: &'static [u8] = &NOISE;
    (0..NOISE_BYTES).step_by(len).cycle().map(move |start| &noise[start..start + len])
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub(crate) fn per_second(count: usize, work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    count as f64 / started.elapsed().as_secs_f64()
}

pub(crate) fn on_tokio<T>(work: impl Future<Output = T>) -> T {
    TOKIO.block_on(work)
}

impl Latency {
    pub(crate) fn of(mut samples: Vec<Duration>) -> Self {
        samples.sort();
        let ms = |percent: usize| samples[samples.len() * percent / 100].as_secs_f64() * 1000.0;
        Self { p50_ms: ms(50), p99_ms: ms(99) }
    }

    pub(crate) fn measure(mut store: impl FnMut(&[u8])) -> Self {
        let time = |payload| {
            let started = Instant::now();
            store(payload);
            started.elapsed()
        };
        Self::of(payloads(256).take(LATENCY_SAMPLES).map(time).collect())
    }
}

impl Stack {
    pub(crate) fn tonic(address: Address) -> Self {
        let spawn = |task| drop(TOKIO.spawn(task));
        Self {
            transport: Arc::new(TonicTransport::new(address)),
            clock: Arc::new(TokioClock),
            spawn,
        }
    }

    pub(crate) fn smol(address: Address) -> Self {
        let spawn = |task| smol::spawn(task).detach();
        Self { transport: Arc::new(H2Transport::new(Smol, address)), clock: Arc::new(Smol), spawn }
    }

    /// Starts a task, and returns what waits for it.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> futures::future::RemoteHandle<T> {
        let (task, handle) = task.remote_handle();
        (self.spawn)(task.boxed());
        handle
    }

    pub(crate) fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> T {
        futures::executor::block_on(self.start(task))
    }

    pub(crate) fn sender(&self) -> Sender {
        let (sender, session) =
            Session::new(self.transport.clone(), self.clock.clone(), SessionConfig::default());
        (self.spawn)(session.boxed());
        sender
    }

    /// Acknowledged records a second, from connecting to the last ack. The calling thread feeds.
    pub(crate) fn produce(&self, count: usize, len: usize, meta: &'static [(&str, &str)]) -> f64 {
        let sender = self.sender();
        let feed = async move {
            for payload in payloads(len).take(count) {
                sender.feed(NewRecord::new(payload).with_meta(meta)).await.unwrap();
            }
            sender.flush().await.unwrap();
        };
        per_second(count, || futures::executor::block_on(feed))
    }

    pub(crate) fn latency(&self) -> Latency {
        let sender = self.sender();
        let send = async move {
            let mut samples = Vec::new();
            for payload in payloads(256).take(LATENCY_SAMPLES) {
                let started = Instant::now();
                sender.send(payload).await.unwrap();
                samples.push(started.elapsed());
            }
            samples
        };
        Latency::of(self.run(send.boxed()))
    }
}
