//! Segments become packs in the background, and nothing else changes.

use std::time::Duration;

use ackline::queue::{Condition, Finding, WhenFull};
use ackline::{Entry, Loss, NewRecord, Queue};
use futures::{StreamExt, TryStreamExt};

use crate::bench::{Bench, DIR, append, consume, log_lines, now, read_all, show};
use crate::machine::{Machine, newest};

/// Every field of every entry.
fn describe(queue: &Queue) -> Vec<String> {
    let describe = |entry: Entry| {
        let stored = entry.stored().map(|it| (it.timestamp(), Vec::from_iter(it.meta())));
        format!("{entry:?} {stored:?}")
    };
    now(queue.reader(None).up_to_present().map_ok(describe).try_collect()).unwrap()
}

fn text_bytes(lines: &[String]) -> u64 {
    lines.iter().map(|line| line.len() as u64 + 1).sum()
}

/// One pack of three blocks.
fn packed() -> (Bench, Queue, Vec<String>) {
    let (bench, lines) = (Bench::new(0), log_lines(20_000));
    let queue = bench.open();
    now(queue.append_as("p", 1, &lines)).unwrap();
    bench.pass_seconds(60);
    (bench, queue, lines)
}

#[test]
fn an_idle_queue_takes_a_seventh_of_its_text_within_a_minute_and_then_rests() {
    let (bench, queue, lines) = packed();
    assert!(bench.disk.used() * 7 <= text_bytes(&lines), "{}", bench.disk.used());
    assert!(queue.status().bytes <= bench.disk.used());
    assert_eq!(bench.clock.until_next_timer(), None);
    assert_eq!(bench.verify(), []);
    assert!(read_all(&bench.open()) == lines);
    assert_eq!(show(bench.open().reader(Some(19_999)).up_to_present()), lines[19_999..]);
}

#[test]
fn a_trickle_that_never_pauses_is_packed_into_few_files_and_keeps_every_field() {
    let (bench, lines) = (Bench::new(0), log_lines(6000));
    let plain = Bench::with(|config| config.compress = false);
    let queues = [&bench, &plain].map(|bench| {
        let queue = bench.open();
        for (index, line) in lines.iter().enumerate() {
            let meta = [("_host", "web-1"), ("stream", ["stdout", "stderr"][index % 7 / 6])];
            let record = NewRecord::new(line).with_meta(&meta[..1 + index % 2]);
            now(queue.append_as(["a", "b"][index % 2], 1 + index as u64 / 2, [record])).unwrap();
            bench.clock.advance(std::time::Duration::from_millis(100));
        }
        now(queue.append([&Loss::new("some lines")])).unwrap();
        queue
    });
    assert!(bench.files("pack").len() <= 3 && plain.files("pack").is_empty());
    assert!(queues[0].status().bytes * 2 < text_bytes(&lines));
    bench.pass_seconds(60);
    assert!(bench.disk.used() * 5 <= text_bytes(&lines), "{}", bench.disk.used());
    assert!(describe(&queues[0]) == describe(&queues[1]));
}

#[test]
fn a_reader_goes_on_when_its_segment_is_packed_under_it() {
    let (bench, lines) = (Bench::new(0), log_lines(30_000));
    let queue = bench.open();
    now(queue.append(&lines)).unwrap();
    let mut reader = queue.reader(None).up_to_present();
    let first = show(reader.by_ref().take(10));
    bench.pass_seconds(60);
    assert_eq!(bench.files("pack").len(), 1);
    assert!([first, show(reader)].concat() == lines);
}

#[test]
fn the_limit_counts_packed_bytes_and_nothing_is_dropped_that_packing_can_save() {
    for when_full in [WhenFull::Wait, WhenFull::DropOldest] {
        let bench =
            Bench::with(|config| (config.max_size, config.when_full) = (1 << 20, when_full));
        let (queue, lines) = (bench.open(), log_lines(25_000));
        lines.chunks(500).for_each(|some| _ = now(queue.append(some)).unwrap());
        assert!(text_bytes(&lines) > 3 << 20 && queue.status().bytes <= 1 << 20);
        assert!(read_all(&queue) == lines);
    }
}

#[test]
fn a_segment_that_is_deleted_under_the_packer_does_not_hold_up_the_next() {
    let (bench, lines) = (Bench::with(|config| config.max_size = 1 << 20), log_lines(1500));
    let (machine, storage) = Machine::start(&bench, Duration::ZERO);
    let queue = Queue::open_on(&storage, DIR, bench.config.clone());
    let queue = machine.finish(queue, newest).unwrap();
    let records = Vec::from_iter(lines.iter().map(NewRecord::from));
    machine.finish(queue.append_atomic(&records), newest).unwrap();
    machine.finish(queue.purge(), newest).unwrap();
    machine.settle();
    machine.finish(queue.append_atomic(&records), newest).unwrap();
    machine.settle();
    assert!(queue.status().bytes * 4 < text_bytes(&lines));
}

#[test]
fn random_bytes_stay_as_they_are() {
    let (bench, mut random) = (Bench::new(0), fastrand::Rng::with_seed(1));
    let records = (0..25_000).map(|_| Vec::from_iter((0..256).map(|_| random.u8(..))));
    let queue = bench.open();
    now(queue.append(&Vec::from_iter(records))).unwrap();
    bench.pass_seconds(60);
    assert_eq!(
        (bench.files("pack").len(), bench.files("tmp").len(), bench.segments().len()),
        (0, 0, 2)
    );
    assert_eq!(bench.clock.until_next_timer(), None);
}

#[test]
fn a_trickle_of_random_bytes_leaves_few_files() {
    let (bench, mut random) = (Bench::new(0), fastrand::Rng::with_seed(1));
    let queue = bench.open();
    for _ in 0..40 {
        now(queue.append([Vec::from_iter((0..50_000).map(|_| random.u8(..)))])).unwrap();
        bench.pass_seconds(40);
    }
    assert!(bench.disk.files().len() < 8, "{:?}", bench.disk.files());
}

#[test]
fn packing_waits_while_records_pour_in() {
    let bench = Bench::with(|config| config.max_size = 160 << 20);
    let (queue, record) = (bench.open(), "x".repeat(1 << 20));
    (0..22).for_each(|_| append(&queue, &[&record]));
    assert_eq!((bench.segments().len(), bench.files("pack").len()), (2, 0));
    bench.pass_seconds(1);
    assert_eq!((bench.segments().len(), bench.files("pack").len()), (1, 1));
}

#[test]
fn on_a_full_disk_packing_waits_and_the_queue_does_not_fail() {
    let (bench, lines) = (Bench::new(0), log_lines(5000));
    let queue = bench.open();
    now(queue.append(&lines)).unwrap();
    bench.pass_seconds(1);
    for spare in [0, 30_000] {
        bench.disk.set_capacity(bench.disk.used() + spare);
        bench.pass_seconds(120);
        assert!(bench.files("pack").is_empty() && bench.files("tmp").is_empty());
        assert_eq!(queue.counters().write_errors, 0);
    }
    // A fraction of the segment's size is enough.
    bench.disk.set_capacity(bench.disk.used() + text_bytes(&lines) / 4);
    bench.pass_seconds(60);
    assert_eq!((bench.files("pack").len(), queue.condition()), (1, Condition::Ready));
    assert!(read_all(&queue) == lines);
}

#[test]
fn damage_to_a_pack_costs_one_block_and_is_an_exact_gap() {
    let (bench, _queue, lines) = packed();
    let pack = bench.files("pack").remove(0);
    let bytes = bench.disk.read(&pack).unwrap();
    let frames: Vec<_> = memchr::memmem::find_iter(&bytes, b"\xACKLN").collect();
    assert_eq!(frames.len(), 6, "three blocks, two frames of state and the index");
    for (frame, at) in
        frames.iter().enumerate().flat_map(|(index, at)| [(index, at + 9), (index, at + 60)])
    {
        let bench = bench.copy();
        bench.disk.edit(&pack, |bytes| bytes[at] ^= 1);
        let [Finding::Damaged { offsets, .. }] = &bench.verify()[..] else { panic!("at {at}") };
        let (from, end) = (offsets.start as usize, offsets.end as usize);
        assert!(text_bytes(&lines[from..end]) <= 1 << 20 && offsets.is_empty() == (frame >= 3));
        let gap = Vec::from_iter((from < end).then(|| format!("Damaged {from}-{}", end - 1)));
        assert!(consume(&bench.open(), "c") == [&lines[..from], &gap, &lines[end..]].concat());
    }
}

#[test]
fn a_damaged_segment_is_kept_as_it_is_and_later_ones_are_packed() {
    let (bench, lines) = (Bench::new(0), log_lines(200));
    let queue = bench.open();
    [&["<a>"], &["<b>"]].into_iter().for_each(|batch| append(&queue, batch));
    now(queue.append(&lines)).unwrap();
    let (segment, at) = bench.locate("<a>");
    bench.disk.edit(&segment, |bytes| bytes[at] = 0);
    bench.pass_seconds(60);
    now(queue.append(&lines)).unwrap();
    bench.pass_seconds(60);
    assert_eq!((&bench.segments()[0], bench.files("pack").len()), (&segment, 1));
    assert_eq!(read_all(&queue)[..2], ["Damaged 0-0", "<b>"]);
}

#[test]
fn a_pack_remembers_producers_if_the_last_segment_is_damaged_or_gone() {
    let damages: [fn(&Bench); 2] = [
        |bench| bench.disk.edit(&bench.segments()[0], |bytes| bytes[..100].fill(0)),
        |bench| bench.disk.delete(&bench.segments()[0]),
    ];
    let (bench, _queue, lines) = packed();
    for damage in damages {
        let bench = bench.copy();
        damage(&bench);
        let outcome = now(bench.open().append_as("p", 20_000, ["again", "new"])).unwrap();
        assert_eq!((outcome.duplicates, outcome.stored), (1, 1));
        assert_eq!(
            show(bench.open().reader(Some(19_999)).up_to_present()),
            [&lines[19_999], "new"]
        );
    }
}

/// It packs, merges and trims. Each operation in turn is the last before the power fails, or fails.
#[test]
fn a_crash_or_a_failure_at_any_operation_of_packing_loses_nothing() {
    let lines = log_lines(300);
    let prepare = |seed| {
        let mut bench = Bench::new(seed);
        bench.config.keep_committed = Some(std::time::Duration::from_secs(30));
        let queue = bench.open();
        now(queue.append_as("p", 1, &lines[..150])).unwrap();
        bench.pass_seconds(40);
        now(queue.append_as("p", 151, &lines[150..])).unwrap();
        crate::bench::commit_through(&queue, "c", 99);
        (bench, queue)
    };
    let (calm, queue) = prepare(0);
    let before = calm.disk.operations();
    calm.pass_seconds(60);
    assert_eq!((calm.files("pack").len(), queue.status().first_offset), (1, 100));
    for case in 0..(calm.disk.operations() - before) * 4 {
        let (bench, queue) = prepare(case);
        match case % 4 {
            0 => bench.disk.fail_after(case / 4),
            _ => bench.disk.kill_after(Some(case / 4)),
        }
        bench.pass_seconds(60);
        bench.disk.heal();
        drop(queue);
        if case % 4 != 1 {
            bench.disk.lose_power();
        }
        assert!(!bench.verify().iter().any(Finding::is_damage), "case {case}");
        let queue = bench.open();
        bench.pass_seconds(60);
        assert_eq!(now(queue.append_as("p", 300, ["again"])).unwrap().duplicates, 1);
        assert!(read_all(&queue) == lines[100..], "case {case}");
        bench.disk.lose_power();
        assert!(consume(&bench.open(), "c") == lines[100..], "case {case}");
        assert!(bench.files("tmp").is_empty() && bench.files("pack").len() <= 2, "case {case}");
    }
}
