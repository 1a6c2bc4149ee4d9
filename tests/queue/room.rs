//! Size limits, small disks and retention.

use ackline::Queue;
use ackline::queue::{Condition, WhenFull};
use futures::FutureExt;

use crate::bench::{Bench, append, consume, now, padded, read_all};

const LIMIT: u64 = 400_000;

/// Appends until the queue makes a producer wait, and returns how many records went in.
fn fill(queue: &Queue) -> usize {
    (0..1000)
        .take_while(|number| queue.append([padded(number, 7000)]).now_or_never().is_some())
        .count()
}

fn segment_bytes(bench: &Bench) -> u64 {
    bench.segments().iter().map(|path| bench.disk.read(path).unwrap().len() as u64).sum()
}

#[test]
fn with_no_consumer_nothing_is_deleted_and_producers_wait() {
    let bench = Bench::limited_to(LIMIT);
    let queue = bench.open();
    let stored = fill(&queue);
    bench.pass_seconds(5);
    assert!((LIMIT * 9 / 10..=LIMIT).contains(&segment_bytes(&bench)));
    assert_eq!((read_all(&queue).len(), queue.status().bytes), (stored, segment_bytes(&bench)));
    assert_eq!(
        queue.status().warning.unwrap(),
        "full, so producers wait; it has no consumer, so nothing can be deleted"
    );
}

#[test]
fn a_mistyped_consumer_is_named_from_80_percent_and_deleting_it_frees_the_space() {
    let bench = Bench::limited_to(LIMIT);
    let queue = bench.open();
    consume(&queue, "indxer");
    while queue.status().bytes < LIMIT * 8 / 10 {
        assert_eq!(queue.status().warning, None);
        append(&queue, &[&padded("", 7000)]);
        consume(&queue, "indexer");
    }
    assert!(
        queue.status().warning.unwrap().ends_with("% full; the space is held by consumer indxer")
    );
    fill(&queue);
    let mut waiting = Box::pin(queue.append([padded("last", 7000)]));
    assert!((&mut waiting).now_or_never().is_none());
    now(queue.delete_consumer(&"indxer".parse().unwrap())).unwrap();
    now(waiting).unwrap();
    assert_eq!(queue.condition(), Condition::Ready);
    assert_eq!(consume(&queue, "indexer").last().unwrap(), "last");
}

#[test]
fn on_a_disk_smaller_than_the_limit_committed_segments_go_and_producers_never_notice() {
    let mut bench = Bench::new(0);
    bench.config.min_free_space = 50_000;
    bench.disk.set_capacity(300_000);
    let queue = bench.open();
    for number in 0..300 {
        append(&queue, &[&padded(number, 7000)]);
        assert_eq!(consume(&queue, "c"), [number.to_string()]);
        assert!(bench.disk.used() <= 250_000);
    }
}

#[test]
fn an_idle_queue_gives_up_its_committed_segments_to_another() {
    let mut bench = Bench::new(0);
    bench.config.min_free_space = 50_000;
    bench.disk.set_capacity(LIMIT);
    let storage = bench.storage();
    let [idle, busy] = ["idle", "busy"]
        .map(|dir| now(Queue::open_on(&storage, dir, bench.config.clone())).unwrap());
    let stored = fill(&idle);
    assert_eq!((idle.condition(), fill(&busy)), (Condition::DiskFull, 0));
    consume(&idle, "c");
    bench.pass_seconds(2);
    assert!(fill(&busy) >= stored - 4);
}

#[test]
fn drop_oldest_keeps_the_limit_and_reports_the_exact_gap() {
    let mut bench = Bench::limited_to(LIMIT);
    bench.config.when_full = WhenFull::DropOldest;
    let queue = bench.open();
    append(&queue, &["first"]);
    consume(&queue, "c");
    assert_eq!(fill(&queue), 1000);
    assert!((LIMIT * 3 / 4..=LIMIT).contains(&segment_bytes(&bench)));
    let (stats, counters) = (queue.status(), queue.counters());
    let entries = consume(&bench.open(), "c");
    let last_lost = stats.first_offset - 1;
    assert_eq!(entries[..2], [format!("Dropped 1-{last_lost}"), last_lost.to_string()]);
    assert_eq!((counters.dropped, entries.last().unwrap().as_str()), (last_lost, "999"));
}

#[test]
fn drop_oldest_on_a_short_disk_drops_only_when_nothing_else_can_go_and_it_helps() {
    let mut bench = Bench::limited_to(LIMIT);
    (bench.config.when_full, bench.config.min_free_space) = (WhenFull::DropOldest, 1_000_000);
    let storage = bench.storage();
    let [idle, busy] = ["idle", "busy"]
        .map(|dir| now(Queue::open_on(&storage, dir, bench.config.clone())).unwrap());
    (0..40).for_each(|_| append(&idle, &[&padded("", 7000)]));
    consume(&idle, "c");
    bench.disk.set_capacity(1_020_000 + bench.disk.used());
    let append_in_time = |queue: &Queue| {
        let mut appending = Box::pin(queue.append([padded("", 7000)]));
        (0..3).any(|attempt| {
            bench.pass_seconds(attempt);
            (&mut appending).now_or_never().is_some()
        })
    };
    assert!((0..35).all(|_| append_in_time(&busy)));
    assert_eq!(busy.counters().dropped, 0);
    assert!((0..20).all(|_| append_in_time(&busy)));
    let dropped = busy.counters().dropped;
    assert!(dropped > 0);

    // Another program takes more of the disk than the queue could give back.
    bench.disk.set_capacity(500_000);
    append_in_time(&busy);
    assert!(!append_in_time(&busy));
    assert_eq!((busy.counters().dropped, busy.condition()), (dropped, Condition::DiskFull));
}

#[test]
fn a_batch_larger_than_the_queue_gets_in_alone() {
    let bench = Bench::limited_to(20_000);
    let queue = bench.open();
    for name in ["a", "b"] {
        append(&queue, &[&padded(name, 60_000)]);
        assert!(queue.append(["more"]).now_or_never().is_none());
        assert_eq!(consume(&queue, "c"), [name]);
    }
}

#[test]
fn a_consumer_is_carried_forward_past_the_segment_that_named_it() {
    let bench = Bench::limited_to(LIMIT);
    let queue = bench.open();
    for _ in 0..3 {
        fill(&queue);
        consume(&queue, "c");
    }
    bench.disk.delete("q/c.cursor".as_ref());
    let stats = bench.open().status();
    assert!(stats.first_offset > 0);
    assert_eq!(stats.consumers[0].position, stats.first_offset);
}

#[test]
fn a_restart_reads_no_more_for_more_segments() {
    let operations = [2, 7].map(|segments| {
        let bench = Bench::limited_to(LIMIT);
        let queue = bench.open();
        while bench.segments().len() < segments {
            append(&queue, &[&padded("", 7000)]);
        }
        let before = bench.disk.operations();
        let _queue = bench.open();
        bench.disk.operations() - before
    });
    assert_eq!(operations[0], operations[1]);
}
