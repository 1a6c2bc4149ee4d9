//! Senders, receipts and the byte budget.

use ackline::{NewRecord, SendError, Session, SessionConfig, SessionState, Stall, TryFeedError};
use futures::FutureExt;
use futures::executor::block_on;

use crate::lab::{Lab, SECOND, version};
use crate::script::feed;

fn small_budget() -> SessionConfig {
    SessionConfig { byte_budget: 1000, ..version(1) }
}

#[test]
fn a_full_budget_hands_the_record_back_or_waits_and_drops_nothing() {
    let mut lab = Lab::new();
    let sender = lab.sender(small_budget());
    lab.agent.hold_acks(true);
    let accepted = std::iter::from_fn(|| sender.try_feed("").ok()).count();
    assert_eq!(accepted, 1000 / 48, "empty records count too");
    let Err(TryFeedError::Full(record)) = sender.try_feed("mine") else { panic!("not full") };
    let mut feeding = Box::pin(sender.feed(record));
    assert!(lab.try_now(&mut feeding).is_none());
    assert!(lab.try_now(sender.feed("cancelled")).is_none());

    lab.agent.hold_acks(false);
    lab.finish(feeding).unwrap();
    lab.now(sender.flush()).unwrap();
    assert_eq!(lab.stored()[accepted..], ["mine"]);
}

#[test]
fn small_records_do_not_starve_one_that_is_larger_than_the_budget() {
    let mut lab = Lab::new();
    let sender = lab.sender(small_budget());
    feed(&sender, 1);
    let mut large = Box::pin(sender.feed(vec![0; 5000]));
    assert!((&mut large).now_or_never().is_none());
    lab.settle();
    assert!(matches!(sender.try_feed("small"), Err(TryFeedError::Full(_))));
    lab.now(large).unwrap();
    lab.now(sender.send("small")).unwrap();
}

#[test]
fn a_receipt_can_be_awaited_again_after_a_timeout() {
    let mut lab = Lab::new();
    let sender = lab.sender(version(1));
    lab.agent.set_reachable(false);
    let mut receipt = sender.try_feed("once").unwrap();
    assert!(lab.try_now(&mut receipt).is_none());
    assert!(matches!(sender.state(), SessionState::Stalled(Stall::Disconnected(_))));
    lab.agent.set_reachable(true);
    assert_eq!((lab.finish(&mut receipt), lab.now(&mut receipt)), (Ok(()), Ok(())));
    assert_eq!(lab.stored(), ["once"]);
}

#[test]
fn dropping_the_last_sender_drains_with_no_deadline() {
    let mut lab = Lab::new();
    lab.agent.set_reachable(false);
    let (sender, session) = Session::new(lab.agent.transport(), lab.clock.clone(), version(1));
    let (session, mut ended) = session.remote_handle();
    lab.spawn(session);
    drop(sender.clone().try_feed("patient"));
    drop(sender);
    lab.pass(600 * SECOND);
    assert!(lab.try_now(&mut ended).is_none());
    lab.agent.set_reachable(true);
    lab.finish(ended);
    assert_eq!(lab.stored(), ["patient"]);
}

#[test]
fn dropping_the_future_fails_every_waiter() {
    let mut lab = Lab::new();
    let (sender, session) = Session::new(lab.agent.transport(), lab.clock.clone(), small_budget());
    let receipt = sender.try_feed(&[0; 900]).unwrap();
    let (mut flushing, mut feeding) = (Box::pin(sender.flush()), Box::pin(sender.feed(&[0; 900])));
    assert!(lab.try_now(&mut flushing).is_none() && lab.try_now(&mut feeding).is_none());
    drop(session);
    assert!(matches!(lab.now(receipt), Err(SendError::Unconfirmed { records: 1, .. })));
    assert!(matches!(lab.now(flushing), Err(SendError::Unconfirmed { records: 1, .. })));
    assert_eq!(lab.now(feeding).unwrap_err(), SendError::Closed);
}

#[test]
fn sixteen_threads_with_cancelled_sends_store_all_that_was_accepted_once() {
    let mut lab = Lab::new();
    let sender = lab.sender(SessionConfig { max_send_delay: Default::default(), ..small_budget() });
    std::thread::scope(|scope| {
        let work = |thread| {
            let sender = sender.clone();
            scope.spawn(move || {
                for number in 0..100 {
                    let sending = sender.send(format!("{thread:02} {number:02}"));
                    if number % 2 == 0 {
                        block_on(sending).unwrap()
                    } else {
                        drop(sending.now_or_never())
                    }
                }
            })
        };
        let threads: Vec<_> = (0..16).map(work).collect();
        while threads.iter().any(|thread| !thread.is_finished()) {
            lab.settle();
            std::thread::yield_now();
        }
    });
    lab.now(sender.flush()).unwrap();
    let mut stored = lab.stored();
    assert_eq!(stored.len() as u64, sender.counters().received.records);
    stored.sort_by_key(|record| record[..2].to_owned());
    assert!(
        stored.is_sorted_by(|one, next| one < next),
        "each thread's records are there once, in order"
    );
    assert_eq!(
        stored.iter().filter(|record| record.ends_with(['0', '2', '4', '6', '8'])).count(),
        800
    );
}

#[test]
fn metadata_of_the_session_lies_beneath_the_records_own() {
    let mut lab = Lab::new();
    let meta = [("host", "h1"), ("k", "-")].map(|(key, value)| (key.into(), value.into())).into();
    let sender = lab.sender(SessionConfig { queue: "tagged".parse().ok(), meta, ..version(1) });
    sender
        .try_feed(NewRecord::new("a").with_meta(&[("k", "first"), ("k", "last")]).with_timestamp(7))
        .unwrap();
    lab.now(sender.send("b")).unwrap();
    let records = lab.agent.stored("tagged");
    assert_eq!(
        records[0].meta().collect::<Vec<_>>(),
        [("k", "last"), ("_queue", "tagged"), ("host", "h1")]
    );
    assert_eq!(
        (records[0].timestamp(), records[1].meta_value("k"), records[1].seq_no()),
        (7, Some("-"), 2)
    );
    assert_eq!(Some(records[1].session_id()), sender.session_id().as_deref());
}

#[test]
fn records_with_thousands_of_different_keys_get_through() {
    let mut lab = Lab::new();
    let sender = lab.sender(version(1));
    let keys: Vec<_> = (0..5120).map(|number| number.to_string()).collect();
    let meta: Vec<_> = keys.iter().map(|key| (&**key, "v")).collect();
    meta.chunks(NewRecord::MAX_KEYS)
        .for_each(|meta| drop(sender.try_feed(NewRecord::new("").with_meta(meta)).unwrap()));
    let too_many = NewRecord::new("").with_meta(&meta[..1025]);
    assert_eq!(lab.now(sender.feed(too_many)).unwrap_err(), SendError::TooManyKeys(1025));
    lab.now(sender.flush()).unwrap();
    assert_eq!(
        lab.agent.stored("default").iter().map(|record| record.meta().count()).sum::<usize>(),
        5120
    );
}

#[test]
fn a_restart_under_a_fixed_id_and_two_at_once_lose_no_new_record() {
    for max_version in [0, 1] {
        let mut lab = Lab::new();
        let config = SessionConfig { session_id: Some("app".into()), ..version(max_version) };
        let first = lab.sender(config.clone());
        lab.now(first.send("a")).unwrap();
        let second = lab.sender(config.clone());
        let receipt = second.try_feed("c").unwrap();
        lab.now(first.send("b")).unwrap();
        lab.now(first.close(SECOND)).unwrap();
        lab.finish(receipt).unwrap();
        lab.now(second.close(SECOND)).unwrap();
        let third = lab.sender(config);
        lab.finish(third.send("d")).unwrap();
        assert_eq!(lab.stored(), ["a", "b", "c", "d"]);
    }
}

#[test]
fn secrets_stay_out_of_debug_output() {
    let ticket = ackline::Ticket::generate();
    let shown =
        format!("{:?} {ticket:?}", SessionConfig { secret: Some("hunter2".into()), ..version(1) });
    assert!(
        !shown.contains("hunter2") && !shown.contains(ticket.to_text().rsplit(':').next().unwrap())
    );
}
