//! Files that have changed behind the queue's back.

use std::path::Path;

use ackline::queue::Finding;
use ackline::{Entry, Queue};
use futures::TryStreamExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::bench::{Bench, append, commit_through, consume, now, padded, read_all, show};

const CURSOR: &str = "q/c.cursor";
const BATCHES: [&[&str]; 3] = [&["<a>", "<b>"], &["<c>", "<d>"], &["<e>"]];

fn three_batches() -> (Bench, Queue) {
    let bench = Bench::new(0);
    let queue = bench.open();
    BATCHES.iter().for_each(|batch| append(&queue, batch));
    (bench, queue)
}

fn frame_ends(bench: &Bench) -> [usize; 3] {
    let (bytes, mut end) = (bench.disk.read(&bench.segments()[0]).unwrap(), 0);
    [(); 3].map(|()| {
        end += 48 + u32::from_le_bytes(bytes[end + 8..end + 12].try_into().unwrap()) as usize;
        end
    })
}

/// Ten records of which two fill a segment.
fn many_segments() -> Bench {
    let bench = Bench::limited_to(80_000);
    let queue = bench.open();
    (0..10).for_each(|number| append(&queue, &[&padded(format!("<{number}>"), 5100)]));
    now(queue.close()).unwrap();
    assert!(bench.segments().len() >= 5);
    bench
}

#[test]
fn a_last_segment_cut_at_any_byte_keeps_every_whole_batch() {
    let (bench, _queue) = three_batches();
    let (ends, segment) = (frame_ends(&bench), bench.segments().remove(0));
    for (cut, tail) in
        (0..=ends[2]).flat_map(|cut| [&[][..], &[0; 5000], &[0xAC; 5000]].map(|tail| (cut, tail)))
    {
        let bench = bench.copy();
        bench.disk.edit(&segment, |bytes| drop(bytes.splice(cut.., tail.iter().copied())));
        assert!(!bench.verify().iter().any(Finding::is_damage));
        append(&bench.open(), &["new"]);
        let whole = ends.iter().filter(|&&end| end <= cut).count();
        assert_eq!(
            read_all(&bench.open()),
            [&BATCHES[..whole].concat()[..], &["new"]].concat(),
            "cut at {cut}"
        );
    }
}

#[test]
fn a_flipped_bit_in_a_vouched_frame_costs_that_frame_alone() {
    let (bench, _queue) = three_batches();
    bench.pass_seconds(1);
    let (ends, segment) = (frame_ends(&bench), bench.segments().remove(0));
    let expected: [&[&str]; 3] = [
        &["Damaged 0-1", "<c>", "<d>", "<e>", "new"],
        &["<a>", "<b>", "Damaged 2-3", "<e>", "new"],
        &["<a>", "<b>", "<c>", "<d>", "Damaged 4-4", "new"],
    ];
    for at in 0..ends[2] {
        let (bench, frame) = (bench.copy(), ends.iter().filter(|&&end| end <= at).count());
        bench.disk.edit(&segment, |bytes| bytes[at] ^= 1 << (at % 8));
        let bytes =
            frame.checked_sub(1).map_or(0, |before| ends[before] as u64)..ends[frame] as u64;
        let offsets = 2 * frame as u64..(2 * frame as u64 + 2).min(5);
        assert_eq!(bench.verify(), [Finding::Damaged { path: segment.clone(), bytes, offsets }]);
        append(&bench.open(), &["new"]);
        assert_eq!(consume(&bench.open(), "c"), expected[frame], "flipped at {at}");
    }
}

#[test]
fn a_missing_oldest_segment_is_found_if_a_consumer_still_needs_it() {
    let bench = many_segments();
    let queue = bench.open();
    for (name, offset) in [("c", 0), ("done", 1)] {
        commit_through(&queue, name, offset);
    }
    bench.disk.delete(&bench.segments()[0]);
    assert_eq!(bench.verify(), [Finding::Gone { path: CURSOR.into(), offsets: 1..2 }]);
}

#[test]
fn damage_to_old_segments_is_an_exact_gap() {
    let bench = many_segments();
    let (segment, at) = bench.locate("<0>");
    bench.disk.edit(&segment, |bytes| {
        let header = bytes[..at].windows(4).rposition(|magic| magic == b"\xACKLN").unwrap();
        bytes[header + 8..header + 12].copy_from_slice(&2_000_000_000u32.to_le_bytes());
    });
    bench.disk.delete(&bench.locate("<2>").0);
    bench.disk.edit(&bench.locate("<6>").0, Vec::clear);
    let lost = |finding| {
        if let Finding::Damaged { offsets, .. } = finding { offsets } else { panic!("{finding}") }
    };
    assert_eq!(bench.verify().into_iter().map(lost).collect::<Vec<_>>(), [0..1, 2..4, 6..8]);

    let queue = bench.open();
    let expected = ["Damaged 0-0", "<1>", "Damaged 2-3", "<4>", "<5>", "Damaged 6-7", "<8>", "<9>"];
    assert_eq!(read_all(&queue), expected);
    assert_eq!((queue.counters().gaps, queue.counters().checksum_errors), (3, 3));
    assert_eq!(show(queue.reader(Some(3)).up_to_present())[..2], ["Damaged 3-3", "<4>"]);
}

#[test]
fn a_payload_that_holds_frames_is_never_taken_for_them() {
    let (bench, queue) = three_batches();
    let segment = bench.segments().remove(0);
    let frames = bench.disk.read(&segment).unwrap()[..frame_ends(&bench)[2]].to_vec();
    now(queue.append([[b"<outer>", &frames[..]].concat()])).unwrap();
    append(&queue, &["<f>"]);
    let start = frame_ends(&bench)[2];
    bench.disk.edit(&segment, |bytes| bytes[start] = 0);
    assert_eq!(read_all(&bench.open())[4..], ["<e>", "Damaged 5-5", "<f>"]);
}

#[test]
fn a_damaged_snapshot_is_made_up_from_the_segment_before() {
    let bench = Bench::limited_to(80_000);
    let queue = bench.open();
    now(queue.append_as("p", 1, ["once"])).unwrap();
    while bench.segments().len() < 2 {
        append(&queue, &[&padded("", 5000)]);
    }
    now(queue.close()).unwrap();
    bench.disk.edit(&bench.segments()[1], |bytes| bytes[..100].fill(0));
    assert_eq!(now(bench.open().append_as("p", 1, ["once"])).unwrap().duplicates, 1);
}

#[test]
fn a_cursor_that_is_zeroed_emptied_or_gone_replays_and_still_holds_its_records() {
    let damages: [fn(&Bench); 3] = [
        |bench| bench.disk.edit(Path::new(CURSOR), |bytes| bytes.fill(0)),
        |bench| bench.disk.edit(Path::new(CURSOR), Vec::clear),
        |bench| bench.disk.delete(Path::new(CURSOR)),
    ];
    for damage in damages {
        let (bench, queue) = three_batches();
        consume(&queue, "c");
        damage(&bench);
        assert_eq!(bench.verify(), [Finding::Cursor(CURSOR.into())]);
        let queue = bench.open();
        assert_eq!(queue.status().consumers[0].lag, 5);
        assert_eq!(consume(&queue, "c"), BATCHES.concat());
        assert_eq!(bench.verify(), []);
    }
}

#[test]
fn a_flipped_bit_in_a_cursor_never_moves_it_ahead_even_after_a_seek_back() {
    let (bench, queue) = three_batches();
    consume(&queue, "c");
    now(queue.seek_consumer(&"c".parse().unwrap(), ackline::queue::SeekTo::Offset(1))).unwrap();
    commit_through(&queue, "c", 2);
    for at in (0..64).chain(4096..4160) {
        let bench = bench.copy();
        bench.disk.edit(Path::new(CURSOR), |bytes| bytes[at] ^= 0x10);
        assert!([1, 3].contains(&bench.open().status().consumers[0].position));
    }
}

#[test]
fn offsets_that_a_cursor_has_passed_are_not_given_again() {
    let (bench, queue) = three_batches();
    consume(&queue, "c");
    let (segment, end) = (bench.segments().remove(0), frame_ends(&bench)[0]);
    bench.disk.edit(&segment, |bytes| bytes.truncate(end));
    assert!(
        matches!(&bench.verify()[..], [Finding::Damaged { offsets, .. }] if *offsets == (2..5))
    );
    now(bench.open().delete_consumer(&"c".parse().unwrap())).unwrap();
    let queue = bench.open();
    append(&queue, &["new"]);
    assert_eq!(read_all(&queue), ["<a>", "<b>", "Damaged 2-4", "new"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..Config::default() })]

    #[test]
    fn whatever_happens_to_the_files_the_queue_opens_and_invents_nothing(
        edits in vec((any::<usize>(), prop_oneof![0..300usize, 0..13_000usize], vec(any::<u8>(), 0..40), any::<bool>()), 1..6),
    ) {
        let bench = many_segments();
        commit_through(&bench.open(), "c", 3);
        let files = bench.disk.files();
        for (file, at, noise, truncate) in edits {
            bench.disk.edit(&files[file % files.len()], |bytes| {
                let at = at.min(bytes.len());
                let end = if truncate { bytes.len() } else { (at + noise.len()).min(bytes.len()) };
                bytes.splice(at..end, noise);
            });
        }
        bench.verify();
        let queue = bench.open();
        prop_assert!(queue.status().consumers.iter().all(|consumer| consumer.position <= 4));
        let mut next = 0;
        for entry in now(queue.reader(None).up_to_present().try_collect::<Vec<_>>()).unwrap() {
            match &entry {
                Entry::Record(record) => prop_assert_eq!(record.payload(), padded(format!("<{next}>"), 5100).into_bytes()),
                Entry::Gap(gap) => prop_assert_eq!(gap.from, next),
            }
            next = entry.offset() + 1;
        }
        prop_assert_eq!(next, queue.status().next_offset);
    }
}
