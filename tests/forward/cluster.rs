//! Real NATS servers on loopback, with one stream.
#![allow(dead_code, unreachable_pub, reason = "the tests and the benchmark each use a part")]

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::{Client, ConnectOptions, Message};
use futures::StreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::process::{Running, free_address, wait_until};

pub const STREAM: &str = "LOGS";

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// For the test's own connections.
    pub options: ConnectOptions,
    pub runtime: Runtime,
    pub dir: TempDir,
}

pub struct Node {
    pub address: String,
    pub process: Option<Running>,
    config: PathBuf,
}

fn server_program() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = dirs.map(|dir| dir.join("nats-server")).find(|program| program.is_file());
    found.expect("these tests need nats-server, on PATH or in /usr/sbin")
}

impl Cluster {
    /// `settings` goes into each server's file.
    pub fn start(size: usize, settings: &str) -> Self {
        Self::launch(size, "", settings)
    }

    /// One server, which may be linked to others as a leaf node.
    pub fn in_domain(domain: &str, settings: &str) -> Self {
        Self::launch(1, domain, settings)
    }

    fn launch(size: usize, domain: &str, settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let routes: Vec<_> = (0..size).map(|_| free_address()).collect();
        let urls: Vec<_> = routes.iter().map(|route| format!("nats://{route}")).collect();
        let node = |(index, route): (usize, &String)| {
            let (address, store) = (free_address(), dir.path().join(index.to_string()));
            let mut text = format!(
                "server_name: n{index}{domain}\nlisten: {address:?}\njetstream {{ store_dir: {store:?}, domain: {domain:?} }}\n{settings}\n"
            );
            if size > 1 {
                text += &format!("cluster {{ name: test, listen: {route:?}, routes: {urls:?} }}\n");
            }
            let config = store.with_extension("conf");
            fs::write(&config, text).unwrap();
            Node { address, process: None, config }
        };
        let mut nodes: Vec<_> = routes.iter().enumerate().map(node).collect();
        nodes.iter_mut().for_each(Node::start);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { nodes, options: ConnectOptions::new(), runtime, dir }
    }

    pub fn urls(&self) -> String {
        let urls: Vec<_> =
            self.nodes.iter().map(|node| format!("nats://{}", node.address)).collect();
        urls.join(",")
    }

    /// A `[[forward]]` table for the queue `default`.
    pub fn table(&self, subject: &str) -> String {
        format!("[[forward]]\nqueue = 'default'\nnats = '{}'\nsubject = '{subject}'\n", self.urls())
    }

    pub async fn connect(&self) -> Option<Client> {
        let options = self.options.clone().request_timeout(Some(Duration::from_secs(2)));
        options.connect(self.urls().split(',').collect::<Vec<_>>()).await.ok()
    }

    /// Asks the JetStream API until it agrees.
    pub fn ask(&self, api: &str, request: &Value) -> Value {
        let mut answer = None;
        wait_until(&format!("JetStream to answer {api}"), || {
            answer = self.runtime.block_on(async {
                let (client, subject) = (self.connect().await?, format!("$JS.API.{api}"));
                let body = if request.is_null() { String::new() } else { request.to_string() };
                let reply = client.request(subject, body.into()).await.ok()?;
                serde_json::from_slice::<Value>(&reply.payload).ok()
            });
            answer.as_ref().is_some_and(|answer| answer["error"].is_null())
        });
        answer.unwrap()
    }

    /// `verb` is `CREATE` or `UPDATE`. The stream captures `logs.>`, with a replica on every node.
    pub fn put_stream(&self, verb: &str, mut config: Value) {
        config["name"] = STREAM.into();
        config["subjects"] = json!(["logs.>"]);
        config["num_replicas"] = self.nodes.len().into();
        self.ask(&format!("STREAM.{verb}.{STREAM}"), &config);
    }

    pub fn info(&self) -> Value {
        self.ask(&format!("STREAM.INFO.{STREAM}"), &json!({}))
    }

    pub fn count(&self) -> u64 {
        self.info()["state"]["messages"].as_u64().unwrap()
    }

    pub fn wait_for(&self, count: u64) {
        wait_until(&format!("{count} messages"), || self.count() >= count);
    }

    pub fn leader(&self) -> usize {
        let mut leader = None;
        wait_until("a leader", || {
            leader =
                self.info()["cluster"]["leader"].as_str().and_then(|name| name[1..].parse().ok());
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Every message of the stream, in order.
    pub fn messages(&self) -> Vec<Message> {
        let (count, mut all) = (self.count() as usize, None);
        let read = || async {
            let jetstream = async_nats::jetstream::new(self.connect().await?);
            let config = pull::OrderedConfig::default();
            let consumer =
                jetstream.get_stream(STREAM).await.ok()?.create_consumer(config).await.ok()?;
            let (mut messages, mut all) = (consumer.messages().await.ok()?, Vec::new());
            while all.len() < count {
                let next = tokio::time::timeout(Duration::from_secs(5), messages.next());
                all.push(next.await.ok()??.ok()?.message);
            }
            Some(all)
        };
        wait_until("the stream to be read", || {
            all = self.runtime.block_on(read());
            all.is_some()
        });
        all.unwrap()
    }

    pub fn payloads(&self) -> Vec<String> {
        let text = |message: &Message| String::from_utf8_lossy(&message.payload).into_owned();
        self.messages().iter().map(text).collect()
    }
}

impl Node {
    pub fn start(&mut self) {
        let log_path = self.config.with_extension("log");
        let log = File::options().create(true).append(true).open(&log_path).unwrap();
        let mut process =
            Running::spawn(Command::new(server_program()).arg("-c").arg(&self.config).stderr(log));
        wait_until("nats-server to listen", || {
            let has_ended = process.0.try_wait().unwrap().is_some();
            assert!(!has_ended, "nats-server ended: {}", fs::read_to_string(&log_path).unwrap());
            TcpStream::connect(&self.address).is_ok()
        });
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGINT, on which every version shuts down cleanly.
    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(rustix::process::Signal::INT);
        process.wait();
    }
}

pub fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}
