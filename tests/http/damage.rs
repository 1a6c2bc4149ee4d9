//! What cannot be served, and what does not belong in the data directory.

use std::fs;

use serde_json::json;

use crate::client::Http;
use crate::embedded::Server;
use crate::process::AgentProcess;

fn find(haystack: &[u8], needle: &[u8]) -> usize {
    haystack.windows(needle.len()).position(|window| window == needle).unwrap()
}

#[test]
fn a_forged_length_allocates_nothing_and_costs_one_batch() {
    let mut agent = AgentProcess::start(&[], "");
    let http = Http::new(&agent.http_address);
    for lines in ["first", "second\nthird", "fourth"] {
        http.push(lines);
    }
    assert!(agent.stop().success());
    let files = fs::read_dir(agent.path("data/q")).unwrap().map(|file| file.unwrap().path());
    let segment =
        files.filter(|path| path.extension().is_some_and(|end| end == "seg")).min().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    let frame =
        bytes[..find(&bytes, b"second")].windows(4).rposition(|magic| magic == b"\xACKLN").unwrap();
    bytes[frame + 8..frame + 12].copy_from_slice(&(2u32 << 30).to_le_bytes());
    fs::write(segment, bytes).unwrap();

    agent.restart();
    let messages = http.poll("max_messages=9");
    let values: Vec<_> = messages.iter().map(|message| &message["value"]).collect();
    assert_eq!(json!(values), json!(["first", {"from": 1, "to": 2, "cause": "damaged"}, "fourth"]));
    assert_eq!((&messages[1]["msg_type"], &messages[1]["offset"]), (&json!("gap"), &json!(2)));
    assert!(agent.running().status_field("VmPeak") < 2 << 20, "2 GiB were mapped");
    assert!(agent.running().status_field("VmHWM") < 100 << 10);
}

#[test]
fn a_record_above_a_lowered_limit_is_logged_and_served_as_a_gap() {
    let mut agent = AgentProcess::start(&[], "");
    let http = Http::new(&agent.http_address);
    http.push(&format!("a\n{}\nb", "x".repeat(20_001)));
    fs::write(agent.path("agent.toml"), "max_message_size = 20000").unwrap();
    agent.restart();
    let messages = http.poll("max_messages=2");
    assert_eq!(messages[1]["value"], json!({"from": 1, "to": 1, "cause": "oversized"}));
    http.commit("");
    assert_eq!(http.texts(9), ["b"]);
    assert!(agent.log().lines().any(|line| line.contains("ERROR") && line.contains("size=20001")));
    assert!(http.get("/metrics").text.contains("ackline_records_oversized_total{queue=\"q\"} 1\n"));
}

#[test]
fn records_that_retention_dropped_are_one_gap() {
    let server = Server::configured(|config| {
        config.queue.compress = false;
        (config.queue.max_size, config.queue.when_full) =
            (1 << 20, ackline::queue::WhenFull::DropOldest);
    });
    server.push("");
    server.poll("");
    (0..30).for_each(|_| server.push(&"x".repeat(100_000)));
    let last = server.queue().status().first_offset - 1;
    assert_eq!(server.poll("")[0]["value"], json!({"from": 0, "to": last, "cause": "dropped"}));
    server.commit("");
    assert_eq!(server.poll("")[0]["offset"], last + 1);
}

#[test]
fn junk_lock_and_temporary_files_are_skipped_with_a_warning() {
    let mut agent = AgentProcess::start(&[], "");
    let http = Http::new(&agent.http_address);
    http.push("a");
    agent.kill();
    let junk = ["README", "q.lock", "x.tmp1", "q/c.cursor.tmp", "q/0.seg"];
    junk.iter().for_each(|name| fs::write(agent.path("data").join(name), "junk").unwrap());
    fs::create_dir(agent.path("data/lost+found")).unwrap();
    agent.restart();
    assert_eq!(http.get("/api/v1/queues").ok()["queues"], json!(["q"]));
    assert_eq!(http.texts(9), ["a"]);
    for name in junk.iter().chain(&["lost+found"]) {
        assert!(
            agent.log().lines().any(|line| line.contains("WARN") && line.contains(name)),
            "{name}"
        );
    }
}
