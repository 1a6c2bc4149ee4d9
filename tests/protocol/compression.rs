//! What travels compressed, and what a peer that knows nothing of that gets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ackline::transport::{Code, Headers, Inbound, Reply, Requests, Service, Status, Transport};
use ackline::transports::loopback::LoopbackTransport;
use ackline::{Client, NewRecord, Query, ReadError, SessionConfig, async_trait};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;

use crate::lab::{Lab, SECOND};
use crate::logs;
use crate::script::Script;
use crate::wire::{Initialize, Response, response};

/// A link between hosts, which counts its bytes.
#[derive(Clone)]
struct Metered {
    inner: LoopbackTransport,
    bytes: Arc<AtomicUsize>,
    /// Changes each request after the first.
    tamper: fn(Bytes) -> Bytes,
}

#[async_trait]
impl Transport for Metered {
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        let (bytes, tamper) = (self.bytes.clone(), self.tamper);
        let count = move |message: &Bytes| _ = bytes.fetch_add(message.len(), Relaxed);
        let requests =
            requests.enumerate().map(move |(index, it)| if index > 0 { tamper(it) } else { it });
        let reply = self.inner.call(path, requests.inspect(count.clone()).boxed()).await?;
        Ok(Reply { messages: reply.messages.inspect_ok(count).boxed(), ..reply })
    }
}

fn metered(lab: &Lab) -> Metered {
    Metered { inner: lab.agent.transport(), bytes: Arc::default(), tamper: |request| request }
}

fn backlog() -> (Vec<String>, usize) {
    let lines: Vec<_> = logs::lines(1).take(10_000).collect();
    let bytes = lines.iter().map(|line| line.len() + 1).sum();
    (lines, bytes)
}

/// Returns the bytes that it took.
fn send(lab: &mut Lab, lines: &[String], config: SessionConfig) -> usize {
    let link = metered(lab);
    let sender = lab.sender_on(link.clone(), config);
    lines.iter().for_each(|line| drop(sender.try_feed(line).unwrap()));
    lab.finish(sender.flush()).unwrap();
    link.bytes.load(Relaxed)
}

fn read(lab: &mut Lab, lines: &[String]) -> usize {
    let link = metered(lab);
    let client = Client::new(link.clone(), lab.clock.clone());
    let reader = lab.now(client.reader("default", None)).unwrap().up_to_present();
    let payloads = reader.map_ok(|entry| entry.stored().unwrap().payload_bytes());
    let mut all = std::pin::pin!(payloads.try_collect::<Vec<_>>());
    // Threads decompress a backlog, and the lab's clock must not run away from them.
    let found = loop {
        match lab.try_now(all.as_mut()) {
            Some(found) => break found.unwrap(),
            None => std::thread::yield_now(),
        }
    };
    assert!(found == lines);
    link.bytes.load(Relaxed)
}

#[test]
fn a_backlog_travels_in_a_fifth_of_its_size_both_ways_packed_or_not() {
    let (mut lab, (lines, bytes)) = (Lab::new(), backlog());
    assert!(send(&mut lab, &lines, SessionConfig::default()) * 5 <= bytes);
    assert!(read(&mut lab, &lines) * 5 <= bytes);
    lab.pass(60 * SECOND);
    assert!(read(&mut lab, &lines) * 7 <= bytes);
}

#[test]
fn lines_that_came_one_at_a_time_are_read_in_a_fifth_of_their_size() {
    let (mut lab, (lines, bytes)) = (Lab::new(), backlog());
    let queue = lab.queue("default");
    for line in &lines {
        lab.now(queue.append([NewRecord::new(line).with_meta(&[("_host", "web-1")])])).unwrap();
    }
    assert!(read(&mut lab, &lines) * 5 <= bytes);
}

#[test]
fn a_batch_is_compressed_whichever_part_of_it_is_random() {
    let (mut random, (lines, _)) = (fastrand::Rng::with_seed(1), backlog());
    for at in (0..1000).step_by(125) {
        let mut lines = lines[..1000].to_vec();
        lines.insert(at, (0..8000).map(|_| random.alphanumeric()).collect());
        assert!(send(&mut Lab::new(), &lines, SessionConfig::default()) < 40_000, "at {at}");
    }
}

#[test]
fn either_side_can_turn_it_off() {
    let (lines, bytes) = backlog();
    let off = SessionConfig { compress: false, ..SessionConfig::default() };
    assert!(send(&mut Lab::new(), &lines, off) > bytes);
    let mut lab = Lab::with(|config| config.queue.compress = false);
    assert!(send(&mut lab, &lines, SessionConfig::default()) > bytes);
    assert!(read(&mut lab, &lines) > bytes);
}

#[test]
fn an_agent_that_does_not_offer_it_gets_plain_batches() {
    let mut script = Script::new(None);
    let link = Metered { inner: script.transport.clone(), ..metered(&script.lab) };
    let sender = script.lab.sender_on(link, SessionConfig::default());
    backlog().0[..1000].iter().for_each(|line| drop(sender.try_feed(line).unwrap()));
    script.answer();
    script.initialize("id", 0, None, "");
    assert_eq!(script.numbers().len(), 1000);
}

struct Locality(bool);

impl Headers for Locality {
    fn get(&self, _: &str) -> Option<&[u8]> {
        None
    }

    fn is_local(&self) -> bool {
        self.0
    }
}

#[test]
fn an_agent_offers_it_only_to_a_client_on_another_machine() {
    for is_local in [false, true] {
        let mut lab = Lab::new();
        let hello = Initialize { seen: Some(Default::default()), ..Default::default() };
        let requests = stream::iter([Ok(Inbound::Message(hello.into()))]).boxed();
        let path = "/NUnifiedAgentProto.UnifiedAgentService/Session";
        let reply = lab.agent.agent().call_for_body(path, &Locality(is_local), requests);
        let body: Vec<Bytes> = lab.now(reply.messages.try_collect()).unwrap();
        let answer = Response::decode(&body.concat()[5..]).unwrap().response;
        let Some(response::Response::Initialized(answer)) = answer else { panic!("{answer:?}") };
        assert_eq!(answer.accepts_compressed, !is_local);
    }
}

#[derive(prost::Message)]
struct CompressedRequest {
    #[prost(message, tag = "1000")]
    batch: Option<Compressed>,
}

#[derive(prost::Message)]
struct Compressed {
    #[prost(uint32, tag = "1")]
    len: u32,
    #[prost(bytes = "vec", tag = "2")]
    data: Vec<u8>,
}

#[test]
fn a_batch_that_unpacks_to_too_much_or_lies_about_it_is_refused() {
    fn zeros(len: u32) -> Bytes {
        let data = zstd::bulk::compress(&vec![0; 20 << 20], 1).unwrap();
        CompressedRequest { batch: Some(Compressed { len, data }) }.encode_to_vec().into()
    }
    let tampers: [fn(Bytes) -> Bytes; 2] = [|_| zeros(20 << 20), |_| zeros(100_000)];
    for (tamper, cause) in tampers.into_iter().zip(["above the limit", "not of the stated size"]) {
        let mut lab = Lab::new();
        let sender = lab.sender_on(Metered { tamper, ..metered(&lab) }, SessionConfig::default());
        drop(sender.try_feed("record").unwrap());
        lab.settle();
        assert!(format!("{:?}", sender.state()).contains(cause), "{:?}", sender.state());
        assert!(lab.stored().is_empty());
    }
}

/// Answers a read as the release without queries does.
struct Released;

#[async_trait]
impl Transport for Released {
    async fn call(&self, _: &'static str, _: Requests) -> Result<Reply, Status> {
        let opened = Bytes::from_static(b"\x0a\x02\x18\x05");
        Ok(Reply { max_request_size: None, messages: stream::iter([Ok(opened)]).boxed() })
    }
}

#[test]
fn an_agent_that_would_ignore_a_query_is_not_believed() {
    let mut lab = Lab::new();
    let client = Client::new(Released, lab.clock.clone());
    assert_eq!(lab.now(client.reader("q", None)).unwrap().end_at_open(), 5);
    let error = lab.now(client.query("q", Query::default())).unwrap_err();
    assert!(matches!(error, ReadError::Agent(status) if status.code() == Code::Unimplemented));
}

#[test]
fn rules_see_into_compressed_batches_and_a_resend_stores_nothing_twice() {
    let mut lab = Lab::with(|config| {
        (config.queue.redact, config.queue.drop) =
            (vec![r"10\.0\.3\.\d+".into()], vec!["INFO".into()]);
    });
    let meta = [("peer".into(), "10.0.3.1".into())].into();
    let (sender, lines) =
        (lab.sender_on(metered(&lab), SessionConfig { meta, ..Default::default() }), backlog().0);
    lab.agent.hold_acks(true);
    lines.iter().chain([&"INFO".into()]).for_each(|line| drop(sender.try_feed(line).unwrap()));
    lab.pass(SECOND);
    lab.agent.hold_acks(false);
    lab.agent.restart().unwrap();
    lab.finish(sender.flush()).unwrap();
    let stored = lab.stored();
    assert_eq!(stored.len(), lines.iter().filter(|line| line.contains("WARN")).count());
    assert!(stored.iter().all(|line| !line.contains("10.0.3.")) && sender.counters().in_doubt == 0);
    assert_eq!(lab.agent.stored("default")[0].meta_value("peer"), Some("[REDACTED]"));
}
