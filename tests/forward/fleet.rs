//! Several agents under load, and a three-node cluster that fails.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ackline::transports::h2::{H2Transport, Smol};
use ackline::{Session, SessionConfig};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Node, header};
use crate::process::{AgentProcess, wait_until};

const MAX_ROUNDS: u64 = 3_000;
const RECORDS_PER_ROUND: [u64; 4] = [50, 5, 5, 1];

/// Sends until told to stop, and returns how many records were acknowledged.
fn produce(host: usize, address: &str, stop: &AtomicBool) -> u64 {
    let transport = H2Transport::new(Smol, address.parse().unwrap());
    let (sender, session) = Session::new(transport, Smol, SessionConfig::default());
    let _session = smol::spawn(session);
    smol::block_on(async {
        let mut sent = 0;
        for _ in (0..MAX_ROUNDS).take_while(|_| !stop.load(Ordering::Relaxed)) {
            for number in sent..sent + RECORDS_PER_ROUND[host] {
                sender.feed(format!("{host} {number}")).await.unwrap();
            }
            sent += RECORDS_PER_ROUND[host];
            smol::Timer::after(Duration::from_millis(50)).await;
        }
        sender.close(Duration::from_secs(60)).await.unwrap();
        sent
    })
}

#[test]
fn every_record_arrives_once_through_a_dead_leader_a_stopped_cluster_and_a_killed_agent() {
    let mut cluster = Cluster::start(3, "");
    cluster.put_stream("CREATE", json!({}));
    // Two share a subject, and the last keeps its order at any price.
    let tables = [
        cluster.table("logs.{id}"),
        cluster.table("logs.shared"),
        cluster.table("logs.shared"),
        cluster.table("logs.{id}") + "max_in_flight = 1",
    ];
    let mut agents = tables.map(|table| AgentProcess::start(&[], &table));
    let stop = AtomicBool::new(false);
    let sent: Vec<u64> = std::thread::scope(|scope| {
        let start = |(host, agent): (usize, &AgentProcess)| {
            let (address, stop) = (agent.address.clone(), &stop);
            scope.spawn(move || produce(host, &address, stop))
        };
        let producers: Vec<_> = agents.iter().enumerate().map(start).collect();
        let pauses = |agent: &AgentProcess| agent.log().matches("forwarding pauses").count();
        let all_go_on = |agents: &[AgentProcess]| {
            let goes_on = |agent: &AgentProcess| {
                let log = agent.log();
                log.rfind("forwarding goes on") >= log.rfind("forwarding pauses")
            };
            wait_until("every forwarder to go on", || agents.iter().all(goes_on));
        };
        cluster.wait_for(1_000);

        let before = agents.each_ref().map(pauses);
        cluster.nodes.iter_mut().for_each(Node::stop);
        let notices = |(agent, before)| pauses(agent) > before;
        wait_until("every forwarder to notice", || agents.iter().zip(before).all(notices));
        cluster.nodes.iter_mut().for_each(Node::start);
        all_go_on(&agents);
        wait_until("the replicas to catch up", || {
            let replicas = cluster.info()["cluster"]["replicas"].take();
            let is_current = |one: &Value| one["current"] == true;
            replicas
                .as_array()
                .is_some_and(|all| all.iter().filter(|one| is_current(one)).count() == 2)
        });

        // An election can end before an ack is overdue, so a forwarder need not pause for it.
        let leader = cluster.leader();
        cluster.nodes[leader].kill();
        wait_until("a new leader", || cluster.leader() != leader);
        cluster.wait_for(cluster.count() + 200);
        all_go_on(&agents);

        for host in [0, 1, 3] {
            agents[host].restart();
            cluster.wait_for(cluster.count() + 200);
        }
        stop.store(true, Ordering::Relaxed);
        producers.into_iter().map(|producer| producer.join().unwrap()).collect()
    });

    let total: u64 = sent.iter().sum();
    wait_until("every record", || cluster.count() >= total);
    agents.iter_mut().for_each(|agent| assert!(agent.stop().success()));
    let mut arrived = BTreeMap::<usize, Vec<u64>>::new();
    for message in cluster.messages() {
        let (host, number) =
            std::str::from_utf8(&message.payload).unwrap().split_once(' ').unwrap();
        assert_eq!(header(&message, "Ackline-Offset"), Some(number));
        arrived.entry(host.parse().unwrap()).or_default().push(number.parse().unwrap());
    }
    assert!(arrived[&3].is_sorted(), "one message at a time keeps the order");
    for (host, mut numbers) in arrived {
        let overtaken = numbers.windows(2).filter(|pair| pair[0] > pair[1]).count();
        println!("host {host}: {} records, {overtaken} steps back", numbers.len());
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..sent[host]), "host {host}: {}", agents[host].log());
    }
}
