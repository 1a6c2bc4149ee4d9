//! The blocking sender starts afresh in a child, and the async one fails at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use ackline::{
    BlockingSender, SendError, Session, SessionConfig, SessionState, Ticket, TryFeedError,
};
use futures::FutureExt;
use futures::executor::block_on;
use rustix::process::Signal;

use crate::alone::alone;
use crate::child::{finish, fork, split};
use crate::process::AgentProcess;
use crate::{LONG, by_session, stored};

/// With a fixed id, which a child must not take over.
fn blocking(agent: &AgentProcess) -> BlockingSender {
    let address = agent.address.clone();
    let config = SessionConfig { session_id: Some("parent".into()), ..Default::default() };
    BlockingSender::new(move || stored::parts(&address), config).unwrap()
}

fn sessions(agent: &AgentProcess) -> Vec<Vec<String>> {
    let text = |record: &ackline::Record| String::from_utf8_lossy(record.payload()).into_owned();
    by_session(&stored::records(agent, "default"), text)
}

#[test]
fn a_child_gets_its_own_session_and_the_parents_unacknowledged_records_arrive_once() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let sender = blocking(&agent);
        sender.send("p1").unwrap();
        agent.running().signal(Signal::STOP);
        sender.feed("p2").unwrap();
        sender.feed("p3").unwrap();
        let child = fork(|| {
            assert_eq!(sender.counters().received.records, 0);
            sender.send("c1").unwrap();
            assert_ne!(sender.sender().unwrap().session_id().unwrap(), "parent");
            // With the parent's id or token it would have met a conflict, or taken over.
            assert_eq!((sender.counters().calls_made, sender.counters().errors), (1, 0));
            sender.close(LONG).unwrap();
        });
        agent.running().signal(Signal::CONT);
        child.succeeds();
        sender.send("p4").unwrap();
        assert_eq!((sender.counters().calls_made, sender.counters().in_doubt), (1, 0));
        assert_eq!(sessions(&agent), [&["c1"][..], &["p1", "p2", "p3", "p4"]]);
    });
}

#[test]
fn a_child_that_drops_everything_leaves_the_parent_undisturbed() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let sender = blocking(&agent);
        sender.send("p1").unwrap();
        agent.running().signal(Signal::STOP);
        let mut receipt = sender.feed("p2").unwrap();
        assert!((&mut receipt).now_or_never().is_none());
        let (clone, handle) = (sender.clone(), sender.sender().unwrap().clone());
        let Some(child) = split() else { finish(|| drop((receipt, handle, clone, sender))) };
        child.succeeds();
        agent.running().signal(Signal::CONT);
        block_on(receipt).unwrap();
        sender.send("p3").unwrap();
        assert_eq!(sender.counters().calls_made, 1);
        assert_eq!(sessions(&agent), [["p1", "p2", "p3"]]);
    });
}

#[test]
fn a_grandchild_gets_a_session_of_its_own_too() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let sender = blocking(&agent);
        sender.feed("parent").unwrap();
        let child = fork(|| {
            sender.feed("child").unwrap();
            fork(|| sender.send("grandchild").unwrap()).succeeds();
            sender.close(LONG).unwrap();
        });
        child.succeeds();
        sender.close(LONG).unwrap();
        assert_eq!(sessions(&agent), [["child"], ["grandchild"], ["parent"]]);
    });
}

#[test]
fn children_work_although_other_threads_were_feeding_at_the_fork() {
    const CHILDREN: usize = 30;
    const RECORDS: usize = 20_000;
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let (sender, is_done) = (blocking(&agent), AtomicBool::new(false));
        let feed = |name: &str| {
            (0..RECORDS).for_each(|n| drop(sender.feed(format!("{name} {n}")).unwrap()));
            // Goes on taking the same locks, without piling up records.
            for _ in (0..50_000_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                sender.counters();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| feed("x"));
            scope.spawn(|| feed("y"));
            let send = |n| fork(|| sender.send(format!("child {n:02}")).unwrap());
            let children: Vec<_> = (0..CHILDREN).map(send).collect();
            is_done.store(true, Ordering::Relaxed);
            children.into_iter().for_each(|child| child.succeeds());
        });
        sender.close(LONG).unwrap();

        let mut sessions = sessions(&agent);
        let parent = sessions.pop().unwrap();
        assert_eq!(sessions, Vec::from_iter((0..CHILDREN).map(|n| [format!("child {n:02}")])));
        for name in ["x", "y"] {
            let own = parent.iter().filter(|text| text.starts_with(name)).cloned();
            assert!(own.eq((0..RECORDS).map(|n| format!("{name} {n}"))));
        }
    });
}

#[test]
fn children_work_although_other_threads_were_starting_at_the_fork() {
    alone(|| {
        // A close returns only if the session's thread runs, and needs no agent.
        let sender = blocking(&AgentProcess::prepare(&[], ""));
        let is_done = AtomicBool::new(false);
        let churn = || {
            for _ in (0..1_000_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                thread::Builder::new().name("brief".into()).spawn(|| ()).unwrap().join().unwrap();
            }
        };
        thread::scope(|scope| {
            scope.spawn(churn);
            scope.spawn(churn);
            let close = |_| fork(|| sender.close(LONG).unwrap());
            let children: Vec<_> = (0..500).map(close).collect();
            is_done.store(true, Ordering::Relaxed);
            children.into_iter().for_each(|child| child.succeeds());
        });
    });
}

#[test]
fn async_handles_fail_at_once_in_a_child() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let (transport, clock) = stored::parts(&agent.address);
        let config = SessionConfig::default;
        let (numbered, _never_run) =
            Session::with_ticket(transport.clone(), clock.clone(), config(), Ticket::generate());
        let (sender, mut session) = Session::new(transport, clock, config());
        let mut receipt = sender.try_feed("parent").unwrap();
        assert!((&mut receipt).now_or_never().is_none() && (&mut session).now_or_never().is_none());

        let Some(child) = split() else {
            finish(|| {
                let forked = Some(Err(SendError::Forked));
                assert_eq!(sender.feed("child").now_or_never().map(|fed| fed.map(drop)), forked);
                assert_eq!(sender.send("child").now_or_never(), forked);
                assert_eq!(sender.clone().flush().now_or_never(), forked);
                assert_eq!(sender.close(LONG).now_or_never(), forked);
                let tried = sender.try_feed("child");
                assert!(matches!(tried, Err(TryFeedError::Failed(SendError::Forked))));
                assert_eq!((sender.state(), sender.session_id()), (SessionState::Ended, None));
                assert_eq!(receipt.outcome(), forked);
                assert_eq!(receipt.now_or_never(), forked);
                assert_eq!(numbered.send(1, "child").now_or_never(), forked);
                assert_eq!(numbered.last_seq_no().now_or_never(), Some(Err(SendError::Forked)));
                assert_eq!(session.now_or_never(), Some(()));
            })
        };
        child.succeeds();
        thread::spawn(|| block_on(session));
        block_on(receipt).unwrap();
        assert_eq!(sessions(&agent), [["parent"]]);
    });
}
