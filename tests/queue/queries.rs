//! A query gives what a filter over a plain read gives, and reads little.

use ackline::queue::{QueueError, SeekTo};
use ackline::{Entry, Loss, NewRecord, Query, Queue, ReadError};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::bench::{Bench, append, log_lines, now, read_all, show};

fn ask(queue: &Queue, query: Query) -> Vec<String> {
    show(now(queue.query(query)).unwrap())
}

fn grep(pattern: &str) -> Query {
    Query { grep: Some(pattern.into()), ..Query::default() }
}

fn window(since: u64, until: u64) -> Query {
    Query { since: Some(since), until: Some(until), ..Query::default() }
}

/// Each line has its offset as its timestamp.
fn timed(bench: &Bench, lines: &[String]) -> Queue {
    let queue = bench.open();
    let records = (0..).zip(lines).map(|(time, line)| NewRecord::new(line).with_timestamp(time));
    now(queue.append(records)).unwrap();
    bench.pass_seconds(60);
    queue
}

#[test]
fn any_query_equals_a_filter_over_all_entries_packed_or_not() {
    let (bench, mut random) =
        (Bench::with(|it| it.max_size = 600_000), fastrand::Rng::with_seed(1));
    let (queue, lines) = (bench.open(), log_lines(6000));
    for (number, some) in (0..).zip(lines.chunks(100)) {
        let meta = [("_host", ["web-1", "web-2"][random.usize(..2)]), ("app", "shop")];
        let record = |line| {
            // Mostly in order, with a few that are far from it.
            let time = if random.u16(..1000) == 0 {
                random.u64(..6000)
            } else {
                number * 100 + random.u64(..150)
            };
            NewRecord::new(line).with_timestamp(time).with_meta(&meta[..random.usize(..3)])
        };
        now(queue.append(Vec::from_iter(some.iter().map(record)))).unwrap();
    }
    now(queue.append([NewRecord::from(&Loss::new("x")).with_timestamp(3000)])).unwrap();
    append(&queue, &["last"]);
    assert!(bench.files("pack").len() > 1);
    let all: Vec<_> = now(queue.reader(None).up_to_present().try_collect()).unwrap();

    let mut queue = queue;
    for round in 0..120 {
        if round % 40 == 39 {
            queue = bench.open();
        }
        let mut some = |below: u64| random.bool().then(|| random.u64(..below));
        let (from, since, length, tail) = (some(6100), some(6000), some(2000), some(400));
        let pattern = some(3).map(|it| ["evicted 7", "WARN", "nowhere"][it as usize]);
        let meta = &[("_host", "web-2"), ("app", "shop")][..some(3).unwrap_or(0) as usize];
        let until = length.map(|length| since.unwrap_or(0) + length);
        let is_wanted = |entry: &&Entry| {
            let record = entry.stored().unwrap();
            let times = since.unwrap_or(0)..until.unwrap_or(u64::MAX);
            let text = str::from_utf8(record.payload()).unwrap();
            let is_match = pattern.is_none_or(|it| text.contains(it))
                && meta.iter().all(|(key, value)| record.meta_value(key) == Some(value));
            Some(entry.offset()) >= from
                && times.contains(&record.timestamp())
                && (is_match || text.is_empty())
        };
        let mut missing = tail.unwrap_or(u64::MAX);
        let is_in_tail = |entry: &&Entry| {
            let was_missing = missing > 0;
            missing -= u64::from(was_missing && matches!(entry, Entry::Record(_)));
            was_missing
        };
        let mut wanted: Vec<_> =
            all.iter().rev().filter(is_wanted).take_while(is_in_tail).map(Entry::offset).collect();
        wanted.reverse();

        let meta = meta.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let query =
            Query { from, since, until, grep: pattern.map(Into::into), meta, tail, follow: false };
        let found = now(queue.query(query.clone())).unwrap().map_ok(|entry| entry.offset());
        assert_eq!(now(found.try_collect::<Vec<_>>()).unwrap(), wanted, "{query:?}");
    }
    assert!(queue.status().consumers.is_empty());
}

#[test]
fn a_pattern_sees_each_payload_alone_and_as_bytes() {
    let (bench, filler) = (Bench::new(0), log_lines(100));
    let queue = bench.open();
    now(queue.append([&b"ab"[..], b"cd", b"x\ncd", b"\xff!", "Ошибка".as_bytes(), b"e\r"]))
        .unwrap();
    now(queue.append(&filler)).unwrap();
    for is_packed in [false, true] {
        assert_eq!(bench.files("pack").len(), usize::from(is_packed));
        for (pattern, found) in [
            (r"b\sc", &[][..]),
            ("^cd$", &["cd", "x\ncd"]),
            (r"\Acd\z", &["cd"]),
            (r"(?-u)\xff", &["\u{fffd}!"]),
            ("(?i)ошибка", &["Ошибка"]),
            (r"(?R)\r$", &["e"]),
        ] {
            assert_eq!(ask(&queue, grep(pattern)), found, "{pattern}");
        }
        bench.pass_seconds(60);
    }
}

#[test]
fn a_window_and_a_tail_cost_the_same_in_a_larger_queue() {
    let costs = [25_000, 75_000].map(|count| {
        let (bench, lines) = (Bench::new(0), log_lines(count));
        timed(&bench, &lines);
        let tail = Query { tail: Some(3), ..Query::default() };
        [(window(12_000, 12_003), 12_000), (tail, count - 3)].map(|(query, first)| {
            let (queue, before) = (bench.open(), bench.disk.operations());
            assert_eq!(ask(&queue, query), lines[first..first + 3]);
            bench.disk.operations() - before
        })
    });
    assert_eq!(costs[0], costs[1]);
}

#[test]
fn damage_is_a_gap_only_for_queries_whose_times_it_may_touch() {
    let (bench, lines) = (Bench::new(0), log_lines(20_000));
    timed(&bench, &lines);
    bench.disk.edit(&bench.files("pack")[0], |bytes| bytes[100] ^= 1);
    let queue = bench.open();
    let gap = read_all(&queue).remove(0);
    assert!(gap.starts_with("Damaged 0-"));
    assert_eq!(ask(&queue, window(5, 6)), [&*gap]);
    assert_eq!(ask(&queue, Query { tail: Some(1), ..grep("nowhere") }), [&*gap]);
    assert_eq!(ask(&queue, window(19_000, 19_001)), lines[19_000..19_001]);

    drop(now(queue.consumer("c")).unwrap());
    let seek = |time| now(queue.seek_consumer(&"c".parse().unwrap(), SeekTo::Time(time))).unwrap();
    assert_eq!([5, 19_000, 50_000].map(seek), [0, 19_000, 20_000]);
}

#[test]
fn a_following_query_gives_its_tail_and_then_what_comes() {
    let queue = Bench::new(0).open();
    append(&queue, &["a1", "a2", "b"]);
    let mut ending = now(queue.query(grep("a"))).unwrap();
    let mut following =
        now(queue.query(Query { tail: Some(1), follow: true, ..grep("a") })).unwrap();
    append(&queue, &["a3", "b"]);
    assert_eq!(show(&mut ending), ["a1", "a2"]);
    assert_eq!(show(following.by_ref().take(2)), ["a2", "a3"]);
    assert!(following.next().now_or_never().is_none());
    assert_eq!((ending.position(), following.position()), (3, 5));
    append(&queue, &["a4"]);
    assert_eq!(show(following.take(1)), ["a4"]);
}

#[test]
fn a_query_that_cannot_be_answered_says_why() {
    let queue = Bench::new(0).open();
    for (query, cause) in [
        (grep("a("), "unclosed group"),
        (grep(&"a".repeat(20_000)), "16 KiB"),
        (grep(r"\w{1000}{1000}"), "size limit"),
        (window(2, 1), "until is before since"),
        (Query { meta: vec![Default::default(); 65], ..Query::default() }, "64"),
    ] {
        let error = now(queue.query(query)).unwrap_err();
        assert!(
            matches!(&error, ReadError::Queue(QueueError::InvalidQuery(it)) if it.contains(cause)),
            "{error}"
        );
    }
}
