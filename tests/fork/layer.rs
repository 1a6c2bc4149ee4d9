//! The tracing layer in a child.

use ackline::SessionConfig;
use ackline::layer::{Builder, Guard, WhenFull};
use rustix::process::Signal;
use tracing_subscriber::prelude::*;

use crate::alone::alone;
use crate::child::{finish, split};
use crate::process::AgentProcess;
use crate::{LONG, by_session, stored};

fn install(agent: &AgentProcess) -> Guard {
    let config = SessionConfig { max_record_bytes: 1000, ..Default::default() };
    let builder = Builder::with_config(WhenFull::Wait, config);
    let (layer, guard) = builder.agent(agent.address.parse().unwrap()).build().unwrap();
    tracing_subscriber::registry().with(layer).init();
    guard
}

fn sessions(agent: &AgentProcess) -> Vec<Vec<String>> {
    let message = |record: &_| stored::json(record)["fields"]["message"].as_str().unwrap().into();
    by_session(&stored::records(agent, "default"), message)
}

#[test]
fn a_child_logs_in_its_own_session_without_the_parents_events_or_drops() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        agent.running().signal(Signal::STOP);
        let guard = install(&agent);
        tracing::info!("parent");
        tracing::info!(text = "x".repeat(1000), "too large");
        let Some(child) = split() else {
            finish(|| {
                tracing::info!("child");
                assert_eq!(guard.dropped(), 0);
                guard.close(LONG).unwrap();
            })
        };
        agent.running().signal(Signal::CONT);
        child.succeeds();
        guard.close(LONG).unwrap();
        assert_eq!(sessions(&agent), [&["child"][..], &["parent", "events were dropped"]]);
    });
}

#[test]
fn a_child_that_only_drops_the_guard_reports_nothing_and_ends_nothing() {
    let stderr = alone(|| {
        let agent = AgentProcess::start(&[], "");
        agent.running().signal(Signal::STOP);
        let guard = install(&agent);
        tracing::info!("before");
        let Some(child) = split() else { finish(|| drop(guard)) };
        child.succeeds();
        agent.running().signal(Signal::CONT);
        tracing::info!("after");
        guard.close(LONG).unwrap();
        assert_eq!(sessions(&agent), [["before", "after"]]);
    });
    assert_eq!(stderr, "");
}
