//! Individuals and JSON payloads, as a poll of the HTTP API serves them. The input is stored as a
//! plain record and as an object. The reply must be JSON from which both payloads can be recovered.
#![no_main]

use std::sync::{LazyLock, Mutex};

use ackline::agent::AgentConfig;
use ackline::http::HttpListener;
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::{Name, NewRecord, Queue};
use ackline_fuzz::now;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

const POLL: &[u8] = b"GET /api/v1/queues/default/consumers/c/messages\
    ?max_messages=2&auto_commit=true HTTP/1.1\r\nHost: localhost\r\n\r\n";

/// An agent on loopback and a connection to it. Starting one takes far longer than a poll.
struct Server {
    runtime: Runtime,
    queue: Queue,
    connection: BufReader<TcpStream>,
}

static SERVER: LazyLock<Mutex<Server>> = LazyLock::new(|| Mutex::new(Server::start()));

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    let mut server = SERVER.lock().unwrap();
    let object = NewRecord::new(payload).with_meta(&[("_type", "object")]);
    now(server.queue.append([NewRecord::new(payload), object])).unwrap();
    let body: Value = serde_json::from_slice(&server.poll()).expect("the reply is not JSON");
    let messages = body["messages"].as_array().unwrap_or_else(|| panic!("{body}"));
    assert_eq!(messages.len(), 2);
    for message in messages {
        match (message["raw_bytes"].as_str(), &message["value"]) {
            (Some(raw), _) => assert_eq!(STANDARD.decode(raw).unwrap(), payload),
            (None, Value::String(text)) => assert_eq!(text.as_bytes(), payload),
            (None, value) => assert_eq!(value, &serde_json::from_slice::<Value>(payload).unwrap()),
        }
    }
});

impl Server {
    fn start() -> Self {
        let mut config = AgentConfig::default();
        // The disk is memory, so committed records must go soon.
        config.queue.max_size = 4 << 20;
        let (agent, _) = MemoryAgent::start(&ManualClock::default(), config).unwrap();
        let queue = now(agent.agent().create_queue(&Name::default())).unwrap();
        let listener = HttpListener::bind(&"127.0.0.1:0".parse().unwrap()).unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let connection = runtime.block_on(TcpStream::connect(listener.address().authority()));
        runtime.spawn(listener.serve(agent.agent()));
        Self { runtime, queue, connection: BufReader::new(connection.unwrap()) }
    }

    /// The body of the reply.
    fn poll(&mut self) -> Vec<u8> {
        self.runtime.block_on(async {
            self.connection.write_all(POLL).await.unwrap();
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(self.connection.read_line(&mut head).await.unwrap(), 0, "{head}");
            }
            let len = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; len.expect(&head).parse().unwrap()];
            self.connection.read_exact(&mut body).await.unwrap();
            body
        })
    }
}
