//! The transports side by side, against an agent in this process on the real disk.

mod support;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ackline::agent::{Agent, AgentConfig};
use ackline::transport::Listener;
use ackline::transports::h2::{AsyncStd, H2Listener, H2Transport, Smol};
use ackline::transports::loopback;
use ackline::transports::tonic::{TokioClock, TonicListener};
use ackline::{Clock, Threads, TryFeedError};
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::{BoxFuture, FutureExt, select};
use support::{LATENCY_SAMPLES, Stack, median, payloads};

const TRANSPORTS: [&str; 4] = ["loopback", "tonic/tokio", "h2/smol", "h2/async-std"];
const META: &[(&str, &str)] = &[("level", "INFO"), ("target", "app::orders")];
const CASES: [(usize, &[(&str, &str)]); 6] =
    [(100, &[]), (100, META), (256, &[]), (256, META), (4096, &[]), (4096, META)];
const BYTES_PER_CASE: usize = 400_000_000;
const ROUNDS: usize = 3;

fn main() {
    support::use_the_real_disk();
    let rounds: Vec<_> = (0..ROUNDS).map(|_| TRANSPORTS.map(measure)).collect();
    println!(
        "Million acknowledged records a second, and one record's time to its ack. Medians of {ROUNDS}.\n"
    );
    println!(
        "| Transport | 100 B | with metadata | 256 B | with metadata | 4 KiB | with metadata | p50 ms | p99 ms |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (row, name) in TRANSPORTS.iter().enumerate() {
        let cell =
            |column: usize| format!("{:.2}", median(rounds.iter().map(|round| round[row][column])));
        println!("| {name} | {} |", (0..CASES.len() + 2).map(cell).collect::<Vec<_>>().join(" | "));
    }
    println!("\n| Threads on one sender | ns in each `try_feed` of 256 B |\n|---|---|");
    for threads in [1, 2, 4] {
        println!(
            "| {threads} | {:.0} |",
            with_agent("h2/smol", |stack| try_feed_ns(stack, threads))
        );
    }
}

fn measure(transport: &str) -> Vec<f64> {
    let rate = |(len, meta)| {
        let count = BYTES_PER_CASE / (len + 50);
        with_agent(transport, |stack| (stack.produce(count, len, meta) / 1e6, count))
    };
    let latency = with_agent(transport, |stack| (stack.latency(), LATENCY_SAMPLES));
    CASES.map(rate).into_iter().chain([latency.p50_ms, latency.p99_ms]).collect()
}

/// Bursts that fit the byte budget, so that no call is turned away, while the session sends.
fn try_feed_ns(stack: &Stack, threads: usize) -> (f64, usize) {
    const BURST: usize = 40_000;
    const BURSTS: usize = 25;
    let sender = stack.sender();
    let feed = || {
        let started = Instant::now();
        for payload in payloads(256).take(BURST / threads) {
            assert!(!matches!(sender.try_feed(payload), Err(TryFeedError::Full(_))));
        }
        started.elapsed()
    };
    let burst = |_| {
        let spent = std::thread::scope(|scope| {
            let feeders: Vec<_> = (0..threads).map(|_| scope.spawn(feed)).collect();
            feeders.into_iter().map(|feeder| feeder.join().unwrap()).sum::<Duration>()
        });
        block_on(sender.flush()).unwrap();
        spent.as_nanos() as f64 / BURST as f64
    };
    (median((0..BURSTS).map(burst)), BURST * BURSTS)
}

/// Runs `work` against a new agent on a thread of its own, and checks the count that `work` gives.
fn with_agent<T>(transport: &str, work: impl FnOnce(&Stack) -> (T, usize)) -> T {
    let (dir, anywhere) = (tempfile::tempdir().unwrap(), "127.0.0.1:0".parse().unwrap());
    let open = |clock: Arc<dyn Clock>| {
        let config = AgentConfig { data_directory: dir.path().into(), ..AgentConfig::default() };
        Arc::new(block_on(Agent::open(config, clock)).unwrap())
    };
    let (stack, agent, serving, run): (_, _, _, fn(BoxFuture<'static, ()>)) = match transport {
        "loopback" => {
            let ((transport, listener), agent) =
                (loopback::pair(), open(Arc::new(Threads::default())));
            let spawn = |task| smol::spawn(task).detach();
            let stack = Stack { transport: Arc::new(transport), clock: Arc::new(Smol), spawn };
            (stack, agent.clone(), listener.serve(agent), block_on)
        }
        "tonic/tokio" => {
            let (listener, agent) =
                (TonicListener::bind(&anywhere).unwrap(), open(Arc::new(TokioClock)));
            let run = |task| {
                tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()
                    .unwrap()
                    .block_on(task)
            };
            (Stack::tonic(listener.address().clone()), agent.clone(), listener.serve(agent), run)
        }
        "h2/smol" => {
            let (listener, agent) =
                (H2Listener::bind(Smol, &anywhere).unwrap(), open(Arc::new(Smol)));
            (
                Stack::smol(listener.address().clone()),
                agent.clone(),
                listener.serve(agent),
                smol::block_on,
            )
        }
        _ => {
            let (listener, agent) =
                (H2Listener::bind(AsyncStd, &anywhere).unwrap(), open(Arc::new(AsyncStd)));
            let transport = Arc::new(H2Transport::new(AsyncStd, listener.address().clone()));
            let stack = Stack {
                transport,
                clock: Arc::new(AsyncStd),
                spawn: |task| drop(async_std::task::spawn(task)),
            };
            (stack, agent.clone(), listener.serve(agent), async_std::task::block_on)
        }
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let server = std::thread::spawn(move || run(select(serving, stopped).map(drop).boxed()));
    let (result, count) = work(&stack);
    drop(stop);
    server.join().unwrap();
    let queue = block_on(agent.queue(&Default::default())).unwrap();
    assert_eq!(queue.status().next_offset, count as u64);
    block_on(queue.close()).unwrap();
    result
}
