//! Pushes.

use std::io::{Read, Write};
use std::time::Duration;

use serde_json::json;

use crate::client::{LINES, Reply};
use crate::embedded::Server;

fn numbered(server: &Server, seq_no: u64, lines: &str) -> Reply {
    let path = format!("q/messages?producer=web-1.example&seq_no={seq_no}");
    server.with(LINES).call("POST", &path, lines.as_bytes())
}

#[test]
fn a_push_is_durable_before_its_answer_and_safe_to_retry() {
    let server = Server::start();
    assert_eq!(numbered(&server, 1, "a\nb\n").ok(), json!({"stored": 2, "duplicates": 0}));
    let server = server.restart(|_| {});
    assert_eq!(numbered(&server, 2, "b\nc").ok(), json!({"stored": 1, "duplicates": 1}));
    let skipping = numbered(&server, 5, "e");
    assert!(skipping.error(409).contains('4'));
    assert_eq!(skipping.json()["expected"], 4);
    assert_eq!(server.texts(9), ["a", "b", "c"]);
}

#[test]
fn a_failed_sync_is_not_answered_with_success() {
    let server = Server::start();
    numbered(&server, 1, "a").ok();
    server.disk.fail_syncs(1);
    numbered(&server, 2, "b").error(503);
    server.recover();
    assert_eq!(numbered(&server, 2, "b").ok()["stored"], 1);
    assert_eq!(server.restart(|_| {}).texts(9), ["a", "b"]);
}

#[test]
fn text_is_split_into_the_same_lines_however_it_was_saved() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        "\u{feff}один\r\n\r\nb".encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    for (media_type, body) in [
        ("text/plain", "один\n\nb\n".into()),
        ("Text/Plain; charset=utf-8", "\u{feff}один\r\n\r\nb".into()),
        ("text/plain; Charset=\"windows-1251\"", b"\xEE\xE4\xE8\xED\n\nb".into()),
        ("text/plain;charset=utf-16le", utf16(u16::to_le_bytes)[2..].into()),
        ("application/x-ndjson", utf16(u16::to_le_bytes)),
        ("application/x-www-form-urlencoded", utf16(u16::to_be_bytes)),
    ] {
        let server = Server::start();
        server.with(&format!("Content-Type: {media_type}")).call("POST", "q/messages", &body).ok();
        assert_eq!(server.texts(9), ["один", "", "b"], "{media_type}");
    }
}

#[test]
fn an_unknown_charset_is_refused() {
    let server = Server::start();
    let push = server.with("Content-Type: text/plain; charset=klingon");
    assert_eq!(push.call("POST", "q/messages", b"a").status, 415);
}

#[test]
fn any_other_body_is_one_record() {
    let server = Server::start();
    server.with("Content-Type: application/json").call("POST", "q/messages", b"{\n}\n").ok();
    server.with("Content-Type: application/octet-stream").call("POST", "q/messages", b"").ok();
    assert_eq!(server.texts(9), ["{\n}\n", ""]);
}

#[test]
fn a_push_with_no_body_and_no_type_stores_nothing() {
    let server = Server::start();
    assert_eq!(server.call("POST", "q/messages", b"").ok()["stored"], 0);
    assert_eq!(server.get("q").ok()["count_pushed"], 0);
}

#[test]
fn a_body_above_the_limit_is_refused_whole() {
    let server = Server::configured(|config| config.max_message_size = 100_000);
    server.call("POST", "q/messages", &[b'x'; 100_000]).ok();
    // The client hears why, although it is still sending.
    for len in [100_001, 20 << 20] {
        assert!(
            server
                .with(LINES)
                .call("POST", "q/messages", &vec![b'\n'; len])
                .error(413)
                .contains("100000")
        );
    }
    let url = format!("http://{}/api/v1/queues/q/messages", server.address);
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let in_chunks =
        |len| client.post(&url).send(ureq::SendBody::from_reader(&mut &vec![b'x'; len][..]));
    assert_eq!(in_chunks(100_000).unwrap().status(), 200);
    assert!(matches!(in_chunks(100_001), Err(ureq::Error::StatusCode(413))));
    assert_eq!(server.get("q").ok()["count_pushed"], 2);
}

#[test]
fn a_body_that_is_cut_short_stores_nothing() {
    let server = Server::start();
    server.push("");
    let mut socket = server.connect();
    write!(socket, "{}a\nb\n", server.with(LINES).head("POST", "q/messages", 100)).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    socket.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(server.get("q").ok()["count_pushed"], 0);
}

#[test]
fn a_push_that_cannot_mean_what_it_says_is_refused() {
    let server = Server::start();
    for query in [
        "producer=p",
        "seq_no=1",
        "producer=p&seq_no=0",
        "producer=&seq_no=1",
        "producer=a:b&seq_no=1",
        "producr=p&seqno=1",
        "msg_type=xml",
    ] {
        server.call("POST", &format!("q/messages?{query}"), b"a").error(400);
    }
    server.with("Content-Encoding: br").call("POST", "q/messages", b"a").error(415);
    assert_eq!(server.get("/api/v1/queues").ok()["queues"], json!([]));
    server.with(LINES).call("POST", "q/messages", b"\xFF\xFEa").error(400);
}

#[test]
fn a_push_to_a_full_queue_waits_and_then_says_who_holds_it() {
    let server = Server::small();
    server.push("");
    server.poll("");
    let record = vec![b'x'; 600_000];
    server.call("POST", "q/messages", &record).ok();
    let waiting = server.begin("POST", "q/messages", &record);
    server.wait_for_sleepers(1);
    server.call("POST", "other/messages", &record).ok();
    server.clock.manual.advance(Duration::from_secs(30));
    assert!(Reply::read(waiting).error(503).contains("held by consumer c"));

    let waiting = server.begin("POST", "q/messages", &record);
    server.wait_for_sleepers(1);
    server.poll("auto_commit=true");
    assert_eq!(Reply::read(waiting).ok()["stored"], 1);
    assert_eq!(server.get("q").ok()["count_pushed"], 2);
}
