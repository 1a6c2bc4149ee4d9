//! What one agent makes of one server.

use std::fs;
use std::process::Command;
use std::time::Duration;

use ackline::NewRecord;
use ackline::queue::{QueueConfig, WhenFull};
use futures::executor::block_on;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::cluster::{Cluster, STREAM, header};
use crate::process::{AgentProcess, wait_until};
use crate::steps::{SHORT_WINDOW, lose_commits, numbers, preload, queue_of, server};

#[test]
fn a_message_has_the_payload_as_it_was_and_metadata_that_forges_nothing() {
    let cluster = server("", json!({ "allow_rollup_hdrs": true }));
    let mut agent = AgentProcess::prepare(&[], &cluster.table("logs.{queue}.{id}"));
    let meta = [
        ("Nats-Msg-Id", "same"),
        ("a\r\nNats-Rollup", "all"),
        ("b", "\r\nAckline-Offset: 7\r\n\r\n"),
        ("c&d=e", " Nats-Expected-Stream: X %41 +é\0 "),
        ("", ""),
    ];
    let record = NewRecord::new(b"\0\xff\r\n").with_timestamp(42).with_meta(&meta);
    let queue = queue_of(&agent, QueueConfig::default());
    block_on(queue.append([""])).unwrap();
    block_on(queue.append_as("Nats-Rollup: all", 1, [record.clone(), record])).unwrap();
    block_on(queue.close()).unwrap();
    agent.restart();
    cluster.wait_for(3);

    let messages = cluster.messages();
    assert_eq!((messages[0].payload.len(), header(&messages[0], "Ackline-Meta")), (0, None));
    let last = &messages[2];
    let (queue, identity) = header(last, "Ackline-Queue").unwrap().split_once(' ').unwrap();
    assert_eq!((queue, last.subject.as_str()), ("default", &*format!("logs.default.{identity}")));
    assert_eq!(last.payload, &b"\0\xff\r\n"[..]);
    assert_eq!(header(last, "Ackline-Offset"), Some("2"));
    assert_eq!(header(last, "Ackline-Timestamp"), Some("42"));
    assert_eq!(header(last, "Ackline-Origin"), Some("Nats%2DRollup%3A%20all 2"));
    assert_eq!(last.headers.as_ref().unwrap().len(), 7);
    let text = header(last, "Ackline-Meta").unwrap();
    assert!(!text.contains("Nats-"), "{text}");
    let decode = |text| percent_decode_str(text).decode_utf8().unwrap().into_owned();
    let pairs = text.split('&').map(|pair| pair.split_once('=').unwrap());
    let mut arrived: Vec<_> = pairs.map(|(key, value)| (decode(key), decode(value))).collect();
    let mut expected = meta.map(|(key, value)| (key.to_owned(), value.to_owned()));
    arrived.sort();
    expected.sort();
    assert_eq!(arrived, expected);
}

#[test]
fn lost_commits_repeat_nothing_after_the_duplicate_window_on_a_shared_subject_too() {
    let cluster = server("", json!({ "duplicate_window": SHORT_WINDOW.as_nanos() as u64 }));
    let mut agents = [(); 2].map(|()| AgentProcess::prepare(&[], &cluster.table("logs.shared")));
    let mut expected = Vec::new();
    for (agent, prefix) in agents.iter_mut().zip(["a", "b"]) {
        preload(agent, numbers(prefix, 700));
        agent.restart();
        expected.extend(numbers(prefix, 700));
        cluster.wait_for(expected.len() as u64);
    }
    for agent in &mut agents {
        lose_commits(agent);
        agent.restart();
        agent.run(&["send"], "new\n");
        expected.push("new".into());
        cluster.wait_for(expected.len() as u64);
    }
    assert_eq!(cluster.payloads(), expected);
}

#[test]
fn copies_of_a_data_directory_share_only_the_records_that_they_had_in_common() {
    for window in [SHORT_WINDOW, Duration::from_secs(120)] {
        let cluster = server("", json!({ "duplicate_window": window.as_nanos() as u64 }));
        let mut agents = [(); 2].map(|()| AgentProcess::prepare(&[], &cluster.table("logs.{id}")));
        preload(&agents[0], ["shared"]);
        let dirs = agents.each_ref().map(|agent| agent.path("data"));
        assert!(Command::new("cp").arg("-a").args(dirs).status().unwrap().success());
        let mut expected = vec!["shared".to_owned()];
        for (agent, prefix) in agents.iter_mut().zip(["a", "b"]) {
            preload(agent, numbers(prefix, 100));
            agent.restart();
            expected.extend(numbers(prefix, 100));
            cluster.wait_for(expected.len() as u64);
            lose_commits(agent);
        }
        for agent in &mut agents {
            agent.restart();
            agent.run(&["send"], "new\n");
            expected.push("new".into());
            cluster.wait_for(expected.len() as u64);
        }
        assert_eq!(cluster.payloads(), expected);
    }
}

#[test]
fn a_full_stream_pauses_and_only_what_it_refused_is_sent_after_a_kill() {
    let mut limits = json!({
        "discard": "new", "max_bytes": 100_000, "duplicate_window": SHORT_WINDOW.as_nanos() as u64
    });
    let cluster = server("", limits.clone());
    let mut agent = AgentProcess::prepare(&[], &cluster.table("logs.app"));
    // In the middle of the burst of 32, so that small ones overtake it.
    let mut records = numbers("", 100);
    records[40] = "x".repeat(95_000);
    preload(&agent, &records);
    agent.restart();
    agent.wait_for_log("maximum bytes exceeded");
    lose_commits(&mut agent);
    let early = cluster.payloads();
    assert!(early.len() > 40 && !early.contains(&records[40]), "{early:?}");

    limits["max_bytes"] = (-1).into();
    cluster.put_stream("UPDATE", limits);
    agent.restart();
    wait_until("the last record", || cluster.payloads().last() == records.last());
    let late = records.iter().filter(|record| !early.contains(record));
    assert!(cluster.payloads().iter().eq(early.iter().chain(late)));
}

#[test]
fn what_the_stream_loses_after_its_ack_is_sent_again() {
    let mut cluster = server("", json!({}));
    let mut agent = AgentProcess::prepare(&[], &cluster.table("logs.app"));
    let mut records = numbers("", 50);
    preload(&agent, &records);
    agent.restart();
    cluster.wait_for(50);
    let (store, earlier) = (cluster.dir.path().join("0"), cluster.dir.path().join("earlier"));
    cluster.nodes[0].stop();
    assert!(Command::new("cp").arg("-a").args([&store, &earlier]).status().unwrap().success());
    cluster.nodes[0].start();
    let cursor = || fs::read(agent.path("data/default/forward-nats.cursor")).unwrap();
    agent.wait_for_log("forwarding goes on");
    let before = cursor();
    agent.run(&["send"], "lost\n");
    wait_until("the commit", || cursor() != before);

    cluster.nodes[0].kill();
    fs::remove_dir_all(&store).unwrap();
    fs::rename(earlier, store).unwrap();
    cluster.nodes[0].start();
    agent.wait_for_log("has lost records that it acknowledged");
    agent.run(&["send"], "new\n");
    records.extend(["lost".into(), "new".into()]);
    cluster.wait_for(52);
    assert_eq!(cluster.payloads(), records);
}

#[test]
fn what_can_never_fit_is_a_dead_letter_and_the_rest_keeps_its_order() {
    let cases = [
        ("max_payload: 2000", json!({}), "the server's max_payload, which is 2000"),
        ("", json!({ "max_msg_size": 2000 }), "the stream's max_msg_size, which is 2000"),
    ];
    for (settings, stream, reason) in cases {
        let cluster = server(settings, stream);
        let mut agent = AgentProcess::prepare(&[], &cluster.table("logs.app"));
        let mut records: Vec<_> = (1750..1850).map(|size| "x".repeat(size)).collect();
        records.push("last".into());
        preload(&agent, &records);
        agent.restart();
        wait_until("the last record", || cluster.payloads().last() == records.last());

        let (mut all, fitting) = (cluster.payloads(), cluster.count() as usize - 1);
        let letters = agent.run(&["read", "--queue", "default-dead-letters"], "");
        all.splice(fitting..fitting, letters.lines().map(String::from));
        assert!(all == records && (1..100).contains(&fitting), "{fitting} fit");
        let letters =
            agent.run(&["read", "--queue", "default-dead-letters", "--format", "json"], "");
        assert!(letters.contains(&format!("2001 bytes are above {reason}")));
        assert!(!agent.log().contains("pauses"), "{}", agent.log());
    }
}

#[test]
fn metadata_beyond_the_limit_for_headers_is_a_dead_letter() {
    let cluster = server("", json!({}));
    let mut agent = AgentProcess::prepare(&[], &cluster.table("logs.app"));
    let value = "v".repeat(70_000);
    preload(&agent, [NewRecord::new("wide").with_meta(&[("key", &value)]), NewRecord::new("next")]);
    agent.restart();
    cluster.wait_for(1);
    assert_eq!(cluster.payloads(), ["next"]);
    assert_eq!(agent.run(&["read", "--queue", "default-dead-letters"], ""), "wide\n");
}

#[test]
fn a_gap_is_one_message_also_after_lost_commits() {
    let cluster = server("", json!({ "duplicate_window": SHORT_WINDOW.as_nanos() as u64 }));
    let mut agent = AgentProcess::prepare(&[], &cluster.table("logs.app"));
    let small = QueueConfig {
        max_size: 256 << 10,
        when_full: WhenFull::DropOldest,
        compress: false,
        ..Default::default()
    };
    let queue = queue_of(&agent, small);
    drop(block_on(queue.consumer("forward-nats")).unwrap());
    for _ in 0..20 {
        block_on(queue.append(["x".repeat(30_000)])).unwrap();
    }
    block_on(queue.close()).unwrap();
    let first = queue.status().first_offset;
    agent.restart();
    cluster.wait_for(1 + 20 - first);
    lose_commits(&mut agent);
    agent.restart();
    agent.run(&["send"], "new\n");
    wait_until("the new record", || cluster.payloads().last().unwrap() == "new");

    let messages = cluster.messages();
    assert_eq!(header(&messages[0], "Ackline-Gap"), Some(&*format!("0-{} dropped", first - 1)));
    assert_eq!(messages.len() as u64, 1 + 21 - first);
}

#[test]
fn a_missing_stream_pauses_at_the_start_and_later() {
    let cluster = Cluster::start(1, "");
    let agent = AgentProcess::start(&[], &cluster.table("logs.app"));
    agent.run(&["send"], "a\n");
    agent.wait_for_log("no stream captures logs.app");
    cluster.put_stream("CREATE", json!({}));
    agent.wait_for_log("forwarding goes on");
    assert_eq!(cluster.payloads(), ["a"]);

    cluster.ask(&format!("STREAM.DELETE.{STREAM}"), &Value::Null);
    agent.run(&["send"], "b\n");
    agent.wait_for_log("it is gone or has no leader");
    cluster.put_stream("CREATE", json!({}));
    cluster.wait_for(2);
    assert_eq!(cluster.payloads(), ["a", "b"]);
}
