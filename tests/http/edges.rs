//! Clients that hang up or encode their bodies, whole pushes, and reports of loss.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use ackline::queue::Condition;
use serde_json::json;

use crate::client::Reply;
use crate::embedded::Server;
use crate::process::wait_until;

fn raw(server: &Server, headers: &str, body: &[u8]) -> TcpStream {
    let mut socket = server.connect();
    let head = format!(
        "POST /api/v1/queues/q/messages HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: text/plain\r\n{headers}\r\n"
    );
    socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
    socket
}

#[test]
fn a_client_may_half_close_after_its_request() {
    let server = Server::start();
    for _ in 0..20 {
        let socket = raw(&server, "Content-Length: 2\r\n", b"a\n");
        socket.shutdown(Shutdown::Write).unwrap();
        assert_eq!(Reply::read(socket).ok()["stored"], 1);
    }
    let poll = server.begin("GET", "q/consumers/c/messages?max_messages=50", b"");
    poll.shutdown(Shutdown::Write).unwrap();
    assert_eq!(Reply::read(poll).messages().len(), 20);
}

#[test]
fn a_push_that_does_not_fit_stores_nothing_and_is_dropped_once_its_client_has_given_up() {
    let server = Server::small();
    server.push(&"x".repeat(600_000));
    let lines = format!("{}\n", "y".repeat(999)).repeat(3000);
    let socket = raw(&server, &format!("Content-Length: {}\r\n", lines.len()), lines.as_bytes());
    wait_until("the queue to be full", || server.queue().condition() == Condition::Full);
    socket.shutdown(Shutdown::Write).unwrap();
    Reply::read(socket).error(503);
    server.poll("auto_commit=true");
    assert_eq!(server.queue().status().next_offset, 1);

    server.push(&lines);
    assert_eq!(server.queue().status().next_offset, 3001);
}

#[test]
fn no_coding_of_a_body_is_stored_as_text() {
    let server = Server::start();
    for (headers, status) in [
        ("Transfer-Encoding: gzip, chunked\r\n", 501),
        ("Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n", 501),
        (
            "Transfer-Encoding: chunked\r\nContent-Encoding: identity\r\nContent-Encoding: br\r\n",
            415,
        ),
        ("Transfer-Encoding: chunked\r\nContent-Encoding: gzip, gzip\r\n", 415),
        ("Transfer-Encoding: chunked\r\nContent-Encoding: identity, gzip\r\n", 400),
    ] {
        Reply::read(raw(&server, headers, b"2\r\n\x1f\x8b\r\n0\r\n\r\n")).error(status);
    }
    assert_eq!(server.queue().status().next_offset, 0);
}

#[test]
fn a_push_can_report_a_loss() {
    let server = Server::start();
    server.call("POST", "q/messages?msg_type=gap", b"\xef\xbb\xbfapp.log: 12 lines\r\n").ok();
    server.call("POST", "q/messages?msg_type=gap", b"").error(400);
    let gap = server.poll("").remove(0);
    let value = json!({"from": 0, "to": 0, "cause": "upstream", "detail": "app.log: 12 lines"});
    assert_eq!((&gap["msg_type"], &gap["value"]), (&json!("gap"), &value));
}
