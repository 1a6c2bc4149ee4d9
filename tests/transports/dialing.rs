//! A name with several addresses.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ackline::testing::ManualClock;
use ackline::transport::{Status, Transport};
use ackline::transports::h2::{AsyncStd, H2Transport, Smol, Standalone};
use ackline::transports::tonic::TokioClock;
use ackline::transports::{Address, Arrival, Bound, Io, Runtime};
use ackline::{Clock, Sleep};
use async_trait::async_trait;
use futures::channel::oneshot;
use futures::executor::LocalPool;
use futures::future::RemoteHandle;
use futures::stream::{self, BoxStream};
use futures::task::LocalSpawnExt;
use futures::{FutureExt, StreamExt};

use crate::contract::in_time;

const ADDRESSES: [&str; 3] = ["127.0.0.1:1", "127.0.0.2:1", "127.0.0.3:1"];

/// A runtime with no sockets: each attempt waits until the test ends it.
#[derive(Clone, Default)]
struct Scripted {
    clock: ManualClock,
    lookups: Arc<Mutex<usize>>,
    attempts: Arc<Mutex<Vec<Attempt>>>,
}

struct Attempt {
    address: String,
    outcome: Option<oneshot::Sender<io::Result<Box<dyn Io>>>>,
}

/// A call on a [`Scripted`] runtime.
struct Dial {
    runtime: Scripted,
    pool: LocalPool,
    failure: RemoteHandle<Option<Status>>,
}

impl Clock for Scripted {
    fn sleep(&self) -> Box<dyn Sleep> {
        self.clock.sleep()
    }

    fn now(&self) -> Instant {
        self.clock.now()
    }
}

#[async_trait]
impl Runtime for Scripted {
    async fn resolve(&self, name: &Address) -> io::Result<Vec<Address>> {
        *self.lookups.lock().unwrap() += 1;
        let found = if name.authority() == "agent.test:1" { &ADDRESSES[..] } else { &[] };
        Ok(found.iter().map(|address| address.parse().unwrap()).collect())
    }

    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        let (outcome, ended) = oneshot::channel();
        let attempt = Attempt { address: address.to_string(), outcome: Some(outcome) };
        self.attempts.lock().unwrap().push(attempt);
        ended.await.unwrap()
    }

    fn incoming(&self, _: Bound) -> io::Result<BoxStream<'static, io::Result<Arrival>>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Dial {
    fn start(address: &str) -> Self {
        let (runtime, mut pool) = (Scripted::default(), LocalPool::new());
        let transport = H2Transport::new(runtime.clone(), address.parse().unwrap());
        let call = async move { transport.call("/a/b", stream::empty().boxed()).await.err() };
        let failure = pool.spawner().spawn_local_with_handle(call).unwrap();
        pool.run_until_stalled();
        Self { runtime, pool, failure }
    }

    fn advance(&mut self, millis: u64) {
        self.runtime.clock.advance(Duration::from_millis(millis));
        self.pool.run_until_stalled();
    }

    fn end(&mut self, index: usize, outcome: io::Result<Box<dyn Io>>) {
        let waiting = self.runtime.attempts.lock().unwrap()[index].outcome.take().unwrap();
        assert!(waiting.send(outcome).is_ok(), "attempt {index} was given up");
        self.pool.run_until_stalled();
    }

    /// The addresses that are being dialled now.
    fn pending(&self) -> Vec<String> {
        let attempts = self.runtime.attempts.lock().unwrap();
        let is_pending =
            |attempt: &&Attempt| attempt.outcome.as_ref().is_some_and(|end| !end.is_canceled());
        attempts.iter().filter(is_pending).map(|attempt| attempt.address.clone()).collect()
    }

    fn failure(self) -> String {
        self.failure.now_or_never().expect("the call has ended").unwrap().message().to_owned()
    }
}

#[test]
fn the_next_address_is_tried_after_250_ms_and_the_first_to_answer_is_used() {
    for winner in [0, 1] {
        let mut dial = Dial::start("agent.test:1");
        dial.advance(249);
        assert_eq!(dial.pending(), ADDRESSES[..1]);
        dial.advance(1);
        assert_eq!(dial.pending(), ADDRESSES[..2]);

        let (near, mut far) = tokio::io::duplex(4096);
        dial.end(winner, Ok(Box::new(near)));
        dial.advance(250);
        assert!(dial.pending().is_empty());
        let mut preface = [0; 3];
        tokio::io::AsyncReadExt::read_exact(&mut far, &mut preface)
            .now_or_never()
            .unwrap()
            .unwrap();
        assert_eq!(&preface, b"PRI");
    }
}

#[test]
fn a_failure_starts_the_next_at_once_and_the_call_fails_only_with_the_last() {
    let mut dial = Dial::start("agent.test:1");
    dial.advance(250);
    dial.end(1, Err(io::Error::other("early")));
    assert_eq!(dial.pending(), [ADDRESSES[0], ADDRESSES[2]]);
    dial.end(2, Err(io::Error::other("early")));
    dial.end(0, Err(io::Error::other("late")));
    assert_eq!(dial.failure(), "cannot connect to agent.test:1: late");
}

#[test]
fn one_timeout_ends_every_attempt() {
    let mut dial = Dial::start("agent.test:1");
    [250, 250, 9499].into_iter().for_each(|millis| dial.advance(millis));
    assert_eq!(dial.pending(), ADDRESSES);
    dial.advance(1);
    assert!(dial.pending().is_empty());
    assert!(dial.failure().ends_with("timed out"));
}

#[test]
fn a_name_without_addresses_fails() {
    assert!(Dial::start("empty.test:1").failure().ends_with("the name has no address"));
}

#[test]
fn a_literal_address_costs_no_lookup() {
    for address in ["127.0.0.1:1", "[::1]:1", "unix:///socket"] {
        let dial = Dial::start(address);
        assert_eq!(dial.pending(), [address]);
        assert_eq!(*dial.runtime.lookups.lock().unwrap(), 0);
    }
}

#[test]
fn every_runtime_resolves_a_name_and_connects_to_one() {
    async fn check(runtime: impl Runtime) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let name = format!("localhost:{}", local.port()).parse().unwrap();
        assert!(runtime.resolve(&name).await.unwrap().contains(&local.into()));
        runtime.connect(&name).await.unwrap();
        drop(listener);
        let error = runtime.connect(&local.into()).await.err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
    crate::on_tokio(in_time(check(TokioClock)));
    crate::on_smol(in_time(check(Smol)));
    crate::on_async_std(in_time(check(AsyncStd)));
    crate::on_futures_executor(in_time(check(Standalone::default())));
}

#[test]
#[cfg(target_os = "linux")]
fn attempts_that_standalone_gave_up_hold_none_of_its_threads() {
    // Linux drops the packets for a listener whose backlog is full.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let silent = listener.local_addr().unwrap();
    let _fills_the_backlog = TcpStream::connect(silent).unwrap();
    let runtime = Standalone::default();
    // It has 32 threads.
    for _ in 0..40 {
        let _given_up = runtime.connect(&silent.into()).now_or_never();
    }
    crate::on_futures_executor(in_time(async move {
        assert!(!runtime.resolve(&"localhost:1".parse().unwrap()).await.unwrap().is_empty());
    }));
}
