//! Polls and commits.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::TryStreamExt;
use futures::executor::block_on;
use serde_json::json;

use crate::client::{Reply, texts};
use crate::embedded::Server;

const LONG_POLL: &str = "q/consumers/c/messages?timeout_ms=30000";

fn filled() -> Server {
    let server = Server::start();
    server.push("a\nb\nc\nd\ne");
    server
}

#[test]
fn listings_have_the_shape_that_v_queue_gives() {
    let server = filled();
    assert_eq!(
        server.get("/health").ok(),
        json!({"status": "ok", "version": env!("CARGO_PKG_VERSION")})
    );
    assert_eq!(server.get("/api/v1/queues").ok(), json!({"queues": ["q"]}));
    assert_eq!(
        server.get("q").ok(),
        json!({"name": "q", "id": 0, "count_pushed": 5, "is_ready": true})
    );
    assert_eq!(texts(&server.poll("")), ["a"]);
    assert_eq!(server.get("q/consumers").ok(), json!({"consumers": ["c"]}));
    assert_eq!(server.post("q/consumers/c/commit").text, "");
}

#[test]
fn reading_moves_nothing_and_a_commit_outlives_a_power_cut() {
    let server = filled();
    assert_eq!([server.texts(2), server.texts(2)], [["a", "b"]; 2]);
    assert_eq!([server.commit(""), server.commit("")], [200; 2]);
    assert_eq!(server.texts(2), ["c", "d"]);
    let server = server.restart(|_| {});
    // The agent no longer knows which reply this would confirm.
    assert_eq!(server.commit(""), 200);
    assert_eq!(server.texts(9), ["c", "d", "e"]);
}

#[test]
fn a_bare_commit_does_not_confirm_a_longer_reply_that_may_be_lost() {
    let server = filled();
    for count in [4, 2, 5] {
        server.texts(count);
    }
    server.commit("");
    assert_eq!(server.texts(9), ["c", "d", "e"]);
}

#[test]
fn an_empty_reply_does_not_shorten_the_commit() {
    let server = Server::start();
    server.push("");
    assert!(server.texts(9).is_empty());
    server.push("a\nb");
    server.texts(9);
    server.commit("");
    assert!(server.texts(9).is_empty());
}

#[test]
fn a_commit_by_offset_only_moves_forward() {
    let server = filled();
    server.texts(9);
    let offsets = ["1", "1", "0", "5", "18446744073709551615", "", "-1"];
    let statuses = offsets.map(|offset| server.commit(&format!("offset={offset}")));
    assert_eq!(statuses, [200, 200, 200, 400, 400, 400, 400]);
    assert_eq!([server.commit("ofset=2"), server.commit("")], [400, 200]);
    assert_eq!(server.texts(9), ["c", "d", "e"]);
}

#[test]
fn a_parameter_in_a_body_is_refused_and_changes_nothing() {
    let server = filled();
    server.texts(9);
    for body in ["offset=3", r#"{"offset": 3}"#, "3", &"x".repeat(100_000)] {
        let call =
            |method, route| server.call(method, &format!("q/consumers/c{route}"), body.as_bytes());
        assert!(call("POST", "/commit").error(400).contains("offset goes in the query"));
        for (method, route) in
            [("POST", "/seek?to=end"), ("GET", "/messages?auto_commit=true"), ("DELETE", "")]
        {
            assert!(call(method, route).error(400).contains("takes no body"));
        }
    }
    for (body, next) in [("", "a"), ("{}", "b"), ("{ }\n", "c"), ("null", "d")] {
        assert_eq!(server.texts(1), [next]);
        assert_eq!(server.call("POST", "q/consumers/c/commit", body.as_bytes()).status, 200);
    }
    assert_eq!(server.texts(9), ["e"]);
}

#[test]
fn no_commit_of_an_earlier_reply_undoes_a_seek() {
    let server = filled();
    server.poll("max_messages=3&auto_commit=true");
    assert_eq!(server.texts(9), ["d", "e"]);
    assert_eq!(server.post("q/consumers/c/seek?to=start").ok(), json!({"position": 0}));
    assert_eq!([server.commit(""), server.commit("offset=4")], [200, 409]);
    assert_eq!(server.texts(2), ["a", "b"]);
    assert_eq!(server.commit("offset=1"), 200);
    assert_eq!(server.texts(1), ["c"]);
}

#[test]
fn after_a_seek_only_what_was_offered_since_can_be_committed_also_across_restarts() {
    for restarts in [false, true] {
        let pause = |server: Server| if restarts { server.restart(|_| {}) } else { server };
        let server = filled();
        server.texts(9);
        let server = pause(server);
        assert_eq!(server.commit("offset=4"), 200);

        server.post("q/consumers/c/seek?to=1").ok();
        let server = pause(server);
        let commit = |offset| server.commit(&format!("offset={offset}"));
        assert_eq!([4, 1, 0, 5].map(commit), [409, 409, 200, 400]);

        assert_eq!(server.texts(2), ["b", "c"]);
        assert_eq!(server.texts(1), ["b"]);
        let server = pause(server);
        let commit = |offset| server.commit(&format!("offset={offset}"));
        assert_eq!([4, 3, 2, 4].map(commit), [409, 409, 200, 409]);
        assert_eq!(server.texts(9), ["d", "e"]);
    }
}

#[test]
fn a_consumer_made_again_inherits_no_reply() {
    let server = filled();
    server.texts(9);
    assert_eq!(server.call("DELETE", "q/consumers/c", b"").status, 200);
    assert_eq!(server.commit(""), 404);
    drop(block_on(server.queue().consumer("c")).unwrap());
    assert_eq!(server.commit(""), 200);
    assert_eq!(server.texts(1), ["a"]);
}

#[test]
fn a_parked_poll_follows_a_seek_and_ends_with_its_consumer() {
    let server = filled();
    server.poll("max_messages=9&auto_commit=true");
    let parked = server.begin("GET", LONG_POLL, b"");
    server.wait_for_sleepers(1);
    server.post("q/consumers/c/seek?to=3").ok();
    assert_eq!(texts(&Reply::read(parked).messages()), ["d"]);

    assert_eq!(server.post("q/consumers/c/seek?to=end").ok()["position"], 5);
    let parked = server.begin("GET", LONG_POLL, b"");
    server.wait_for_sleepers(1);
    server.call("DELETE", "q/consumers/c", b"");
    Reply::read(parked).error(404);
    assert_eq!(server.get("q/consumers").ok()["consumers"], json!([]));
}

#[test]
fn auto_commit_gives_each_record_to_one_of_several_pollers() {
    let server = Server::start();
    let mut sent: Vec<_> = (0..200).map(|number| format!("{number:03}")).collect();
    server.push(&sent.join("\n"));
    let drain = || {
        let polls = (0..=200).map(|_| texts(&server.poll("max_messages=3&auto_commit=true")));
        polls.take_while(|texts| !texts.is_empty()).flatten().collect::<Vec<_>>()
    };
    let mut received = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(drain)).map(|thread| thread.join().unwrap()).concat()
    });
    received.sort();
    sent.sort();
    assert_eq!(received, sent);
}

#[test]
fn a_head_request_delivers_nothing() {
    let server = filled();
    assert_eq!(server.call("HEAD", "q/consumers/c/messages?auto_commit=true", b"").status, 405);
    assert_eq!(server.texts(1), ["a"]);
}

#[test]
fn polls_and_commits_are_refused_while_a_stream_or_a_forwarder_holds_the_name() {
    let server = filled();
    server.texts(3);
    let mut stream = block_on(server.queue().consumer("c")).unwrap();
    server.get("q/consumers/c/messages").error(409);
    assert_eq!([server.commit(""), server.commit("offset=2")], [409; 2]);
    assert_eq!(block_on(stream.try_next()).unwrap().unwrap().offset(), 0);
    block_on(stream.commit()).unwrap();
    drop(stream);

    let forwarder = server.stuck_forwarder("c", "away");
    server.get("q/consumers/c/messages?auto_commit=true").error(409);
    assert_eq!([server.commit(""), server.commit("offset=2")], [409; 2]);
    drop(forwarder);
    assert_eq!(server.texts(1), ["b"]);
}

#[test]
fn a_commit_goes_no_further_than_polls_have_delivered_in_this_history() {
    let server = filled();
    assert_eq!(server.texts(2), ["a", "b"]);
    assert_eq!(server.commit("offset=2"), 409);
    assert_eq!(server.commit("offset=1"), 200);

    let backup = server.disk.snapshot();
    assert_eq!(server.texts(1), ["c"]);
    server.disk.restore(&backup);
    let server = server.restart(|_| {});
    assert_eq!(server.commit("offset=2"), 409);
    assert_eq!(server.texts(1), ["c"]);
}

#[test]
fn a_commit_by_offset_outlives_the_agents_process() {
    let server = filled();
    server.texts(2);
    server.disk.kill();
    assert_eq!(server.start_again(|_| {}).commit("offset=1"), 200);
}

#[test]
fn a_failed_read_or_commit_is_delivered_again() {
    let server = filled();
    server.texts(2);
    server.disk.fail_after(0);
    server.get("q/consumers/c/messages?auto_commit=true").error(503);
    server.disk.fail_syncs(1);
    assert_eq!(server.commit(""), 503);
    assert_eq!(server.texts(2), ["a", "b"]);
}

#[test]
fn the_wait_is_a_second_by_default_and_thirty_at_most() {
    for (query, wait_ms) in [("", 1000), ("timeout_ms=3600000", 30_000)] {
        let server = Server::start();
        server.push("");
        let begin = || server.begin("GET", &format!("q/consumers/c/messages?{query}"), b"");
        let parked = begin();
        server.wait_for_sleepers(1);
        server.clock.manual.advance(Duration::from_millis(wait_ms));
        assert_eq!(Reply::read(parked).text, r#"{"messages":[]}"#);

        let parked = begin();
        server.wait_for_sleepers(1);
        server.clock.manual.advance(Duration::from_millis(wait_ms - 1));
        server.push("in time");
        assert_eq!(texts(&Reply::read(parked).messages()), ["in time"]);
    }
}

#[test]
fn names_are_checked_on_every_route() {
    let server = filled();
    let files = server.disk.files();
    for bad in ["..%2Fetc", "..", "a%00b", "%FF", "a%20b", &"x".repeat(129)] {
        for (method, route) in [("GET", ""), ("GET", "/consumers"), ("POST", "/messages")] {
            server.call(method, &format!("{bad}{route}"), b"").error(400);
        }
        for (method, route) in
            [("GET", "/messages"), ("POST", "/commit"), ("POST", "/seek?to=0"), ("DELETE", "")]
        {
            server.call(method, &format!("{bad}/consumers/c{route}"), b"").error(400);
            server.call(method, &format!("q/consumers/{bad}{route}"), b"").error(400);
        }
    }
    assert_eq!(server.disk.files(), files);
}

#[test]
fn a_bad_parameter_is_named_and_makes_no_consumer() {
    let server = filled();
    for query in [
        "max_messages=0",
        "max_messages=10001",
        "timeout_ms=soon",
        "timeout_ms=-1",
        "auto_commit=1",
        "timeout_ms=1&timeout_ms=2",
    ] {
        let error = server.get(&format!("q/consumers/c/messages?{query}")).error(400);
        assert!(error.contains(query.split('=').next().unwrap()), "{error}");
    }
    assert_eq!(server.commit(""), 404);
    server.get("nowhere/consumers/c/messages").error(404);
    server.get("/nowhere").error(404);
    server.get("q/consumers/c/commit").error(405);
}

#[test]
fn a_panic_fails_its_own_request_only() {
    let server = Server::start();
    server.push("");
    let parked = server.begin("GET", LONG_POLL, b"");
    server.wait_for_sleepers(1);
    server.clock.panics_once.store(true, SeqCst);
    server.get("q").error(500);
    server.push("after");
    assert_eq!(texts(&Reply::read(parked).messages()), ["after"]);
}
