//! What an event becomes, and the guard.

use std::fmt;
use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use ackline::layer::WhenFull;
use ackline::{SessionState, Stall};
use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::alone::alone;
use crate::process::{AgentProcess, wait_until};
use crate::{LONG, builder, install, stored};

#[test]
fn an_event_becomes_json_with_its_level_target_and_span_fields() {
    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let logs = builder(&agent, WhenFull::Wait).queue("logs".parse().unwrap());
        let guard = install(logs.meta("service", "shop"));
        let outer =
            tracing::info_span!("request", id = 7, status = tracing::field::Empty).entered();
        let _inner = tracing::debug_span!("query").entered();
        outer.record("status", "a \"quoted\"\nline");
        tracing::warn!(target: "shop::pay", cents = 1250, ok = true, "paid by {}\n", "Zoë");
        drop(guard);

        let [record] = &stored::records(&agent, "logs")[..] else { panic!("not one record") };
        assert_eq!(record.meta_value("_type"), Some("object"));
        assert_eq!(record.meta_value("service"), Some("shop"));
        assert!(!record.payload().contains(&b'\n'));
        let mut event = stored::json(record);
        assert!(event["timestamp"].take().as_str().unwrap().ends_with('Z'));
        let request = json!({ "name": "request", "id": 7, "status": "a \"quoted\"\nline" });
        let expected = json!({
            "timestamp": null, "level": "WARN", "target": "shop::pay",
            "fields": { "message": "paid by Zoë\n", "cents": 1250, "ok": true },
            "span": { "name": "query" }, "spans": [request, { "name": "query" }],
        });
        assert_eq!(event, expected);
    });
}

#[test]
fn it_takes_a_filter_and_shares_spans_with_another_json_layer() {
    let stderr = alone(|| {
        let agent = AgentProcess::start(&[], "");
        let (layer, guard) = builder(&agent, WhenFull::Wait).build().unwrap();
        let console = tracing_subscriber::fmt::layer().json().with_writer(std::io::stderr);
        let (console, layer) =
            (console.with_filter(LevelFilter::INFO), layer.with_filter(LevelFilter::WARN));
        tracing_subscriber::registry().with(console).with(layer).init();
        let span = tracing::error_span!("job", a = 1, b = tracing::field::Empty).entered();
        span.record("b", 2);
        tracing::info!("only on the console");
        tracing::error!("on both");
        guard.close(LONG).unwrap();

        let events = stored::events(&agent);
        assert_eq!(stored::messages(&events), ["on both"]);
        assert_eq!(events[0]["span"], json!({ "name": "job", "a": 1, "b": 2 }));
    });
    assert!(stderr.contains("only on the console") && stderr.contains("on both"), "{stderr}");
}

#[test]
fn a_debug_impl_that_panics_does_not_spoil_the_next_record() {
    struct Broken;

    impl fmt::Debug for Broken {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic!("broken")
        }
    }

    alone(|| {
        let agent = AgentProcess::start(&[], "");
        let guard = install(builder(&agent, WhenFull::Wait));
        let _span = tracing::info_span!("job", value = 1).entered();
        catch_unwind(|| tracing::info!(value = ?Broken)).unwrap_err();
        let record =
            || tracing::Span::current().record("value", tracing::field::debug(Broken)).id();
        catch_unwind(record).unwrap_err();
        tracing::info!("whole");
        guard.close(LONG).unwrap();
        assert_eq!(stored::messages(&stored::events(&agent)), ["whole"]);
    });
}

#[test]
fn the_guard_waits_three_seconds_and_says_what_is_left() {
    let stderr = alone(|| {
        let guard = install(builder(&AgentProcess::prepare(&[], ""), WhenFull::Wait));
        tracing::info!("one");
        tracing::info!("two");
        let started = Instant::now();
        drop(guard);
        assert!((3..15).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
        tracing::info!("ignored");
    });
    assert!(stderr.contains("2 log records are unconfirmed and 0 were dropped"), "{stderr}");
    assert!(stderr.contains("cannot connect to 127.0.0.1:"), "{stderr}");
}

#[test]
fn a_guard_with_nothing_left_says_nothing_even_without_an_agent() {
    let stderr = alone(|| drop(install(builder(&AgentProcess::prepare(&[], ""), WhenFull::Wait))));
    assert_eq!(stderr, "");
}

#[test]
fn a_wrong_secret_is_told_once_on_standard_error() {
    let stderr = alone(|| {
        let agent = AgentProcess::start(&[], "shared_secret_key = 'right'");
        let guard = install(builder(&agent, WhenFull::Drop).secret("hunter2"));
        tracing::info!("kept");
        wait_until("a refusal", || {
            matches!(guard.state(), SessionState::Stalled(Stall::Refused(_)))
        });
        let left = guard.close(Duration::from_millis(100)).unwrap_err();
        assert_eq!((left.unconfirmed, left.dropped), (1, 0));
        assert!(left.cause.contains("the credential is wrong"), "{left}");
    });
    assert_eq!(stderr.matches("logs are not reaching the agent: refused").count(), 1, "{stderr}");
    assert!(!stderr.contains("hunter2"));
}

#[test]
fn an_event_that_is_too_large_is_dropped_alone_and_reported() {
    alone(|| {
        let agent = AgentProcess::start(&[], "max_message_size = '64KiB'");
        let guard = install(builder(&agent, WhenFull::Wait));
        for size in [100_000, 4_000_001] {
            tracing::info!(text = "x".repeat(size), "too large");
        }
        tracing::info!("small");
        let reported = || stored::numbers(&stored::events(&agent), "dropped").iter().sum::<u64>();
        wait_until("the reports", || reported() == 2);
        guard.close(LONG).unwrap();
        let events = stored::events(&agent);
        let mut messages = stored::messages(&events);
        messages.retain(|&message| message != "events were dropped");
        assert_eq!((messages, reported()), (vec!["small"], 2));
    });
}
