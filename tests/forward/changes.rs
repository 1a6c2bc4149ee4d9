//! A stream that is changed, purged, made anew or cut off under a running forwarder.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, STREAM};
use crate::process::{AgentProcess, free_address, wait_until};
use crate::steps::{SHORT_WINDOW, forward, lose_commits, numbers, server};

#[test]
fn an_ack_from_another_domain_counts_for_nothing() {
    let link = free_address();
    let mut hub = Cluster::in_domain("hub", &format!("leafnodes {{ listen: {link:?} }}"));
    hub.put_stream("CREATE", json!({}));
    let remotes = format!("leafnodes {{ remotes: [{{ url: \"nats://{link}\" }}] }}");
    let edge = Cluster::in_domain("edge", &remotes);
    edge.put_stream("CREATE", json!({}));
    let agent = AgentProcess::start(&[], &(edge.table("logs.app") + "domain = 'hub'"));
    forward(&agent, "a\n");

    hub.nodes[0].stop();
    agent.run(&["send"], "b\n");
    edge.wait_for(2);
    hub.nodes[0].start();
    forward(&agent, "c\n");
    assert_eq!(hub.payloads(), ["a", "b", "c"]);
}

#[test]
fn a_raised_limit_is_noticed_before_a_record_becomes_a_dead_letter() {
    let large = "x".repeat(5000);
    let cluster = server("", json!({ "max_msg_size": 1000 }));
    let agent = AgentProcess::start(&[], &cluster.table("logs.app"));
    forward(&agent, "a\n");
    cluster.put_stream("UPDATE", json!({ "max_msg_size": 10_000 }));
    forward(&agent, &large);
    assert_eq!(cluster.payloads(), ["a", &large]);

    let cluster = server("max_payload: 2000", json!({}));
    let agent = AgentProcess::start(&[], &cluster.table("logs.app"));
    forward(&agent, "a\n");
    let file = cluster.dir.path().join("0.conf");
    let settings = fs::read_to_string(&file).unwrap();
    fs::write(&file, settings.replace("max_payload: 2000", "max_payload: 10000")).unwrap();
    cluster.nodes[0].process.as_ref().unwrap().signal(Signal::HUP);
    wait_until("the reload", || {
        fs::read_to_string(file.with_extension("log")).unwrap().contains("Reloaded server")
    });
    forward(&agent, &large);
    assert_eq!(cluster.payloads(), ["a", &large]);
}

#[test]
fn a_wiped_stream_is_refilled_also_if_the_forwarder_was_down() {
    let mut cluster = server("", json!({}));
    let mut agent = AgentProcess::start(&[], &cluster.table("logs.app"));
    forward(&agent, "a\nb\n");
    for is_down in [false, true] {
        if is_down {
            forward(&agent, "");
            agent.stop();
        }
        cluster.nodes[0].kill();
        fs::remove_dir_all(cluster.dir.path().join("0")).unwrap();
        cluster.nodes[0].start();
        cluster.put_stream("CREATE", json!({}));
        if is_down {
            agent.restart();
        }
        cluster.wait_for(2);
        assert_eq!(cluster.payloads(), ["a", "b"]);
    }
}

#[test]
fn a_refill_that_a_purged_stream_takes_for_duplicates_is_logged() {
    let cluster = server("", json!({}));
    let agent = AgentProcess::start(&[], &cluster.table("logs.app"));
    forward(&agent, "a\n");
    cluster.ask(&format!("STREAM.PURGE.{STREAM}"), &Value::Null);
    agent.run(&["consumer", "seek", "forward-nats", "start"], "");
    agent.wait_for_log("duplicates of messages that it has deleted");
}

#[test]
fn a_lost_commit_repeats_nothing_in_a_stream_made_anew_just_before() {
    let config = json!({ "duplicate_window": SHORT_WINDOW.as_nanos() as u64 });
    let cluster = server("", config.clone());
    let mut agent = AgentProcess::start(&[], &cluster.table("logs.app"));
    // Bursts of 1, 2 and 4, so that the next is of 8, and ends past the old stream's last sequence.
    forward(&agent, &"old\n".repeat(7));
    cluster.ask(&format!("STREAM.DELETE.{STREAM}"), &Value::Null);
    cluster.put_stream("CREATE", config);
    let mut records = numbers("", 8);
    forward(&agent, &(records.join("\n") + "\n"));
    lose_commits(&mut agent);
    agent.restart();
    forward(&agent, "new\n");
    records.push("new".into());
    assert_eq!(cluster.payloads(), records);
}
