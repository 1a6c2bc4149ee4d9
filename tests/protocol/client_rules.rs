//! What a session does with each thing that an agent can say.

use ackline::transport::Code;
use ackline::{Clock, NewRecord, SendError, SessionConfig, SessionState, Stall};
use prost::Message;

use crate::lab::{Lab, SECOND, version};
use crate::script::{Script, feed};

#[test]
fn all_four_pairs_of_legacy_and_v1_store_once_through_lost_acks() {
    for (client, agent) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut lab = Lab::with(|config| config.max_protocol_version = agent);
        let sender = lab.sender(version(client));
        lab.now(sender.send("a")).unwrap();
        lab.agent.hold_acks(true);
        assert!(lab.try_now(sender.send("b")).is_none());
        lab.agent.restart().unwrap();
        lab.agent.hold_acks(false);
        lab.finish(sender.send("c")).unwrap();
        assert_eq!(lab.stored(), ["a", "b", "c"]);
        assert_eq!((sender.counters().in_doubt, sender.counters().calls_initialized), (0, 2));

        // Only a session that negotiated v1 has a watchdog.
        lab.agent.hold_acks(true);
        feed(&sender, 1);
        lab.pass(31 * SECOND);
        assert_eq!(sender.counters().calls_closed_by_inactivity, u64::from(client.min(agent)));
    }
}

#[test]
fn a_legacy_client_stays_so_whatever_the_reply_says() {
    let (mut agent, _sender) = Script::with_sender(version(0));
    assert_eq!(agent.answer().accept_protocol_version, None);
    agent.initialize("s", 0, Some(1), "token");
    agent.fail(Code::Unavailable);
    let hello = agent.answer();
    assert_eq!(
        (&*hello.session_id, hello.accept_protocol_version, hello.session_binding_proof.len()),
        ("s", None, 0)
    );
}

#[test]
fn the_proof_is_the_latest_token_until_a_legacy_reply_clears_it() {
    let config = SessionConfig { secret: Some("secret".into()), ..version(1) };
    let (mut agent, _sender) = Script::with_sender(config);
    assert_eq!(agent.answer().session_binding_proof, "");
    for (version, token, proof) in
        [(Some(1), "t1", "t1"), (Some(1), "t2", "t2"), (Some(0), "t3", ""), (None, "t4", "")]
    {
        agent.initialize("s", 0, version, token);
        agent.fail(Code::Internal);
        let hello = agent.answer();
        assert_eq!(hello.session_binding_proof, proof);
        assert_eq!((hello.accept_protocol_version, &*hello.shared_secret_key), (Some(1), "secret"));
    }
}

#[test]
fn numbering_continues_from_the_agent_and_a_resend_keeps_it() {
    let (mut agent, sender) = Script::with_sender(version(1));
    feed(&sender, 3);
    agent.answer();
    assert_eq!(agent.numbers(), [0; 0], "no data before Initialized");
    agent.initialize("s", 40, Some(1), "t");
    assert_eq!(agent.numbers(), [41, 42, 43]);
    agent.ack(41);
    agent.ack(7);
    agent.fail(Code::Unavailable);
    agent.answer();
    agent.initialize("s", 42, Some(1), "t");
    assert_eq!(agent.numbers(), [43]);
    let counters = sender.counters();
    assert_eq!(
        [counters.received, counters.acknowledged, counters.in_flight].map(|it| it.bytes),
        [18, 12, 6]
    );
    assert_eq!(
        (counters.on_the_wire.records, counters.batches, counters.errors, counters.in_doubt),
        (1, 2, 1, 0)
    );
}

#[test]
fn a_conflict_starts_afresh_and_reports_what_is_in_doubt() {
    for by_status in [true, false] {
        let (mut agent, sender) = Script::with_sender(version(1));
        feed(&sender, 2);
        agent.answer();
        agent.initialize("s", 0, Some(1), "t");
        assert_eq!(agent.numbers(), [1, 2]);
        if by_status {
            agent.fail(Code::AlreadyExists);
        } else {
            agent.fail(Code::Unavailable);
            agent.answer();
            agent.initialize("s", 3, Some(1), "t");
        }
        feed(&sender, 1);
        let hello = agent.answer();
        assert_eq!((&*hello.session_id, hello.session_binding_proof.len()), ("", 0));
        agent.initialize("new", 500, Some(1), "u");
        agent.lab.pass(SECOND);
        assert_eq!(agent.numbers(), [501, 502, 503]);
        assert_eq!((sender.counters().in_doubt, sender.session_id().as_deref()), (2, Some("new")));
    }
}

#[test]
fn an_agent_that_has_forgotten_puts_each_resent_record_in_doubt_once() {
    let (mut agent, sender) = Script::with_sender(version(1));
    feed(&sender, 3);
    agent.answer();
    agent.initialize("s", 0, Some(1), "t");
    agent.ack(1);
    for _ in 0..2 {
        agent.fail(Code::Unavailable);
        agent.answer();
        agent.initialize("s", 0, Some(1), "t");
        assert_eq!((agent.numbers(), sender.counters().in_doubt), (vec![2, 3], 2));
    }
}

#[test]
fn an_ack_for_what_was_never_sent_drops_the_call_and_keeps_the_records() {
    let (mut agent, sender) = Script::with_sender(version(1));
    feed(&sender, 1);
    agent.answer();
    agent.initialize("s", 0, Some(1), "t");
    agent.ack(2);
    assert!(agent.is_cancelled());
    agent.answer();
    agent.initialize("s", 0, Some(1), "t");
    assert_eq!(agent.numbers(), [1]);
}

#[test]
fn batches_fit_the_agents_limit_or_four_mebibytes() {
    for (header, limit, size) in [(Some(5000), 5000, 200), (None, 4 << 20, 200_000)] {
        let mut agent = Script::new(header);
        let config =
            SessionConfig { max_batch_bytes: 64 << 20, byte_budget: 256 << 20, ..version(1) };
        let sender = agent.lab.sender_on(agent.transport.clone(), config);
        (0..60).for_each(|_| {
            drop(sender.try_feed(NewRecord::new(&vec![0; size]).with_meta(&[("k", "v")])).unwrap())
        });
        agent.answer();
        agent.initialize("s", 0, Some(1), "t");
        let batches = agent.batches();
        assert!(batches.iter().all(|batch| batch.encoded_len() + 6 <= limit));
        assert_eq!(batches.iter().map(|batch| batch.meta[0].value.len()).sum::<usize>(), 60);
        assert!(batches.len() <= 4);
    }
}

#[test]
fn only_the_record_that_can_never_fit_fails() {
    let mut lab = Lab::with(|config| config.max_message_size = 1000);
    let sender = lab.sender(SessionConfig { max_record_bytes: 2000, ..version(1) });
    let over_our_limit = lab.now(sender.feed(&[0; 2001]));
    assert_eq!(over_our_limit.unwrap_err(), SendError::TooLarge { size: 2001, limit: 2000 });

    // The encoding takes 20 bytes, so 980 is the largest payload that fits.
    let receipts = [0, 980, 981, 1, 2000].map(|size| sender.try_feed(vec![b'x'; size]).unwrap());
    assert_eq!(lab.now(sender.flush()), Err(SendError::Rejected { records: 2 }));
    assert_eq!(receipts.map(|receipt| lab.now(receipt).is_ok()), [true, true, false, true, false]);
    assert_eq!(lab.stored().iter().map(String::len).collect::<Vec<_>>(), [0, 980, 1]);
    assert!(matches!(
        lab.now(sender.send(&[0; 1500])),
        Err(SendError::TooLarge { limit: 1000, .. })
    ));
    lab.now(sender.close(SECOND)).unwrap();
    assert_eq!((sender.counters().dropped.records, sender.counters().calls_made), (3, 1));
}

#[test]
fn a_refusal_reaches_a_flush_at_once_and_the_records_wait_for_the_mend() {
    let mut lab = Lab::with(|config| config.access.shared_secret = Some("right".into()));
    let sender = lab.sender(SessionConfig { secret: Some("wrong".into()), ..version(1) });
    let mut receipt = sender.try_feed("kept").unwrap();
    let Err(SendError::Refused(status)) = lab.now(sender.flush()) else { panic!("not refused") };
    assert_eq!(
        (status.code(), sender.state()),
        (Code::Unauthenticated, SessionState::Stalled(Stall::Refused(status)))
    );
    assert!(matches!(lab.now(&mut receipt), Err(SendError::Refused(_))));
    lab.pass(20 * SECOND);
    assert!(sender.counters().calls_made <= 6, "it retries slowly");

    lab.agent.agent().set_access(Default::default());
    lab.pass(5 * SECOND);
    assert_eq!((lab.now(receipt), lab.stored()), (Ok(()), vec!["kept".into()]));
}

#[test]
fn reconnects_back_off_until_there_is_progress() {
    let (mut agent, sender) = Script::with_sender(version(1));
    agent.answer();
    let wait_ms = |agent: &mut Script| {
        let failed_at = agent.lab.clock.now();
        agent.fail(Code::Unavailable);
        agent.answer();
        (agent.lab.clock.now() - failed_at).as_millis()
    };
    for longest in [50, 100, 200, 400, 800, 1600, 3200, 5000, 5000] {
        assert!((longest * 3 / 4 - 1..=longest).contains(&wait_ms(&mut agent)));
    }
    feed(&sender, 1);
    agent.initialize("s", 0, Some(1), "t");
    agent.ack(1);
    assert!(wait_ms(&mut agent) <= 50);
}

#[test]
fn closing_writes_the_rest_half_closes_and_reconnects_for_what_is_unacknowledged() {
    let (mut agent, sender) = Script::with_sender(version(1));
    feed(&sender, 2);
    let mut closing = Box::pin(sender.close(60 * SECOND));
    assert!(agent.lab.try_now(&mut closing).is_none());
    assert_eq!(agent.lab.now(sender.feed("late")).unwrap_err(), SendError::Closed);
    for (last_seq_no, numbers) in [(0, &[1, 2][..]), (1, &[2])] {
        agent.answer();
        agent.initialize("s", last_seq_no, Some(1), "t");
        assert_eq!(agent.numbers(), numbers);
        assert!(agent.is_half_closed());
        agent.ack(last_seq_no + 1);
        assert!(agent.lab.try_now(&mut closing).is_none(), "it reads to the end of the call");
        agent.end();
    }
    assert_eq!((agent.lab.now(closing), sender.state()), (Ok(()), SessionState::Ended));
}
