//! Our side: the agent as a process, with default settings, on each transport.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::time::{Duration, Instant};

use ackline::{Client, Entry};
use futures::executor::block_on;
use futures::future::join_all;
use futures::{FutureExt, TryStreamExt};

use crate::process::{AgentProcess, TRANSPORTS};
use crate::support::{LATENCY_SAMPLES, Stack, payloads, per_second};
use crate::{Figures, RECORD_BYTES};

const RECORDS: usize = 4_000_000;
const HTTP_RECORDS: usize = 1_000_000;
const HTTP_PAGE: usize = 10_000;
const COMMIT_EVERY: u64 = 50_000;
const CROWD: usize = 100;
const CROWD_TIME: Duration = Duration::from_secs(3);

struct Subject {
    name: &'static str,
    agent: AgentProcess,
    stack: Stack,
}

#[derive(serde::Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
}

#[derive(serde::Deserialize)]
struct Message<'a> {
    raw_bytes: &'a str,
}

fn subjects() -> impl Iterator<Item = Subject> {
    TRANSPORTS.into_iter().map(|name| {
        let agent = AgentProcess::start(&["--transport", name], "");
        let stack = if name == "tonic" { Stack::tonic } else { Stack::smol };
        Subject { name, stack: stack(agent.address.parse().unwrap()), agent }
    })
}

pub(crate) fn write_and_read(figures: &mut Figures) {
    for it in subjects() {
        figures.add(it.name, "write", it.stack.produce(RECORDS, RECORD_BYTES, &[]));
        it.check_count(RECORDS);
        figures.add(
            it.name,
            "read",
            per_second(RECORDS, || it.stack.run(it.consume("c", RECORDS))),
        );
        figures.add(it.name, "peak", it.mebibytes("VmHWM"));
    }
}

/// Idle memory is measured after a load, when an allocator has the most to hold on to.
pub(crate) fn http_and_idle(figures: &mut Figures) {
    for it in subjects() {
        it.stack.produce(HTTP_RECORDS, RECORD_BYTES, &[]);
        it.stack.run(it.consume("c", HTTP_RECORDS));
        figures.add(it.name, "http", per_second(HTTP_RECORDS, || it.poll_over_http()));
        figures.add(it.name, "http peak", it.mebibytes("VmHWM"));
        std::thread::sleep(Duration::from_secs(4));
        let ticks = it.cpu_ticks();
        std::thread::sleep(Duration::from_secs(1));
        figures.add(it.name, "idle", it.mebibytes("VmRSS"));
        figures.add(it.name, "idle ticks", (it.cpu_ticks() - ticks) as f64);
    }
}

pub(crate) fn send(figures: &mut Figures) {
    let input = tempfile::NamedTempFile::new().unwrap();
    let mut lines = BufWriter::new(File::create(&input).unwrap());
    payloads(RECORD_BYTES)
        .take(RECORDS)
        .for_each(|line| lines.write_all(&[line, b"\n"].concat()).unwrap());
    lines.into_inner().unwrap().sync_all().unwrap();
    for it in subjects() {
        let args = ["send", "--transport", it.name, input.path().to_str().unwrap()];
        figures.add(it.name, "send", per_second(RECORDS, || drop(it.agent.run(&args, ""))));
        it.check_count(RECORDS);
    }
}

pub(crate) fn latency(figures: &mut Figures) {
    for it in subjects() {
        figures.add_latency(it.name, it.stack.latency());
        it.check_count(LATENCY_SAMPLES);
    }
}

/// Each producer feeds as fast as it can. The rate counts what is acknowledged within the time.
pub(crate) fn crowd(figures: &mut Figures) {
    for it in subjects() {
        let senders: Vec<_> = (0..CROWD).map(|_| it.stack.sender()).collect();
        let feed = async |sender: ackline::Sender| {
            let mut payloads = payloads(RECORD_BYTES);
            while sender.feed(payloads.next().unwrap()).await.is_ok() {}
        };
        let feeders = senders.clone();
        let feeding = std::thread::spawn(move || block_on(join_all(feeders.into_iter().map(feed))));
        let acknowledged = || {
            senders.iter().map(|sender| sender.counters().acknowledged.records).collect::<Vec<_>>()
        };
        // At first the producers only fill their byte budgets.
        while acknowledged().contains(&0) {
            std::thread::sleep(Duration::from_millis(50));
        }
        let (before, started) = (acknowledged(), Instant::now());
        std::thread::sleep(CROWD_TIME);
        let shares: Vec<_> = acknowledged()
            .iter()
            .zip(before)
            .map(|(after, before)| (after - before) as f64)
            .collect();
        let total: f64 = shares.iter().sum();
        figures.add(it.name, "crowd", total / started.elapsed().as_secs_f64());
        figures.add(
            it.name,
            "least share",
            shares.into_iter().fold(f64::MAX, f64::min) * CROWD as f64 / total,
        );
        block_on(join_all(senders.iter().map(|sender| sender.close(Duration::from_secs(60)))));
        feeding.join().unwrap();
        it.check_count(
            senders.iter().map(|sender| sender.counters().received.records as usize).sum(),
        );
        figures.add(it.name, "crowd peak", it.mebibytes("VmHWM"));
    }
}

/// The consumer has a thread of its own, as it would in another program.
pub(crate) fn follow(figures: &mut Figures) {
    for it in subjects() {
        let consume = it.consume("c", RECORDS);
        let following = std::thread::spawn(move || match it.name {
            "tonic" => tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(consume),
            _ => smol::block_on(consume),
        });
        it.stack.produce(1, RECORD_BYTES, &[]);
        crate::process::wait_until("the consumer", || {
            it.agent.path("data/default/c.cursor").exists()
        });
        figures.add(it.name, "followed", it.stack.produce(RECORDS - 1, RECORD_BYTES, &[]));
        following.join().unwrap();
        it.check_count(RECORDS);
    }
}

/// The same measures with one part of the data stored, and with ten.
pub(crate) fn growth(figures: &mut Figures) {
    const PART: usize = 1_000_000;
    for mut it in subjects() {
        let stages = [
            (1, ["write 1", "read 1", "peak 1", "restart 1"]),
            (10, ["write 10", "read 10", "peak 10", "restart 10"]),
        ];
        let mut stored = 0;
        for (parts, [write, read, peak, restart]) in stages {
            it.stack.produce((parts - 1) * PART - stored, RECORD_BYTES, &[]);
            figures.add(it.name, write, it.stack.produce(PART, RECORD_BYTES, &[]));
            stored = parts * PART;
            figures.add(
                it.name,
                read,
                per_second(stored, || it.stack.run(it.consume(read.replace(' ', "-"), stored))),
            );
            figures.add(it.name, peak, it.mebibytes("VmHWM"));
            let killed = Instant::now();
            it.agent.restart();
            figures.add(it.name, restart, killed.elapsed().as_secs_f64() * 1000.0);
            it.check_count(stored);
        }
    }
}

impl Subject {
    fn client(&self) -> Client {
        Client::new(self.stack.transport.clone(), self.stack.clock.clone()).waiting()
    }

    fn check_count(&self, count: usize) {
        let client = self.client();
        let end = self.stack.run(async move {
            client.reader("default", Some(u64::MAX)).await.unwrap().end_at_open()
        });
        assert_eq!(end, count as u64);
    }

    fn consume(
        &self,
        name: impl Into<String>,
        count: usize,
    ) -> futures::future::BoxFuture<'static, ()> {
        let (client, name) = (self.client(), name.into());
        let consume = async move {
            let mut consumer = client.consumer("default", name).await.unwrap();
            for number in 1..=count as u64 {
                let Some(Entry::Record(record)) = consumer.try_next().await.unwrap() else {
                    panic!("no record")
                };
                assert_eq!(record.payload().len(), RECORD_BYTES);
                if number % COMMIT_EVERY == 0 {
                    consumer.commit().await.unwrap();
                }
            }
            consumer.commit().await.unwrap();
        };
        consume.boxed()
    }

    fn poll_over_http(&self) {
        let (http, mut body) = (ureq::Agent::new_with_defaults(), String::new());
        let base =
            format!("http://{}/api/v1/queues/default/consumers/http", self.agent.http_address);
        let mut left = HTTP_RECORDS;
        while left > 0 {
            body.clear();
            let reply = http
                .get(format!("{base}/messages?max_messages={}", left.min(HTTP_PAGE)))
                .call()
                .unwrap();
            reply.into_body().into_reader().read_to_string(&mut body).unwrap();
            let page: Page = serde_json::from_str(&body).unwrap();
            assert!(
                page.messages
                    .iter()
                    .all(|message| message.raw_bytes.len() == RECORD_BYTES.div_ceil(3) * 4)
            );
            left -= page.messages.len();
            http.post(format!("{base}/commit")).send_empty().unwrap();
        }
    }

    fn mebibytes(&self, field: &str) -> f64 {
        self.agent.running().status_field(field) as f64 / 1024.0
    }

    /// User and system time, in hundredths of a second.
    fn cpu_ticks(&self) -> u64 {
        let stat =
            fs::read_to_string(format!("/proc/{}/stat", self.agent.running().0.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }
}
