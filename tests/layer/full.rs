//! A full buffer: waiting, dropping, and never a deadlock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, thread};

use ackline::layer::{Guard, WhenFull};
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::{SessionState, Threads};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::alone::alone;
use crate::process::{AgentProcess, wait_until};
use crate::{
    FLOOD, LONG, assert_accounted_for, flood, flood_with, install, small, stored, with_small_buffer,
};

/// Logs a flood while it is being formatted.
struct Chatty;

impl fmt::Debug for Chatty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        flood();
        f.write_str("chatty")
    }
}

/// Runs `log` while the agent is away, and starts the agent once the session has missed it.
fn log_through_an_outage(agent: &mut AgentProcess, guard: &Guard, log: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(log);
        wait_until("a stall", || matches!(guard.state(), SessionState::Stalled(_)));
        agent.restart();
    });
}

/// Has a thread `run` a flood, and returns once that has slept `looks` times within one event. A
/// thread that waits for room looks up every 250 ms.
fn spawn_until_it_waits(looks: u64, run: fn(Box<dyn FnOnce() + Send>)) -> JoinHandle<()> {
    let (logged, (tell, told)) = (Arc::new(AtomicU64::new(0)), std::sync::mpsc::channel());
    let counter = logged.clone();
    let logging = thread::spawn(move || {
        tell.send(std::fs::canonicalize("/proc/thread-self/status").unwrap()).unwrap();
        run(Box::new(move || flood_with(|| _ = counter.fetch_add(1, SeqCst))));
    });
    let (status, mut since) = (told.recv().unwrap(), None);
    wait_until("the thread to wait", || {
        let status = std::fs::read_to_string(&status).expect("the thread has not waited");
        let sleeps = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        let (event, sleeps) = (logged.load(SeqCst), sleeps.unwrap().trim().parse::<u64>().unwrap());
        since.take_if(|(earlier, _)| *earlier != event);
        event > 0 && sleeps >= since.get_or_insert((event, sleeps)).1 + looks
    });
    logging
}

#[test]
fn drops_are_reported_in_the_stream_with_no_further_event() {
    let stderr = alone(|| {
        let mut agent = AgentProcess::prepare(&[], "");
        let guard = install(small(&agent, WhenFull::Drop));
        flood();
        let dropped = guard.dropped();
        assert!((1..FLOOD).contains(&dropped));
        wait_until("a stall", || matches!(guard.state(), SessionState::Stalled(_)));
        agent.restart();
        let reported = || stored::numbers(&stored::events(&agent), "dropped").iter().sum::<u64>();
        wait_until("the report", || reported() == dropped);
        guard.close(LONG).unwrap();
        assert_eq!(assert_accounted_for(&stored::events(&agent)), dropped);
    });
    assert_eq!(stderr.matches("logs are not reaching the agent").count(), 1, "{stderr}");
}

#[test]
fn drops_just_before_the_exit_are_reported_too() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let guard = install(small(&agent, WhenFull::Drop));
        flood();
        guard.close(LONG).unwrap();
        assert_accounted_for(&stored::events(&agent));
    });
}

#[test]
fn drops_that_the_stream_cannot_report_are_in_the_guards_error() {
    alone(|| {
        let guard = install(small(&AgentProcess::prepare(&[], ""), WhenFull::Drop));
        flood();
        let dropped = guard.dropped();
        let left = guard.close(Duration::from_millis(100)).unwrap_err();
        assert_eq!(left.dropped, dropped);
        // One may be a report.
        assert!((FLOOD..=FLOOD + 2).contains(&(left.unconfirmed + dropped)), "{left}");
    });
}

#[test]
fn waiting_loses_nothing_on_a_single_threaded_runtime_however_long_the_outage() {
    alone(|| {
        let mut agent = AgentProcess::prepare(&[], "");
        let guard = install(small(&agent, WhenFull::Wait));
        // More looks than a thread gets that may be in the way.
        let logging = spawn_until_it_waits(14, |log| {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(async { tokio::spawn(async move { log() }).await.unwrap() });
        });
        agent.restart();
        logging.join().unwrap();
        guard.close(LONG).unwrap();
        assert_eq!(assert_accounted_for(&stored::events(&agent)), 0);
    });
}

#[test]
fn closing_releases_a_thread_that_waits() {
    alone(|| {
        let guard = install(small(&AgentProcess::prepare(&[], ""), WhenFull::Wait));
        let logging = spawn_until_it_waits(2, |log| log());
        guard.close(Duration::from_millis(200)).unwrap_err();
        logging.join().unwrap();
    });
}

#[test]
fn a_debug_impl_may_log_from_an_event_or_a_span_while_the_buffer_is_full() {
    alone(|| {
        let mut agent = AgentProcess::prepare(&[], "");
        let guard = install(small(&agent, WhenFull::Wait));
        log_through_an_outage(&mut agent, &guard, || {
            let span = tracing::info_span!("job", a = ?Chatty, b = tracing::field::Empty).entered();
            span.record("b", tracing::field::debug(Chatty));
            tracing::info!(c = ?Chatty, "outer");
        });
        guard.close(LONG).unwrap();
        let events = stored::events(&agent);
        assert_eq!(stored::numbers(&events, "n"), Vec::from_iter(0..FLOOD).repeat(3));
        let outer = events.last().unwrap();
        for value in [&outer["span"]["a"], &outer["span"]["b"], &outer["fields"]["c"]] {
            assert_eq!(value, "chatty");
        }
    });
}

#[test]
fn a_debug_impl_may_log_under_a_lock_that_the_sessions_own_events_need() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let (layer, guard) = small(&agent, WhenFull::Wait).build().unwrap();
        let console = tracing_subscriber::fmt::layer()
            .with_filter(Targets::new().with_target("h2", tracing::Level::TRACE));
        tracing_subscriber::registry().with(layer).with(console).init();
        println!("{Chatty:?}");
        guard.close(LONG).unwrap();
        assert!(assert_accounted_for(&stored::events(&agent)) > 0);
    });
}

#[test]
fn a_panic_hook_that_logs_into_a_full_buffer_lets_the_panic_go_on() {
    alone(|| {
        let mut agent = AgentProcess::prepare(&[], "");
        let guard = install(small(&agent, WhenFull::Wait));
        std::panic::set_hook(Box::new(|_| flood()));
        thread::spawn(|| panic!("the application fails")).join().unwrap_err();
        drop(std::panic::take_hook());
        agent.restart();
        guard.close(LONG).unwrap();
        assert!(assert_accounted_for(&stored::events(&agent)) > 0);
    });
}

#[test]
fn a_panic_hook_loses_nothing_while_the_agent_takes_records() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let guard = install(small(&agent, WhenFull::Wait));
        std::panic::set_hook(Box::new(|_| flood()));
        thread::spawn(|| panic!("the application fails")).join().unwrap_err();
        drop(std::panic::take_hook());
        guard.close(LONG).unwrap();
        assert_eq!(assert_accounted_for(&stored::events(&agent)), 0);
    });
}

#[test]
fn a_thread_that_also_runs_the_agent_does_not_wait_for_itself() {
    alone(|| {
        let (agent, serving) =
            MemoryAgent::start(&ManualClock::default(), Default::default()).unwrap();
        let transport = Arc::new(agent.transport());
        let parts = move || (transport.clone(), Threads::default());
        let (layer, guard) = with_small_buffer(WhenFull::Wait).build_on(parts).unwrap();
        tracing_subscriber::registry().with(layer).init();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            tokio::spawn(serving);
            flood();
            tokio::task::spawn_blocking(|| guard.close(LONG)).await.unwrap().unwrap();
        });
        let reader = agent.agent().queues().remove(0).1.unwrap().reader(None).up_to_present();
        let entries = futures::executor::block_on_stream(reader);
        let events: Vec<_> =
            entries.map(|entry| stored::json(&stored::record(entry.unwrap()))).collect();
        assert!(assert_accounted_for(&events) > 0);
    });
}
