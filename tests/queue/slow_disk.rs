//! Batches that are compressed while they wait for the disk.

use std::time::Duration;

use ackline::Queue;
use futures::future::join_all;

use crate::bench::{Bench, DIR, log_lines, read_all};
use crate::machine::{Machine, newest};

const SLOW: Duration = Duration::from_millis(10);
const FAST: Duration = Duration::from_micros(10);
/// They make one batch, of two thirds of a megabyte.
const LINES: usize = 5000;
const BATCHES: usize = 12;

/// Stores a burst of batches, of which each repeats the last line of the one before. Returns what
/// share of their size they take on disk, and what is there after a loss of power.
fn burst(
    bench: &Bench,
    step: Duration,
    lines: &[String],
    choose: impl FnMut(usize) -> usize,
) -> (f64, Vec<String>) {
    let (machine, storage) = Machine::start(bench, step);
    let open = |dir| Queue::open_on(&storage, dir, bench.config.clone());
    // What one queue learns of the disk holds for the others.
    let other = machine.finish(open("other"), newest).unwrap();
    machine.finish(other.append(&log_lines(4 * LINES)), newest).unwrap();

    let queue = machine.finish(open(DIR), newest).unwrap();
    let appends = (0..BATCHES).map(|batch| {
        let first = (batch * LINES).saturating_sub(1);
        queue.append_as("app", first as u64 + 1, &lines[first..(batch + 1) * LINES])
    });
    let answers = machine.finish(join_all(appends), choose);
    assert_eq!(answers.into_iter().map(|it| it.unwrap().duplicates).sum::<u64>(), 11);
    let segments = bench.segments().into_iter().filter(|path| path.starts_with(DIR));
    let stored: usize = segments.map(|path| bench.disk.read(&path).unwrap().len()).sum();
    bench.disk.lose_power();
    let text: usize = lines.iter().map(String::len).sum();
    (stored as f64 / text as f64, read_all(&bench.open()))
}

#[test]
fn a_backlog_is_compressed_only_for_a_slow_disk_and_the_writer_does_not_wait_for_that() {
    let lines = log_lines(BATCHES * LINES);
    let share = |bench: Bench, step, choose: fn(usize) -> usize| {
        let (share, stored) = burst(&bench, step, &lines, choose);
        assert!(stored == lines);
        share
    };
    assert!(share(Bench::new(0), SLOW, newest) < 0.5);
    assert!(share(Bench::new(0), FAST, newest) > 1.0);
    assert!(share(Bench::new(0), SLOW, |_| 0) > 1.0);
    assert!(share(Bench::with(|config| config.compress = false), SLOW, newest) > 1.0);
}

#[test]
fn batches_keep_their_order_whichever_of_them_shrink() {
    for seed in 0..3 {
        let (mut random, mut lines) = (fastrand::Rng::with_seed(seed), log_lines(BATCHES * LINES));
        for batch in lines.chunks_mut(LINES).skip(seed as usize).step_by(3) {
            batch.fill_with(|| (0..100).map(|_| random.char('!'..='~')).collect());
        }
        let (share, stored) = burst(&Bench::new(seed), SLOW, &lines, newest);
        assert!(stored == lines && share < 0.8, "seed {seed}: {share}");
    }
}

#[test]
fn rules_apply_to_a_backlog() {
    let (bench, lines) =
        (Bench::with(|config| config.redact = vec!["shop".into()]), log_lines(BATCHES * LINES));
    let (_, stored) = burst(&bench, SLOW, &lines, newest);
    assert!(stored.into_iter().eq(lines.iter().map(|line| line.replace("shop", "[REDACTED]"))));
}
