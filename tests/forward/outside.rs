//! A destination written outside the crate, on an agent's queue, a bare one and a remote one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ackline::agent::{Agent, Task, supervise};
use ackline::forward::{
    Delivery, Destination, Failure, ForwardConfig, Forwarder, Source, Standing, ToAgent,
};
use ackline::queue::SeekTo;
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::{Client, Entry, Name, Queue, Record, Threads, async_trait};
use futures::executor::{LocalPool, block_on};
use futures::task::SpawnExt;
use futures::{FutureExt, StreamExt, future, stream};

/// Takes numbers, and rejects all else.
#[derive(Clone, Default)]
struct Table(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: BTreeMap<u64, u32>,
    failures: VecDeque<Failure>,
    /// The checkpoint that each `open` was given.
    opened_with: Vec<Vec<u8>>,
    /// An agent that stops during a delivery.
    stops: Option<Agent>,
}

#[async_trait]
impl Destination for Table {
    fn describe(&self) -> String {
        "table".into()
    }

    async fn open(&mut self, source: &Source) -> Result<Standing, Failure> {
        self.0.lock().unwrap().opened_with.push(source.checkpoint().into());
        Ok(Standing::default())
    }

    async fn deliver(&mut self, entries: &[Entry]) -> Result<Delivery, Failure> {
        let (mut state, mut rejected) = (self.0.lock().unwrap(), BTreeMap::new());
        state.stops.take().and_then(|agent| agent.shutdown().now_or_never());
        state.failures.pop_front().map_or(Ok(()), Err)?;
        for (index, entry) in entries.iter().enumerate() {
            match text(entry.stored().unwrap()).parse() {
                Ok(number) => drop(state.rows.insert(entry.offset(), number)),
                Err(_) => drop(rejected.insert(index, "no number".into())),
            }
        }
        Ok(Delivery::Mixed { count: entries.len(), rejected })
    }

    fn checkpoint(&self) -> Vec<u8> {
        vec![self.0.lock().unwrap().rows.len() as u8]
    }

    async fn idle(&mut self) -> Failure {
        future::pending().await
    }

    fn close(&mut self) {}
}

struct Bench {
    pool: LocalPool,
    clock: ManualClock,
    near: MemoryAgent,
}

impl Bench {
    fn new() -> Self {
        let (pool, clock) = (LocalPool::new(), ManualClock::default());
        let (near, serving) = MemoryAgent::start(&clock, Default::default()).unwrap();
        pool.spawner().spawn(serving).unwrap();
        Self { pool, clock, near }
    }

    fn queue(&mut self, name: &str) -> Queue {
        self.pool.run_until(self.near.agent().create_queue(&name.parse().unwrap())).unwrap()
    }

    fn append(&mut self, records: &[&str]) {
        let queue = self.queue("q");
        self.pool.run_until(queue.append(records.iter().copied())).unwrap();
    }

    fn client(&self) -> Client {
        Client::new(self.near.transport(), self.clock.clone())
    }

    fn pass_seconds(&mut self, seconds: u32) {
        for _ in 0..seconds * 10 {
            self.pool.run_until_stalled();
            self.clock.advance(Duration::from_millis(100));
        }
    }
}

fn config() -> ForwardConfig {
    ForwardConfig::new(Name::new("q").unwrap(), Name::new("out").unwrap())
}

fn text(record: &Record) -> String {
    String::from_utf8_lossy(record.payload()).into()
}

#[test]
fn a_stop_during_a_delivery_is_no_failure() {
    let (mut bench, table) = (Bench::new(), Table::default());
    bench.append(&["1"]);
    table.0.lock().unwrap().stops = Some(bench.near.agent());
    let forwarder = Forwarder::new(&bench.near.agent(), config(), table.clone());
    let health = forwarder.health();
    bench.pool.run_until(forwarder.run());
    assert_eq!((table.0.lock().unwrap().rows.len(), health.status().last_error), (1, None));
}

#[test]
fn it_rejects_several_at_once_and_gets_its_checkpoint_back_wherever_the_queue_is() {
    let kinds: [fn(&mut Bench, Table) -> Forwarder<Table>; 3] = [
        |bench, table| Forwarder::new(&bench.near.agent(), config(), table),
        |bench, table| {
            Forwarder::on_queue(&bench.queue("q"), &bench.queue("q-dead-letters"), config(), table)
        },
        |bench, table| Forwarder::remote(&bench.client(), config(), table),
    ];
    for forwarder in kinds {
        let (bench, table) = (&mut Bench::new(), Table::default());
        for records in [&["1", "x", "2", "y"][..], &["3"]] {
            bench.append(records);
            let run = forwarder(bench, table.clone()).run();
            let _running = bench.pool.spawner().spawn_with_handle(run).unwrap();
            bench.pass_seconds(1);
        }
        let state = table.0.lock().unwrap();
        assert_eq!(state.rows, BTreeMap::from([(0, 1), (2, 2), (4, 3)]));
        assert_eq!(state.opened_with, [vec![], vec![2]]);
        assert_eq!(
            Vec::from_iter(bench.near.stored("q-dead-letters").iter().map(text)),
            ["x", "y"]
        );
        assert_eq!(bench.queue("q").status().consumers[0].lag, 0);
    }
}

#[test]
fn a_failure_decides_how_long_it_pauses_and_whether_it_opens_again() {
    let half_a_minute = Duration::from_secs(30);
    for (failure, quiet_seconds, opens) in [
        (Failure::throttled("busy").with_delay(half_a_minute), 29, 1),
        (Failure::new("away").with_delay(half_a_minute), 29, 2),
        (Failure::refused("wrong password"), 3, 2),
    ] {
        let (bench, table) = (&mut Bench::new(), Table::default());
        table.0.lock().unwrap().failures.push_back(failure.clone());
        bench.append(&["1"]);
        let forwarder = Forwarder::new(&bench.near.agent(), config(), table.clone());
        let health = forwarder.health();
        bench.pool.spawner().spawn(forwarder.run()).unwrap();
        bench.pass_seconds(quiet_seconds);
        let status = health.status();
        assert_eq!((status.paused, status.last_error), (true, Some(failure.to_string())));
        bench.pass_seconds(3);
        assert_eq!(
            (health.status().forwarded, table.0.lock().unwrap().opened_with.len()),
            (1, opens)
        );
    }
}

#[test]
fn a_seek_during_a_throttled_pause_is_obeyed() {
    let (bench, table) = (&mut Bench::new(), Table::default());
    let busy = Failure::throttled("busy").with_delay(Duration::from_secs(5));
    table.0.lock().unwrap().failures.push_back(busy);
    bench.append(&["1", "2"]);
    let forwarder = Forwarder::new(&bench.near.agent(), config(), table.clone());
    bench.pool.spawner().spawn(forwarder.run()).unwrap();
    bench.pass_seconds(1);
    let queue = bench.queue("q");
    bench.pool.run_until(queue.seek_consumer(&config().consumer, SeekTo::Offset(1))).unwrap();
    bench.pass_seconds(10);
    assert_eq!(table.0.lock().unwrap().rows, BTreeMap::from([(1, 2)]));
}

#[test]
fn a_dead_letter_that_cannot_be_stored_holds_up_only_what_follows_it() {
    let (bench, table) = (&mut Bench::new(), Table::default());
    bench.append(&["1", "2", "x", "3"]);
    let config = ForwardConfig { dead_letter_queue: config().queue, ..config() };
    let forwarder = Forwarder::new(&bench.near.agent(), config, table);
    let health = forwarder.health();
    bench.pool.spawner().spawn(forwarder.run()).unwrap();
    bench.pass_seconds(10);
    assert_eq!(
        (bench.queue("q").status().consumers[0].position, health.status().forwarded),
        (2, 2)
    );
}

#[test]
fn a_remote_queue_reaches_an_agent_once_through_restarts_of_all_three() {
    let bench = &mut Bench::new();
    let (far, serving) = MemoryAgent::start(&bench.clock, Default::default()).unwrap();
    bench.pool.spawner().spawn(serving).unwrap();
    let mut sent = Vec::new();
    for round in 0..2 {
        let to = ToAgent::new("far", far.transport(), bench.clock.clone(), Default::default());
        let run = Forwarder::remote(&bench.client(), config(), to).run();
        let _running = bench.pool.spawner().spawn_with_handle(run).unwrap();
        for step in 0..3 {
            sent.push(format!("{round}.{step}"));
            bench.append(&[&sent[sent.len() - 1]]);
            bench.pass_seconds(6);
            match step {
                0 => bench.near.restart().unwrap(),
                1 => far.restore(&Default::default()).unwrap(),
                _ => assert_eq!(Vec::from_iter(far.stored("q").iter().map(text)), sent),
            }
        }
    }
}

#[test]
fn a_supervised_task_that_blocks_or_panics_stops_neither_its_caller_nor_its_successors() {
    let ((tell, told), (release, released)) = (mpsc::channel(), mpsc::channel());
    let [blocking, successor] = [tell.clone(), tell];
    let blocks = async move {
        blocking.send("blocks").unwrap();
        released.recv().unwrap()
    };
    let first: Vec<Task> = vec![async { panic!("a broken destination") }.boxed(), blocks.boxed()];
    let (next, sets) = futures::channel::mpsc::unbounded();
    let sets = stream::iter([Vec::new(), first]).chain(sets);
    let mut supervising = Box::pin(supervise(sets, Threads::default(), |tasks| {
        block_on(tasks);
        Ok(())
    }));
    assert!((&mut supervising).now_or_never().is_none());
    assert_eq!(told.recv(), Ok("blocks"));

    next.unbounded_send(vec![async move { successor.send("next").unwrap() }.boxed()]).unwrap();
    drop(next);
    release.send(()).unwrap();
    block_on(supervising).unwrap();
    assert_eq!(told.try_recv(), Ok("next"));
}
