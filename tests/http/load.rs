//! Many requests, large ones, and clients that stall.

use std::io::Write;
use std::time::Duration;

use futures::executor::block_on;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::client::{Http, Reply, texts};
use crate::embedded::Server;
use crate::process::{AgentProcess, wait_until};

#[test]
fn a_thousand_parked_polls_block_nobody_touch_no_disk_and_wake_on_the_write() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let server = Server::start();
    server.push("");
    server.call("POST", "other/messages", b"there").ok();
    let park = |number| {
        server.begin("GET", &format!("q/consumers/c{}/messages?timeout_ms=30000", number % 50), b"")
    };
    let parked: Vec<_> = (0..1000).map(park).collect();
    server.wait_for_sleepers(1000);

    // The clock stands still, so whatever is answered has not waited for a poll.
    server.get("/health").ok();
    let operations = server.disk.operations();
    assert!(server.get("q/consumers/c0/messages?timeout_ms=0").messages().is_empty());
    assert_eq!(server.disk.operations(), operations);
    assert_eq!(texts(&server.get("other/consumers/c/messages").messages()), ["there"]);

    server.push("news");
    for socket in parked {
        assert_eq!(texts(&Reply::read(socket).messages()), ["news"]);
    }
}

#[test]
fn a_poll_whose_client_has_left_takes_nothing() {
    let server = Server::start();
    server.push("");
    let parked = server.begin("GET", "q/consumers/c/messages?auto_commit=true", b"");
    server.wait_for_sleepers(1);
    drop(parked);
    server.wait_for_sleepers(0);
    server.push("a");
    assert_eq!(server.texts(9), ["a"]);
}

#[test]
fn a_backlog_comes_in_order_and_is_read_from_the_disk_about_once() {
    let server = Server::start();
    let sent: Vec<_> = (0..30_000).map(|number| format!("{number:0100}")).collect();
    block_on(server.queue().append(&sent)).unwrap();
    let mut received = Vec::new();
    for _ in 0..100 {
        received.extend(server.texts(300));
        assert_eq!(server.commit(""), 200);
    }
    assert!(received == sent && server.texts(1).is_empty());
    // Reading each poll's batch anew would make it 500,000.
    assert!(server.queue().counters().served < 150_000);
}

#[test]
fn a_reply_stops_at_8_mib_but_holds_any_one_record() {
    let server = Server::start();
    // Each of these bytes takes six in JSON.
    let sent = [500_000, 500_000, 500_000, 1_500_000, 1].map(|len| "\0".repeat(len));
    block_on(server.queue().append(&sent)).unwrap();
    for part in [&sent[..2], &sent[2..3], &sent[3..4], &sent[4..]] {
        assert!(server.texts(9) == part);
        server.commit("");
    }
}

#[test]
fn clients_that_stall_take_bounded_memory_and_stop_nobody() {
    let agent = AgentProcess::start(&[], "");
    let http = Http::new(&agent.http_address);
    // Bytes that are not text are quick to serve, also in a debug build.
    (0..30).for_each(|_| drop(http.call("POST", "q/messages", &[0xFF; 180_000]).ok()));
    let leave_unread = |_| {
        let socket = http.begin("GET", "q/consumers/slow/messages?max_messages=100", b"");
        socket.peek(&mut [0]).unwrap();
        socket
    };
    let readers: Vec<_> = (0..48).map(leave_unread).collect();
    let leave_unfinished = |_| {
        let mut socket = http.connect();
        let head = http.head("POST", "stalled/messages", 16 << 20);
        socket.write_all(&[head.as_bytes(), &[0; 20_000]].concat()).unwrap();
        socket
    };
    let writers: Vec<_> = (0..48).map(leave_unfinished).collect();

    assert!(!http.poll("max_messages=100").is_empty());
    http.call("POST", "q/messages", &[0; 1 << 20]).ok();
    http.call("POST", "stalled/messages", b"small").ok();
    // The unread replies alone would take 330 MiB.
    assert!(agent.running().status_field("VmHWM") < 240 << 10);
    drop((readers, writers));
}

#[test]
fn slow_uploads_do_not_keep_other_pushes_out_of_their_queue() {
    let server = Server::start();
    let part = "x".repeat(100_000);
    let begin = |_| {
        let mut socket = server.connect();
        let head = server
            .head("POST", "q/messages", 0)
            .replace("Content-Length: 0", "Transfer-Encoding: chunked");
        write!(socket, "{head}{:x}\r\n{part}\r\n", part.len()).unwrap();
        socket
    };
    let slow: Vec<_> = (0..8).map(begin).collect();
    for len in [20_000, 1 << 20, 16 << 20] {
        server.call("POST", "q/messages", &vec![0; len]).ok();
    }
    for mut socket in slow {
        socket.write_all(b"0\r\n\r\n").unwrap();
        assert_eq!(Reply::read(socket).ok()["stored"], 1);
    }
}

#[test]
fn a_slow_reader_gets_its_reply_and_a_dead_one_is_closed() {
    let server = Server::start();
    server.call("POST", "q/messages", &vec![0xFF; 12 << 20]).ok();
    let begin = || {
        let socket = server.begin("GET", "q/consumers/c/messages", b"");
        socket.peek(&mut [0]).unwrap();
        server.wait_for_sleepers(1);
        socket
    };
    let slow = begin();
    for _ in 0..20 {
        server.clock.manual.advance(Duration::from_secs(25));
        server.get("/health").ok();
    }
    assert_eq!(Reply::read(slow).messages().len(), 1);

    let mut dead = begin();
    wait_until("the agent to hang up", || {
        server.clock.manual.advance(Duration::from_secs(60));
        dead.write(b" ").is_err()
    });
}
