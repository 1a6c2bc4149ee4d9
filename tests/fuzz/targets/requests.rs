//! An OTLP request or a stream of syslog, as an agent takes them from a socket. The first byte
//! chooses OTLP's protobuf, its JSON, syslog or RELP. A request must get 200, 400 or 413, and all
//! that is stored must be readable.
#![no_main]

use std::sync::{Arc, LazyLock, Mutex};

use ackline::agent::AgentConfig;
use ackline::http::HttpListener;
use ackline::input::Observer;
use ackline::input::syslog::{SyslogConfig, SyslogListener};
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::{Consumer, Name};
use ackline_fuzz::{describe, now};
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

static SERVER: LazyLock<Mutex<Server>> = LazyLock::new(|| Mutex::new(Server::start()));

struct Server {
    runtime: Runtime,
    /// Of HTTP, syslog and RELP.
    addresses: [String; 3],
    consumer: Consumer,
}

struct Silent;

impl Observer for Silent {
    fn note(&self, _: std::fmt::Arguments<'_>) {}
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, body)) = input.split_first() else { return };
    let (mut server, choice) = (SERVER.lock().unwrap(), usize::from(choice % 4));
    let head = ["x-protobuf", "json"].get(choice).map(|subtype| {
        let len = body.len();
        format!("POST /v1/logs HTTP/1.0\r\nContent-Type: application/{subtype}\r\nContent-Length: {len}\r\n\r\n")
    });
    let reply = server
        .exchange(choice.saturating_sub(1), &[head.unwrap_or_default().as_bytes(), body].concat());
    assert!(choice > 1 || [&b"200"[..], b"400", b"413"].contains(&&reply[9..12]));
    while let Some(entry) = server.consumer.next().now_or_never() {
        std::hint::black_box(entry.unwrap().unwrap().stored().map(describe));
    }
    now(server.consumer.commit()).unwrap();
});

impl Server {
    fn start() -> Self {
        let mut config = AgentConfig::default();
        // The disk is memory, so committed records must go soon.
        (config.queue.max_size, config.queue.compress) = (4 << 20, false);
        let agent = MemoryAgent::start(&ManualClock::default(), config).unwrap().0.agent();
        let consumer =
            now(now(agent.create_queue(&Name::default())).unwrap().consumer("c")).unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let [tcp, relp] = ["tcp://", "relp://"].map(|scheme| {
            let config = SyslogConfig::new(format!("{scheme}127.0.0.1:0").parse().unwrap());
            let listener = SyslogListener::bind(config).unwrap();
            let address = listener.address().to_string().replace(scheme, "");
            runtime.spawn(listener.serve(agent.clone(), Arc::new(Silent), std::future::pending()));
            address
        });
        let http = HttpListener::bind(&"127.0.0.1:0".parse().unwrap()).unwrap();
        let addresses = [http.address().to_string(), tcp, relp];
        runtime.spawn(http.serve(agent));
        Self { runtime, addresses, consumer }
    }

    fn exchange(&self, door: usize, request: &[u8]) -> Vec<u8> {
        self.runtime.block_on(async {
            let (mut socket, mut reply) =
                (TcpStream::connect(&self.addresses[door]).await.unwrap(), Vec::new());
            socket.write_all(request).await.unwrap();
            socket.shutdown().await.unwrap();
            // RELP closes a connection that it cannot follow.
            let _ = socket.read_to_end(&mut reply).await;
            reply
        })
    }
}
