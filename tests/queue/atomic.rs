//! An atomic append, through crashes and damage.

use ackline::NewRecord;
use ackline::queue::Condition;
use futures::FutureExt;

use crate::bench::{Bench, append, now, padded, read_all};

/// Several frames, in a queue of this size.
fn records() -> (Bench, Vec<NewRecord<'static>>) {
    (Bench::limited_to(80_000), (0..8).map(|n| padded(format!("<{n}>"), 4000).into()).collect())
}

#[test]
fn a_loss_of_power_leaves_all_of_it_or_none() {
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..200 {
        let (limits, records) = records();
        let bench = Bench { config: limits.config, ..Bench::new(seed) };
        let queue = bench.open();
        append(&queue, &["before"]);
        bench.disk.kill_after(Some(2));
        assert!(now(queue.append_atomic(&records)).is_err());
        bench.disk.lose_power();
        outcomes.insert(read_all(&bench.open()).len());
    }
    assert_eq!(Vec::from_iter(outcomes), [1, 9]);
}

#[test]
fn damage_to_its_last_frame_is_a_gap_and_costs_no_other() {
    let (bench, records) = records();
    let queue = bench.open();
    now(queue.append_atomic(&records)).unwrap();
    now(queue.close()).unwrap();
    let (segment, at) = bench.locate("<7>");
    bench.disk.edit(&segment, |bytes| bytes[at] = 0);
    assert_eq!(read_all(&bench.open())[5..], ["<5>", "Damaged 6-7"]);
}

#[test]
fn it_waits_until_all_of_it_fits_and_a_bad_record_stores_none() {
    let (mut bench, mut records) = records();
    bench.config.max_record_size = 50_000;
    let queue = bench.open();
    append(&queue, &[&padded("held", 50_000)]);
    assert!(queue.append_atomic(&records).now_or_never().is_none());
    records.splice(1.., [padded("", 50_001).into()]);
    assert!(now(queue.append_atomic(&records)).is_err());
    assert_eq!(read_all(&queue), ["held"]);
}

#[test]
fn many_short_records_ask_for_no_more_room_than_they_take() {
    let queue = Bench::limited_to(200_000).open();
    append(&queue, &["held"]);
    now(queue.append_atomic(&vec![NewRecord::new("123456"); 16_000])).unwrap();
    assert!((160_000..=200_000).contains(&queue.status().bytes), "{:?}", queue.status());
}

#[test]
fn one_that_gave_up_leaves_the_queue_full_only_until_another_is_stored() {
    let (bench, records) = records();
    let queue = bench.open();
    append(&queue, &[&padded("held", 50_000)]);
    assert!(queue.append_atomic(&records).now_or_never().is_none());
    assert_eq!(queue.condition(), Condition::Full);
    append(&queue, &["small"]);
    assert_eq!(queue.condition(), Condition::Ready);
}
