//! Health, metrics, the log and the shutdown.

use std::time::{Duration, Instant};

use ackline::agent::Access;
use ackline::queue::{Condition, WhenFull};

use crate::client::{Http, LINES, Reply};
use crate::embedded::Server;
use crate::process::{AgentProcess, TRANSPORTS, wait_until};

#[track_caller]
fn assert_metrics(server: &Server, lines: &[&str]) {
    let metrics = server.get("/metrics").text;
    for line in lines {
        assert!(metrics.contains(&format!("\nackline_{line}\n")), "no {line} in\n{metrics}");
    }
}

#[test]
fn metrics_count_what_happened() {
    let server = Server::start();
    for lines in ["a\nb", "a\nb\nc"] {
        server.with(LINES).call("POST", "q/messages?producer=p&seq_no=1", lines.as_bytes()).ok();
    }
    server.texts(9);
    server.commit("offset=0");
    server.clock.manual.advance(Duration::from_secs(42));
    let queue = server.queue();
    let (stats, syncs) = (queue.status(), queue.counters().syncs);
    assert_metrics(
        &server,
        &[
            r#"records_stored_total{queue="q"} 3"#,
            r#"records_deduplicated_total{queue="q"} 2"#,
            r#"records_served_total{queue="q"} 3"#,
            r#"sessions{queue="q"} 0"#,
            r#"queue_ready{queue="q"} 1"#,
            r#"consumer_lag{queue="q",consumer="c"} 2"#,
            r#"consumer_seconds_since_commit{queue="q",consumer="c"} 42"#,
            &format!(r#"queue_bytes{{queue="q"}} {}"#, stats.bytes),
            &format!(r#"sync_seconds_bucket{{le="0.001",queue="q"}} {}"#, syncs),
            &format!(r#"sync_seconds_bucket{{le="+Inf",queue="q"}} {}"#, syncs),
        ],
    );

    server.disk.edit(&server.segments()[0], |bytes| bytes.fill(0));
    assert_eq!(server.poll("")[0]["msg_type"], "gap");
    assert_metrics(
        &server,
        &[r#"gaps_total{queue="q"} 1"#, r#"checksum_errors_total{queue="q"} 1"#],
    );
}

#[test]
fn a_forwarder_s_lag_and_last_error_are_shown_as_text() {
    let server = Server::start();
    server.push("a\nb\nc");
    server.poll("auto_commit=true");
    let _report = server.stuck_forwarder("c", "no \"stream\"\nup 1");
    assert_metrics(
        &server,
        &[
            r#"forwarder_lag{queue="q",consumer="c",destination="far"} 2"#,
            r#"forwarder_paused{queue="q",consumer="c",destination="far"} 1"#,
            r#"forwarder_last_error{queue="q",consumer="c",error="no \"stream\" up 1"} 1"#,
        ],
    );
    assert_eq!(server.get("/api/v1/status").ok()["forwarders"][0]["lag"], 2);
}

#[test]
fn health_and_metrics_name_the_consumer_that_holds_a_queue_until_it_is_deleted() {
    let server = Server::small();
    server.call("POST", "q/messages", &[b'x'; 600_000]).ok();
    server.poll("auto_commit=true");
    server.get("q/consumers/typo/messages").ok();
    let waiting = server.begin("POST", "q/messages", &[b'x'; 600_000]);
    server.wait_for_sleepers(1);
    let why = server.get("/health").error(503);
    assert_eq!(why, "queue q: full, so producers wait; the space is held by consumer typo");
    assert_eq!(server.get("q").ok()["is_ready"], false);
    assert_metrics(
        &server,
        &[r#"consumer_holds_queue{queue="q",consumer="typo"} 1"#, r#"queue_ready{queue="q"} 0"#],
    );

    server.agent.set_access(Access { shared_secret: Some("s".into()), ..Access::default() });
    assert_eq!(server.get("/health").error(503), "a queue is full");
    server.with("Authorization: Bearer s").call("DELETE", "q/consumers/typo", b"");
    Reply::read(waiting).ok();
    server.get("/health").ok();
}

#[test]
fn health_sees_a_short_disk_before_any_producer_does_and_with_no_timer() {
    let server = Server::start();
    let is_short = |server: &Server| {
        server.disk.set_capacity(100 << 20);
        server.get("/health").error(503).contains("the disk is nearly full")
    };
    assert!(is_short(&server));
    server.disk.set_capacity(1 << 30);
    server.get("/health").ok();
    server.push("a");
    server.texts(1);
    assert!(is_short(&server));

    let server = server.restart(|_| {});
    assert_eq!(server.queue().condition(), Condition::DiskFull);
    (0..9).for_each(|_| server.clock.manual.advance(Duration::from_secs(1)));
    assert_eq!(server.get("/api/v1/status").ok()["queues"][0]["state"], "disk-full");
    assert_eq!(server.clock.manual.until_next_timer(), None);

    server.disk.set_capacity(1 << 30);
    assert_eq!(server.get("q").ok()["is_ready"], true);
    assert!(is_short(&server));
    // Now a segment can go.
    server.commit("offset=0");
    server.get("/health").ok();
}

#[test]
fn health_sees_a_queue_above_its_limit_at_once_unless_it_may_drop() {
    for (when_full, status) in [(WhenFull::Wait, 503), (WhenFull::DropOldest, 200)] {
        let server = Server::start();
        server.call("POST", "q/messages", &[b'x'; 600_000]).ok();
        let server = server.restart(|config| {
            config.queue.compress = false;
            (config.queue.max_size, config.queue.when_full) = (500_000, when_full)
        });
        assert_eq!(server.get("/health").status, status);
        assert_eq!(server.texts(1).len(), 1);
    }
}

#[test]
fn health_says_why_a_disk_cannot_store() {
    let server = Server::start();
    server.push("a");
    server.disk.fail_syncs(1);
    server.call("POST", "q/messages", b"a").error(503);
    assert!(server.get("/health").error(503).starts_with("queue q: cannot store: cannot sync"));
    server.recover();
}

#[test]
fn polls_are_logged_and_empty_ones_only_when_debugging() {
    for (level, empty_lines) in [("info", 0), ("debug", 3)] {
        let agent = AgentProcess::start(&["-l", level], "shared_secret_key = \"hush-hush\"");
        let http = Http::new(&agent.http_address).with("Authorization: Bearer hush-hush");
        http.push("a\nb");
        (0..4).for_each(|_| drop(http.poll("max_messages=9&auto_commit=true")));
        let log = agent.log();
        let lines = |count| {
            log.matches(&format!("poll queue=q consumer=c count={count} elapsed_ms=")).count()
        };
        assert_eq!([lines(2), lines(0)], [1, empty_lines], "{log}");
        assert!(!log.contains("hush"));
    }
}

#[test]
fn sigterm_answers_parked_polls_and_waits_for_no_silent_client() {
    for transport in TRANSPORTS {
        let mut agent = AgentProcess::start(&["--transport", transport], "");
        let http = Http::new(&agent.http_address);
        http.push("");
        let _silent = http.connect();
        let parked = http.begin("GET", "q/consumers/c/messages?timeout_ms=30000", b"");
        wait_until("the poll to arrive", || http.commit("") == 200);
        let started = Instant::now();
        assert!(agent.stop().success());
        assert!(started.elapsed() < Duration::from_secs(15));
        assert!(Reply::read(parked).messages().is_empty());
    }
}
