//! The watchdog, the send delay and the close deadline.

use std::sync::Barrier;
use std::time::Duration;

use ackline::transport::Code;
use ackline::{Clock, SendError, SessionState};
use futures::FutureExt;

use crate::lab::{Lab, SECOND, version};
use crate::script::{Script, feed};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn the_watchdog_is_silent_before_the_first_initialized() {
    let (mut agent, sender) = Script::with_sender(version(1));
    feed(&sender, 1);
    agent.answer();
    agent.lab.pass(HOUR);
    assert!(!agent.is_cancelled());
    assert_eq!(sender.counters().calls_closed_by_inactivity, 0);
}

#[test]
fn the_watchdog_is_silent_on_a_legacy_session_whatever_the_maximum() {
    let (mut agent, sender) = Script::with_sender(version(1));
    feed(&sender, 1);
    agent.answer();
    agent.initialize("s", 0, None, "");
    agent.lab.pass(HOUR);
    assert!(!agent.is_cancelled());
    assert_eq!(sender.counters().calls_closed_by_inactivity, 0);
}

#[test]
fn an_idle_session_is_healthy_and_then_gets_the_whole_timeout() {
    let mut lab = Lab::new();
    let sender = lab.sender(version(1));
    lab.now(sender.send("a")).unwrap();
    lab.pass(HOUR);
    assert_eq!(lab.clock.until_next_timer(), None, "nothing runs while idle");
    lab.agent.hold_acks(true);
    feed(&sender, 1);
    lab.pass(29 * SECOND);
    assert_eq!((sender.counters().calls_made, sender.state()), (1, SessionState::Connected));
}

#[test]
fn the_watchdog_fires_on_v1_for_an_owed_ack_and_for_an_owed_initialized() {
    let (mut agent, sender) = Script::with_sender(version(1));
    feed(&sender, 1);
    agent.answer();
    agent.initialize("s", 0, Some(1), "t");
    agent.lab.pass(29 * SECOND);
    agent.ack(0);
    for fired in 1..=2 {
        agent.lab.pass(29 * SECOND);
        feed(&sender, 1);
        assert!(!agent.is_cancelled());
        agent.lab.pass(SECOND);
        assert!(agent.is_cancelled(), "writing more is no answer");
        assert_eq!(sender.counters().calls_closed_by_inactivity, fired);
        assert_eq!(agent.answer().session_binding_proof, "t");
    }
    agent.fail(Code::AlreadyExists);
    agent.answer();
    agent.lab.pass(HOUR);
    assert!(!agent.is_cancelled(), "a conflict clears the version");
}

#[test]
fn a_batch_that_takes_longer_than_the_timeout_gets_through_in_the_end() {
    let (mut agent, sender) = Script::with_sender(version(1));
    let receipt = sender.try_feed(vec![0; 1_000_000]).unwrap();
    // At 10 KB/s it takes 100 s.
    for is_cancelled in [true, true, false] {
        agent.answer();
        agent.initialize("s", 0, Some(1), "t");
        let sent_at = agent.lab.clock.now();
        while !agent.is_cancelled() && agent.lab.clock.now() - sent_at < 100 * SECOND {
            agent.lab.pass(SECOND);
        }
        assert_eq!(agent.is_cancelled(), is_cancelled);
    }
    agent.ack(1);
    assert_eq!(receipt.outcome(), Some(Ok(())));
}

#[test]
fn batches_shrink_after_a_silence_in_mid_transfer_and_grow_back() {
    for negotiated in [None, Some(1)] {
        let (mut agent, sender) = Script::with_sender(version(1));
        let largest_batch = |agent: &mut Script| {
            agent.lab.pass(Duration::from_millis(10));
            agent.batches().iter().map(|batch| batch.seq_no.len()).max().unwrap()
        };
        let feed_a_megabyte =
            || (0..100).for_each(|_| drop(sender.try_feed(&[0; 10_000]).unwrap()));
        feed_a_megabyte();
        agent.answer();
        agent.initialize("s", 0, negotiated, "t");
        assert_eq!(largest_batch(&mut agent), 100);
        agent.lab.pass(31 * SECOND);
        agent.end();
        agent.answer();
        agent.initialize("s", 0, negotiated, "t");
        assert_eq!(largest_batch(&mut agent), 26);
        agent.ack(100);
        feed_a_megabyte();
        assert_eq!(largest_batch(&mut agent), 100);
    }
}

#[test]
fn a_record_waits_only_while_others_are_in_flight_and_at_most_10_ms() {
    let (mut agent, sender) = Script::with_sender(version(1));
    agent.answer();
    agent.initialize("s", 0, Some(1), "t");
    feed(&sender, 1);
    assert_eq!(agent.numbers(), [1]);
    feed(&sender, 2);
    agent.lab.pass(Duration::from_millis(9));
    assert_eq!(agent.numbers(), [0; 0]);
    agent.lab.pass(Duration::from_millis(1));
    assert_eq!(agent.batches()[0].seq_no, [2, 3]);

    feed(&sender, 1);
    agent.ack(3);
    assert_eq!(agent.numbers(), [4], "nothing is in flight any more");
    assert!(sender.send("hurried").now_or_never().is_none());
    assert_eq!(agent.numbers(), [5]);
}

#[test]
fn the_close_deadline_cancels_the_call_and_counts_what_is_unconfirmed() {
    let mut lab = Lab::new();
    let sender = lab.sender(version(0));
    lab.agent.hold_acks(true);
    feed(&sender, 3);
    let started = lab.clock.now();
    assert!(matches!(
        lab.finish(sender.close(5 * SECOND)),
        Err(SendError::Unconfirmed { records: 3, .. })
    ));
    assert_eq!(lab.clock.now() - started, 5 * SECOND);
    assert_eq!((sender.counters().dropped.records, sender.counters().in_flight.records), (3, 0));
    assert!(lab.queue("default").status().sessions.is_empty());
}

#[test]
fn timer_requests_from_many_threads_end_in_the_earliest_deadline_and_later_ones_touch_nothing() {
    let mut lab = Lab::new();
    let sender = lab.sender(version(1));
    lab.agent.set_reachable(false);
    feed(&sender, 1);
    let race = |lab: &mut Lab| {
        let start = Barrier::new(16);
        std::thread::scope(|scope| {
            let threads = [(); 16].iter().zip(2..).map(|((), seconds)| {
                let (sender, start) = (sender.clone(), &start);
                scope.spawn(move || {
                    start.wait();
                    (0..100).for_each(|_| {
                        drop((
                            sender.flush().now_or_never(),
                            sender.close(seconds * SECOND).now_or_never(),
                        ))
                    });
                })
            });
            let threads: Vec<_> = threads.collect();
            while threads.iter().any(|thread| !thread.is_finished()) {
                lab.settle();
            }
        });
    };
    race(&mut lab);
    lab.pass(2 * SECOND - Duration::from_nanos(1));
    assert_ne!(sender.state(), SessionState::Ended);
    lab.pass(Duration::from_nanos(1));
    assert_eq!(sender.state(), SessionState::Ended);

    let counters = sender.counters();
    race(&mut lab);
    assert_eq!((lab.clock.until_next_timer(), sender.counters()), (None, counters));
    assert!(matches!(
        lab.now(sender.close(SECOND)),
        Err(SendError::Unconfirmed { records: 1, .. })
    ));
}
