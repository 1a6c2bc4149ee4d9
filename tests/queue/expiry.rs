//! `max_age` and `keep_committed`.

use std::time::Duration;

use ackline::queue::{Finding, SeekTo};
use ackline::{Clock, NewRecord};

use crate::bench::{Bench, append, commit_through, consume, log_lines, now, read_all};

const HOUR: Duration = Duration::from_secs(3600);

/// Timer by timer.
fn pass(bench: &Bench, time: Duration) {
    let end = bench.clock.now() + time;
    while let Some(left) = end.checked_duration_since(bench.clock.now()).filter(|it| !it.is_zero())
    {
        bench.clock.advance(bench.clock.until_next_timer().unwrap_or(left).min(left));
    }
}

#[test]
fn no_record_goes_before_its_age_or_long_after_it() {
    for (age, compress) in [(HOUR / 60, true), (HOUR, false), (48 * HOUR, true)] {
        let bench = Bench::with(|config| (config.max_age, config.compress) = (Some(age), compress));
        let (queue, lines) = (bench.open(), log_lines(20));
        let (step, slack) = (age / 50, (age / 100).max(HOUR / 60));
        for steps in 1..200u32 {
            if steps <= 80 {
                // The record's own time does not count.
                now(queue.append(lines.iter().map(|it| NewRecord::new(it).with_timestamp(1))))
                    .unwrap();
            }
            pass(&bench, step);
            let appends_older_than =
                |time| (0..steps.min(80)).filter(|&at| step * (steps - at) >= time).count() as u64;
            let allowed = 20 * appends_older_than(age + slack)..=20 * appends_older_than(age);
            assert!(allowed.contains(&queue.status().first_offset), "{age:?}, step {steps}");
        }
        assert!(queue.status().bytes <= 8192);
        pass(&bench, HOUR);
        assert_eq!(bench.clock.until_next_timer(), None, "an empty queue sleeps");
    }
}

#[test]
fn an_age_that_is_set_later_cuts_within_a_segment_and_the_bytes_are_gone() {
    let mut bench = Bench::with(|config| config.compress = false);
    let queue = bench.open();
    now(queue.append_as("p", 1, ["<old>", "<committed>"])).unwrap();
    commit_through(&queue, "c", 0);
    pass(&bench, 2 * HOUR);
    append(&queue, &["<young>"]);

    bench.config.max_age = Some(HOUR);
    let queue = bench.open();
    assert_eq!((read_all(&queue), queue.counters().dropped), (vec!["<young>".into()], 1));
    assert!(!bench.has_bytes("<old>") && bench.has_bytes("<young>"));
    let queue = bench.open();
    assert_eq!(consume(&queue, "c"), ["Dropped 1-1", "<young>"]);
    assert_eq!(now(queue.append_as("p", 2, ["again"])).unwrap().duplicates, 1);
}

#[test]
fn a_jump_of_the_wall_clock_counts_as_time() {
    let bench = Bench::with(|config| config.max_age = Some(HOUR));
    let (queue, start) = (bench.open(), bench.clock.unix_micros());
    append(&queue, &["a"]);
    bench.clock.set_unix_micros(start - 2 * HOUR.as_micros() as u64);
    pass(&bench, 2 * HOUR);
    assert_eq!(read_all(&queue), ["a"]);
    bench.clock.set_unix_micros(start + HOUR.as_micros() as u64);
    pass(&bench, HOUR / 60);
    assert!(read_all(&queue).is_empty());
}

#[test]
fn committed_records_go_an_hour_after_the_last_consumer_has_them() {
    let bench = Bench::with(|config| config.keep_committed = Some(HOUR));
    let queue = bench.open();
    append(&queue, &["a", "b", "c"]);
    pass(&bench, 2 * HOUR);
    assert_eq!(read_all(&queue).len(), 3, "without a consumer nothing is committed");
    commit_through(&queue, "slow", 0);
    commit_through(&queue, "fast", 2);
    pass(&bench, HOUR - HOUR / 60);
    assert_eq!(read_all(&queue).len(), 3);
    pass(&bench, HOUR / 30);
    assert_eq!(read_all(&queue), ["b", "c"]);

    // The hour goes on while the queue is closed.
    assert_eq!(consume(&queue, "slow"), ["b", "c"]);
    pass(&bench, HOUR / 60);
    now(queue.close()).unwrap();
    pass(&bench, HOUR);
    assert!(read_all(&bench.open()).is_empty());
}

#[test]
fn restarts_neither_hurry_nor_delay_the_end_of_committed_records() {
    let bench = Bench::with(|config| config.keep_committed = Some(HOUR));
    let mut queue = bench.open();
    drop(now(queue.consumer("c")).unwrap());
    for step in 0..8u64 {
        now(queue.append(log_lines(100))).unwrap();
        now(queue.seek_consumer(&"c".parse().unwrap(), SeekTo::End)).unwrap();
        pass(&bench, HOUR * 2 / 5);
        queue = bench.open();
        assert_eq!(queue.status().first_offset, 100 * step.saturating_sub(1));
    }
}

#[test]
fn damage_stays_a_gap_and_a_finding_when_its_segment_is_cut_for_age() {
    let mut bench = Bench::with(|config| config.compress = false);
    let queue = bench.open();
    append(&queue, &["<old>"]);
    pass(&bench, 2 * HOUR);
    ["<a>", "<b>", "<c>"].into_iter().for_each(|text| append(&queue, &[text]));
    let (segment, at) = bench.locate("<b>");
    bench.disk.edit(&segment, |bytes| bytes[at] = 0);
    bench.config.max_age = Some(HOUR);
    assert_eq!(read_all(&bench.open()), ["<a>", "Damaged 2-2", "<c>"]);
    assert!(
        matches!(&bench.verify()[..], [Finding::Damaged { offsets, .. }] if *offsets == (2..3))
    );
}

#[test]
fn a_consumer_that_is_moved_back_or_is_new_keeps_its_records() {
    let bench = Bench::with(|config| config.keep_committed = Some(HOUR));
    let queue = bench.open();
    append(&queue, &["a", "b"]);
    consume(&queue, "c");
    pass(&bench, HOUR / 2);
    now(queue.seek_consumer(&"c".parse().unwrap(), SeekTo::Start)).unwrap();
    pass(&bench, 2 * HOUR);
    assert_eq!(consume(&queue, "c"), ["a", "b"]);
    pass(&bench, HOUR / 2);
    drop(now(queue.consumer("new")).unwrap());
    pass(&bench, 2 * HOUR);
    assert_eq!(consume(&queue, "new"), ["a", "b"]);
}
