//! With no filter at all, moving a record never makes another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ackline::agent::{Agent, AgentConfig};
use ackline::layer::{Builder, Guard, WhenFull};
use ackline::transport::{Listener, Transport};
use ackline::transports::Address;
use ackline::transports::h2::{H2Listener, H2Transport, Smol};
use ackline::transports::tonic::{TokioClock, TonicListener, TonicTransport};
use ackline::{Client, Entry, SessionState};
use futures::TryStreamExt;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use crate::alone::alone;
use crate::process::{AgentProcess, wait_until};
use crate::{LONG, builder, stored};

static H2_EVENTS: AtomicU64 = AtomicU64::new(0);

/// Another layer, which shows that there were events to feed on.
struct CountH2;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for CountH2 {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let is_h2 = event.metadata().target().starts_with("h2");
        H2_EVENTS.fetch_add(is_h2.into(), Ordering::Relaxed);
    }
}

fn install_unfiltered(builder: Builder) -> Guard {
    let (layer, guard) = builder.build().unwrap();
    tracing_subscriber::registry().with(layer).with(CountH2).init();
    guard
}

#[test]
fn the_transports_events_cause_no_loop_with_the_agent_up_then_down() {
    alone(|| {
        let mut agent = AgentProcess::start(&[], "");
        let guard = install_unfiltered(builder(&agent, WhenFull::Wait));
        tracing::trace!("up");
        wait_until("the first event", || !stored::events(&agent).is_empty());
        agent.kill();
        tracing::trace!("down");
        wait_until("a stall", || matches!(guard.state(), SessionState::Stalled(_)));
        agent.restart();
        tracing::trace!("up again");
        guard.close(LONG).unwrap();
        assert!(H2_EVENTS.load(Ordering::Relaxed) > 100);
        assert_eq!(stored::messages(&stored::events(&agent)), ["up", "down", "up again"]);
    });
}

#[test]
fn the_applications_own_use_of_h2_is_logged() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let guard = install_unfiltered(builder(&agent, WhenFull::Wait));
        // So that the layer's own connection reaches each of h2's call sites first.
        wait_until("the session", || guard.state() == SessionState::Connected);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let socket = tokio::net::TcpStream::connect(&agent.address).await.unwrap();
            let handshake = h2::client::handshake(socket);
            let handshake = tracing::Instrument::instrument(handshake, tracing::info_span!("mine"));
            drop(handshake.await.unwrap());
        });
        guard.close(LONG).unwrap();
        let events = stored::events(&agent);
        let from_h2 = |event: &&serde_json::Value| event["target"] == "h2::client";
        let from_h2: Vec<_> = events.iter().filter(from_h2).collect();
        assert!(!from_h2.is_empty());
        assert!(from_h2.iter().all(|event| event["spans"][0]["name"] == "mine"), "{from_h2:?}");
    });
}

/// The application, its agent and a consumer of its logs all share one thread.
fn embedded<L: Listener, T: Transport>(
    bind: impl FnOnce(&Address) -> (Address, L),
    dial: impl FnOnce(Address) -> T,
) {
    let dir = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let config = AgentConfig { data_directory: dir.path().join("data"), ..Default::default() };
        let agent = Agent::open(config, TokioClock).await.unwrap();
        let queue = agent.create_queue(&"default".parse().unwrap()).await.unwrap();
        let (address, listener) = bind(&"127.0.0.1:0".parse().unwrap());
        tokio::spawn(listener.serve(Arc::new(agent)));
        let guard = install_unfiltered(Builder::new(WhenFull::Wait).agent(address.clone()));

        let client = Client::new(dial(address), TokioClock);
        let mut consumer = client.consumer("default", "indexer").await.unwrap();
        for n in 0..10 {
            tracing::trace!(n);
            let Some(Entry::Record(record)) = consumer.try_next().await.unwrap() else { panic!() };
            assert_eq!(stored::json(&record)["fields"]["n"], n, "{record:?}");
            consumer.commit().await.unwrap();
        }
        drop(consumer);
        tokio::task::spawn_blocking(|| guard.close(LONG)).await.unwrap().unwrap();
        let all: Vec<_> = queue.reader(None).up_to_present().try_collect().await.unwrap();
        assert_eq!(all.len(), 10, "{all:?}");
        assert!(H2_EVENTS.load(Ordering::Relaxed) > 100);
    });
}

#[test]
fn an_embedded_agent_and_consumer_on_h2_cause_no_loop() {
    alone(|| {
        let bind = |address: &Address| {
            let listener = H2Listener::bind(Smol, address).unwrap();
            (listener.address().clone(), listener)
        };
        embedded(bind, |address| H2Transport::new(Smol, address));
    });
}

#[test]
fn an_embedded_agent_and_consumer_on_tonic_cause_no_loop() {
    alone(|| {
        let bind = |address: &Address| {
            let listener = TonicListener::bind(address).unwrap();
            (listener.address().clone(), listener)
        };
        embedded(bind, TonicTransport::new);
    });
}
