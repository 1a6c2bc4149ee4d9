//! Writes, syncs and writers that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ackline::agent::{Agent, AgentConfig};
use ackline::queue::{Condition, QueueError, Storage};
use ackline::testing::{ManualClock, MemoryDisk};
use ackline::{Clock, Sleep};
use futures::FutureExt;

use crate::bench::{Bench, DIR, append, consume, now, padded, read_all};

#[test]
fn a_batch_whose_sync_failed_is_not_acknowledged_shown_or_taken_for_stored() {
    let bench = Bench::new(0);
    let queue = bench.open();
    now(queue.append_as("p", 1, ["a"])).unwrap();
    bench.disk.fail_syncs(3);
    assert!(matches!(
        now(queue.append_as("p", 2, ["b"])),
        Err(QueueError::Io { action: "sync", .. })
    ));
    assert!(
        matches!(queue.condition(), Condition::Failing(cause) if cause.contains("input/output error"))
    );
    assert_eq!(read_all(&queue), ["a"]);

    bench.pass_seconds(4);
    assert_eq!(now(queue.append_as("p", 2, ["b"])).unwrap().stored, 1);
    bench.disk.lose_power();
    assert_eq!(read_all(&bench.open()), ["a", "b"]);
}

#[test]
fn what_a_restart_finds_after_a_failed_sync_survives_the_next_power_cut() {
    for seed in 0..40 {
        let bench = Bench::new(seed);
        let queue = bench.open();
        append(&queue, &["a"]);
        // The write works, its sync fails, and the process dies before it can cut the write off.
        bench.disk.fail_syncs(1);
        bench.disk.kill_after(Some(3));
        assert!(now(queue.append([padded("b", 9000)])).is_err());

        let queue = bench.open();
        append(&queue, &["c"]);
        assert_eq!(read_all(&queue), ["a", "b", "c"], "the cache still has it");
        bench.disk.lose_power();
        assert_eq!(read_all(&bench.open()), ["a", "b", "c"]);
    }
}

#[test]
fn a_disk_that_fills_in_mid_write_pauses_appends_only() {
    let bench = Bench::new(0);
    let queue = bench.open();
    append(&queue, &["a"]);
    drop(now(queue.consumer("c")).unwrap());
    drop(now(queue.consumer("stuck")).unwrap());
    bench.disk.set_capacity(bench.disk.used() + 4096);
    assert!(now(queue.append([padded("lost", 50_000)])).is_err());
    assert!(queue.status().warning.unwrap().contains("no storage space"));

    bench.disk.set_capacity(0);
    let mut retry = Box::pin(queue.append([padded("b", 50_000)]));
    assert!((&mut retry).now_or_never().is_none());
    bench.pass_seconds(3);
    assert_eq!(queue.condition(), Condition::DiskFull);
    assert_eq!(consume(&queue, "c"), ["a"]);
    assert_eq!(bench.copy().open().status().consumers[0].position, 1);

    bench.disk.heal();
    bench.pass_seconds(2);
    now(retry).unwrap();
    assert_eq!((consume(&queue, "c"), queue.condition()), (vec!["b".to_owned()], Condition::Ready));
}

#[test]
fn on_a_disk_with_no_free_byte_the_queue_opens_and_a_deleted_consumer_stays_deleted() {
    let bench = Bench::new(0);
    let queue = bench.open();
    append(&queue, &["a"]);
    ["c", "gone"].map(|name| now(queue.consumer(name)).unwrap()).into_iter().for_each(drop);
    bench.disk.set_capacity(0);
    let queue = bench.open();
    assert_eq!(consume(&queue, "c"), ["a"]);
    now(queue.delete_consumer(&"gone".parse().unwrap())).unwrap();
    for _ in 0..2 {
        bench.disk.lose_power();
        let queue = bench.open();
        assert_eq!(
            queue.status().consumers.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(),
            ["c"]
        );
        bench.pass_seconds(2);
    }
    assert_eq!(bench.disk.read("q/gone.cursor".as_ref()), None);
}

#[test]
fn a_consumer_that_could_not_be_made_does_not_turn_up_later_behind_deleted_records() {
    let bench = Bench::limited_to(50_000);
    let queue = bench.open();
    bench.disk.fail_syncs(1);
    assert!(now(queue.consumer("late")).is_err());
    while queue.status().first_offset == 0 {
        append(&queue, &[&padded("a", 5000)]);
        consume(&queue, "c");
    }
    assert!(consume(&bench.open(), "late").iter().all(|entry| entry == "a"));
}

#[test]
fn starts_that_die_before_their_sync_do_not_put_a_commit_at_risk() {
    for seed in 0..300 {
        let bench = Bench::new(seed);
        let queue = bench.open();
        append(&queue, &["a"]);
        consume(&queue, "c");
        for _ in 0..3 {
            bench.disk.kill();
            bench.disk.fail_syncs(1);
            assert!(
                now(ackline::Queue::open_on(&bench.storage(), DIR, bench.config.clone())).is_err()
            );
        }
        bench.disk.lose_power();
        assert_eq!(bench.open().status().consumers[0].position, 1);
    }
}

#[test]
fn mending_a_torn_cursor_does_not_put_its_last_commit_at_risk() {
    let bench = Bench::new(0);
    let queue = bench.open();
    for record in ["a", "b", "c"] {
        append(&queue, &[record]);
        consume(&queue, "c");
    }
    bench.disk.edit("q/c.cursor".as_ref(), |bytes| bytes[..48].fill(1));
    let torn = bench.disk.read("q/c.cursor".as_ref()).unwrap();
    assert_eq!(bench.open().status().consumers[0].position, 3);
    let mended = bench.disk.read("q/c.cursor".as_ref()).unwrap();
    assert!(mended[4096..] == torn[4096..], "the only valid block was written again");
    assert_eq!(bench.verify(), []);
}

/// The writer reads the wall clock in each round.
#[derive(Clone, Default)]
struct PanickingClock {
    manual: ManualClock,
    panics_in: Arc<AtomicU64>,
}

impl Clock for PanickingClock {
    fn sleep(&self) -> Box<dyn Sleep> {
        self.manual.sleep()
    }

    fn now(&self) -> Instant {
        self.manual.now()
    }

    fn unix_micros(&self) -> u64 {
        assert_ne!(self.panics_in.fetch_sub(1, Ordering::Relaxed), 1, "the test asked for this");
        self.manual.unix_micros()
    }
}

#[test]
fn an_agent_opens_a_queue_again_after_its_writer_panics() {
    let (disk, clock) = (MemoryDisk::with_seed(0), PanickingClock::default());
    let storage = Storage::new(disk.mount(), clock.manual.clone(), clock.clone());
    let agent = now(Agent::open_on(storage, AgentConfig::default(), clock.clone())).unwrap();
    let queue = || now(agent.create_queue(&Default::default())).unwrap();
    append(&queue(), &["a"]);
    // The first reading is the caller's, for the timestamp.
    clock.panics_in.store(2, Ordering::Relaxed);
    assert!(matches!(now(queue().append(["b"])), Err(QueueError::Closed)));

    clock.manual.advance(Duration::from_secs(1));
    append(&queue(), &["c"]);
    assert_eq!(read_all(&queue()), ["a", "c"]);
}
