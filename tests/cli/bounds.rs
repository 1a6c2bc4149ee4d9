//! Memory, threads and descriptors under a crowd.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use ackline::agent::{Agent, AgentConfig};
use ackline::transport::{Inbound, Service};
use ackline::transports::h2::{H2Transport, Smol};
use ackline::{Client, Session, SessionConfig};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::process::{AgentProcess, Running, TRANSPORTS, wait_until};

const SESSION: &str = "/NUnifiedAgentProto.UnifiedAgentService/Session";
const INITIALIZE_V1: Bytes = Bytes::from_static(b"\x0a\x02\x20\x01");
const ONE_RECORD: Bytes = Bytes::from_static(b"\x12\x06\x08\x01\xa2\x06\x01r");
const MAX_KIB: u64 = 256 << 10;

fn transport(agent: &AgentProcess) -> H2Transport<Smol> {
    H2Transport::new(Smol, agent.address.parse().unwrap())
}

#[test]
fn a_thousand_sessions_at_once_and_a_stuck_reader_on_their_backlog_stay_bounded() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let record = Arc::new(vec![7; 600_000]);
    for name in TRANSPORTS {
        let agent = AgentProcess::start(&["--transport", name], "compress = false");
        smol::block_on(async {
            let start = |_| {
                let (sender, session) =
                    Session::new(transport(&agent), Smol, SessionConfig::default());
                (sender, smol::spawn(session))
            };
            let sessions: Vec<_> = (0..1000).map(start).collect();
            future::try_join_all(sessions.iter().map(|(sender, _)| sender.send("hello")))
                .await
                .unwrap();
            let mut stuck =
                Client::new(transport(&agent), Smol).consumer("default", "stuck").await.unwrap();
            stuck.try_next().await.unwrap();
            future::try_join_all(sessions.iter().map(|(sender, _)| sender.send(&**record)))
                .await
                .unwrap();
            let closing = sessions.iter().map(|(sender, _)| sender.close(Duration::from_secs(60)));
            future::try_join_all(closing).await.unwrap();
        });
        let process = agent.running();
        println!("{name}: {} KiB at the peak", process.status_field("VmHWM"));
        assert!(process.status_field("VmHWM") < MAX_KIB && process.status_field("Threads") < 50);
        let descriptors =
            || std::fs::read_dir(format!("/proc/{}/fd", process.0.id())).unwrap().count();
        wait_until("descriptors to be closed", || descriptors() < 40);
    }
}

#[test]
fn a_hundred_thousand_past_sessions_stay_bounded() {
    let mut process = AgentProcess::prepare(&[], "");
    smol::block_on(async {
        let config = AgentConfig { data_directory: process.path("data"), ..AgentConfig::default() };
        let agent = Agent::open(config, Smol).await.unwrap();
        let session = |_| {
            let requests = stream::iter(
                [INITIALIZE_V1, ONE_RECORD].map(|message| Ok(Inbound::Message(message))),
            );
            agent.call(SESSION, requests.boxed()).messages.try_for_each(|_| future::ok(()))
        };
        stream::iter(0..100_000).map(Ok).try_for_each_concurrent(1000, session).await.unwrap();
        agent.shutdown().await;
    });
    process.restart();
    // More than a segment, so that all of them are carried forward.
    process.run(&["send"], &("x".repeat(1_000_000) + "\n").repeat(70));
    assert!(process.queue_files("seg").len() > 1);
    println!("{} KiB at the peak", process.running().status_field("VmHWM"));
    assert!(process.running().status_field("VmHWM") < MAX_KIB);
}

#[test]
fn twenty_readers_that_stall_on_large_records_share_one_budget() {
    for name in TRANSPORTS {
        let agent = AgentProcess::start(&["--transport", name], "compress = false");
        smol::block_on(async {
            let config = SessionConfig { max_record_bytes: 16 << 20, ..SessionConfig::default() };
            let (sender, session) = Session::new(transport(&agent), Smol, config);
            let _session = smol::spawn(session);
            for _ in 0..3 {
                sender.send(vec![7; 16_000_000]).await.unwrap();
            }
            let client = Client::new(transport(&agent), Smol);
            let mut stalled = Vec::new();
            for _ in 0..20 {
                let mut reader = client.reader("default", None).await.unwrap();
                reader.try_next().await.unwrap();
                stalled.push(reader);
            }
            assert_eq!(
                stalled.remove(0).up_to_present().try_collect::<Vec<_>>().await.unwrap().len(),
                2
            );
        });
        let peak = agent.running().status_field("VmHWM");
        assert!(peak < 200 << 10, "{name}: {peak} KiB");
    }
}

#[test]
fn a_thousand_queues_work_after_a_restart_under_a_limit_of_256_descriptors() {
    let agent = AgentProcess::prepare(&[], "");
    let start = || {
        let mut command = Command::new("prlimit");
        command
            .args(["--nofile=256:256", env!("CARGO_BIN_EXE_ackline"), "agent"])
            .args(&agent.args);
        let process = Running::spawn(command.current_dir(agent.dir.path()).stderr(Stdio::null()));
        wait_until("the agent to listen", || TcpStream::connect(&agent.address).is_ok());
        process
    };
    let push = |n| {
        let url = format!("http://{}/api/v1/queues/q{n}/messages", agent.http_address);
        ureq::post(url).content_type("text/plain").send("a\n").unwrap();
    };
    let process = start();
    (0..1000).for_each(push);
    drop(process);

    let _process = start();
    [0, 999].into_iter().for_each(push);
    assert_eq!(agent.run(&["read", "--queue", "q999"], ""), "a\na\n");
    ureq::get(format!("http://{}/health", agent.http_address)).call().unwrap();
}
