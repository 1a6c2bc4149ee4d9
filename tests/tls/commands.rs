//! The other commands that talk to an agent, and a forwarder.

use std::fs;

use v_queue::queue::Queue;
use v_queue::record::{Mode, MsgType};

use crate::assert_has;
use crate::pki::{IDENTIFY, MUTUAL, TRUST, call, start};
use crate::process::{AgentProcess, TRANSPORTS, failed, succeeded, wait_until};

#[test]
fn import_status_and_consumer_need_and_take_a_client_certificate() {
    for client in TRANSPORTS {
        let (agent, _) = start("h2", MUTUAL);
        fs::create_dir(agent.path("old")).unwrap();
        let old = Queue::new(agent.path("old").to_str().unwrap(), "q", Mode::ReadWrite);
        old.unwrap().push(b"one", MsgType::String).unwrap();
        let check = |command: &str| {
            let with = |flags| call(&agent, &format!("{command} --transport {client} {flags}"), "");
            assert_has(&failed(with(TRUST)), "requires a client certificate");
            succeeded(with(IDENTIFY))
        };
        check("import old");
        assert_eq!(check("read --queue q --consumer indexer"), "one\n");
        check("consumer seek indexer start --queue q");
        assert_eq!(check("read --queue q --consumer indexer"), "one\n");
        assert_has(&check("status"), "indexer");
        check("consumer delete indexer --queue q");
        assert!(!check("status --json").contains("indexer"));
    }
}

#[test]
fn a_forwarder_shows_its_client_certificate() {
    let (center, _) = start("tonic", MUTUAL);
    let [ca, certificate, key] =
        ["ca.pem", "client.pem", "client.key"].map(|name| center.path(name));
    let table = format!(
        "[[forward]]\nqueue = 'default'\nagent = '{}'\n\
         tls = {{ ca = {ca:?}, certificate = {certificate:?}, key = {key:?} }}",
        center.address
    );
    let edge = AgentProcess::start(&[], &table);
    edge.run(&["send"], "one\n");
    wait_until("the record", || call(&center, &format!("read {IDENTIFY}"), "").stdout == b"one\n");
}
