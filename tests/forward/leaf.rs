//! Large records, and a stream beyond a leaf node.

use async_nats::ConnectOptions;
use serde_json::{Value, json};

use crate::cluster::{Cluster, STREAM};
use crate::leaf_link::LeafLink;
use crate::process::{AgentProcess, free_address, wait_until};
use crate::steps::{SHORT_WINDOW, forward, lose_commits, numbers, preload, restart_with};

/// The servers' default `max_payload`.
const MIB: usize = 1 << 20;

/// `basic` has the permissions that every forwarder needs, and `reader` has the optional ones too.
const USERS: &str = r#"authorization { users: [
    { user: admin, password: secret }
    { user: basic, password: secret, permissions: { subscribe: "_INBOX.>", publish: [
        "logs.app", "$JS.hub.API.STREAM.NAMES", "$JS.hub.API.STREAM.INFO.LOGS",
        "$JS.hub.API.STREAM.MSG.GET.LOGS"
    ] } }
    { user: reader, password: secret, permissions: { subscribe: "_INBOX.>", publish: [
        "logs.app", "$JS.hub.API.STREAM.NAMES", "$JS.hub.API.STREAM.INFO.LOGS",
        "$JS.hub.API.STREAM.MSG.GET.LOGS", "$JS.hub.API.CONSUMER.CREATE.LOGS",
        "$JS.hub.API.CONSUMER.MSG.NEXT.LOGS.*", "$JS.hub.API.CONSUMER.DELETE.LOGS.*"
    ] } }
] }"#;

struct Network {
    hub: Cluster,
    leaf: Cluster,
    link: LeafLink,
}

impl Network {
    /// The stream forgets message ids at once, so that only reading back prevents a second copy.
    fn start(leaf_limit: usize, retention: &str) -> Self {
        let port = free_address();
        let link = LeafLink::start(port.clone(), MIB, leaf_limit);
        // Otherwise the leaf learns the hub's own port, and reconnects past the relay.
        let listen = format!("leafnodes {{ listen: {port:?}, advertise: {:?} }}", link.address);
        let hub = Cluster::in_domain("hub", &listen);
        let window = SHORT_WINDOW.as_nanos() as u64;
        hub.put_stream("CREATE", json!({ "duplicate_window": window, "retention": retention }));
        let remotes = format!("leafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}", link.address);
        let settings = format!("max_payload: {leaf_limit}\n{remotes}\n{USERS}");
        let mut leaf = Cluster::in_domain("edge", &settings);
        leaf.options = ConnectOptions::with_user_and_password("admin".into(), "secret".into());
        Self { hub, leaf, link }
    }

    fn table(&self, user: &str) -> String {
        let login = format!("domain = 'hub'\nuser = '{user}'\npassword = 'secret'");
        self.leaf.table("logs.app") + &login
    }

    #[track_caller]
    fn assert_stored(&self, expected: &[impl AsRef<str>]) {
        let stored = self.hub.payloads();
        let starts: Vec<_> = stored.iter().map(|payload| format!("{payload:.8}")).collect();
        assert!(stored.iter().eq(expected.iter().map(AsRef::as_ref)), "{starts:?}");
    }
}

/// It fits `max_payload`, but not in base64.
fn large() -> String {
    "x".repeat(800_000)
}

fn errors(agent: &AgentProcess) -> u64 {
    let status: Value = serde_json::from_str(&agent.run(&["status", "--json"], "")).unwrap();
    status["forwarders"][0]["errors"].as_u64().unwrap()
}

#[test]
fn a_burst_with_large_records_is_read_back_by_its_headers() {
    let mut network = Network::start(MIB, "limits");
    let mut agent = AgentProcess::prepare(&[], &network.table("reader"));
    // The last burst begins at 511, and takes more than one page to read.
    let mut records = numbers("", 900);
    (records[600], records[899]) = (large(), large());
    preload(&agent, &records);
    agent.restart();
    network.hub.wait_for(900);
    lose_commits(&mut agent);
    agent.restart();
    forward(&agent, &large());
    assert_eq!(network.link.drops(), 1);

    // The check of the last acknowledged message has to read a large one too.
    network.leaf.nodes[0].stop();
    network.leaf.nodes[0].start();
    forward(&agent, "new\n");
    assert_eq!(network.hub.info()["state"]["consumer_count"], 0);
    records.extend([large(), "new".into()]);
    network.assert_stored(&records);
    assert_eq!(network.link.drops(), 1);
}

#[test]
fn reading_headers_passes_anothers_large_message_and_takes_none_from_a_consumer() {
    let network = Network::start(MIB, "interest");
    let config = json!({ "durable_name": "c", "ack_policy": "explicit" });
    let create = format!("CONSUMER.DURABLE.CREATE.{STREAM}.c");
    network.hub.ask(&create, &json!({ "stream_name": STREAM, "config": config }));
    let mut agents = [(); 2].map(|()| AgentProcess::start(&[], &network.table("reader")));
    forward(&agents[0], "a\nb\n");
    forward(&agents[1], &large());
    lose_commits(&mut agents[0]);
    agents[0].restart();
    forward(&agents[0], "c\n");
    let sequences = network.hub.info()["state"].take();
    assert_eq!((&sequences["messages"], &sequences["last_seq"]), (&json!(4), &json!(4)));
}

#[test]
fn the_basic_permissions_are_enough_for_a_clean_restart_and_an_outage() {
    let mut network = Network::start(MIB, "limits");
    let mut agent = AgentProcess::start(&[], &network.table("basic"));
    forward(&agent, &large());
    assert!(agent.stop().success());
    // Its first failure shows that the forwarder has opened the queue, with nothing in doubt.
    network.leaf.nodes[0].stop();
    agent.restart();
    wait_until("the first try", || errors(&agent) > 0);
    network.leaf.nodes[0].start();
    forward(&agent, &large());
    assert_eq!(network.link.drops(), 0);

    network.hub.nodes[0].stop();
    let before = errors(&agent);
    agent.run(&["send"], "a\n");
    wait_until("the pause", || errors(&agent) > before);
    network.hub.nodes[0].start();
    forward(&agent, "b\n");
    network.assert_stored(&[&large(), &large(), "a", "b"]);
    assert_eq!(network.link.drops(), 1);
}

#[test]
fn a_large_record_in_doubt_pauses_a_user_who_may_not_read_headers_and_spares_the_link() {
    let network = Network::start(MIB, "limits");
    let mut agent = AgentProcess::start(&[], &network.table("basic"));
    forward(&agent, &large());
    lose_commits(&mut agent);
    agent.restart();
    agent.wait_for_log("too large to read back");
    let before = errors(&agent);
    wait_until("two more tries", || errors(&agent) >= before + 2);
    assert_eq!(network.link.drops(), 1);

    restart_with(&mut agent, &network.table("reader"));
    forward(&agent, "new\n");
    network.assert_stored(&[&large(), "new"]);
}

#[test]
fn a_record_above_the_hubs_limit_pauses_and_says_so_until_the_stream_has_that_limit() {
    let network = Network::start(4 * MIB, "limits");
    let agent = AgentProcess::start(&[], &network.table("basic"));
    forward(&agent, "a\n");
    agent.run(&["send"], &"x".repeat(2 * MIB));
    agent.wait_for_log("above the hub's max_payload");
    let before = errors(&agent);
    wait_until("two more tries", || errors(&agent) >= before + 2);
    assert_eq!(network.link.drops(), 1);

    let window = SHORT_WINDOW.as_nanos() as u64;
    network.hub.put_stream("UPDATE", json!({ "duplicate_window": window, "max_msg_size": MIB }));
    forward(&agent, "b\n");
    network.assert_stored(&["a", "b"]);
    assert_eq!(agent.run(&["read", "--queue", "default-dead-letters"], "").len(), 2 * MIB + 1);
}
