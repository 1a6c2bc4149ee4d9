//! Python's `grpcio`, with messages generated from `proto/`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use ackline::{NewRecord, SendError, SessionConfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{AgentProcess, Running, free_address, run, succeeded, wait_until};
use crate::support::*;

struct Server {
    _process: Running,
    dir: TempDir,
    address: String,
}

#[derive(Clone, Copy)]
enum Socket {
    Tcp,
    Unix,
}

fn python(script: &str) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let interpreter = root.join("target/peers-venv/bin/python");
    assert!(interpreter.exists(), "{} is missing: {HOW_TO_INSTALL}", interpreter.display());
    let mut command = Command::new(interpreter);
    command.arg(root.join("tests/peers").join(script)).env("PYTHONPATH", root.join("proto"));
    // The scripts check with `assert`.
    command.env_remove("PYTHONOPTIMIZE");
    command
}

impl Socket {
    fn address(self, dir: &TempDir) -> String {
        match self {
            Self::Tcp => free_address(),
            Self::Unix => format!("unix://{}/grpc.sock", dir.path().display()),
        }
    }
}

impl Server {
    fn start(socket: Socket, flags: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        let (address, output) = (socket.address(&dir), dir.path().join("output"));
        let stdout = File::create(&output).unwrap();
        let mut process =
            Running::spawn(python("server.py").arg(&address).args(flags).stdout(stdout));
        wait_until("grpcio to listen", || {
            assert!(process.0.try_wait().unwrap().is_none(), "grpcio failed: {HOW_TO_INSTALL}");
            fs::read_to_string(&output).unwrap().starts_with("ready")
        });
        Self { _process: process, dir, address }
    }

    /// Each is its payload, its timestamp and its metadata.
    fn stored(&self) -> Vec<Value> {
        let output = fs::read_to_string(self.dir.path().join("output")).unwrap();
        output.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn holds_exactly(&self, count: usize) -> bool {
        self.stored().iter().map(|stored| stored[0].as_str().unwrap()).eq((0..count).map(record))
    }
}

fn grpcio_produces_and_consumes(socket: Socket) {
    on_both_transports(|transport| {
        let dir = TempDir::new().unwrap();
        let address = socket.address(&dir);
        let config = "shared_secret_key = 'key'\nmax_message_size = '3MiB'";
        let agent = AgentProcess::start(&["--transport", transport, "--grpc", &address], config);
        succeeded(run(python("client.py").args([&address, "key"]), b""));

        let read = |args| succeeded(run(agent.command(args).env("ACKLINE_SECRET", "key"), b""));
        assert!(read(&["read"]) == format!("a\nb\n\n{}\nlegacy\n", "x".repeat(3_000_000)));
        assert_eq!(read(&["read", "--consumer", "python"]), "legacy\n");
        let messages = read(&["read", "--format", "json"]);
        let second: Value = serde_json::from_str(messages.lines().nth(1).unwrap()).unwrap();
        assert_eq!(second["meta"], json!({"host": "é", "level": "warn"}));
        assert_eq!(second["timestamp"], 12);
    });
}

fn grpcio_stores_each_record_once(socket: Socket, flags: &[&str]) {
    on_both_transports(|transport| {
        let server = Server::start(socket, &[flags, &["--lose-ack", "1500"]].concat());
        let counters = as_application(transport, &server.address, async |stack| {
            let sender =
                stack.sender(SessionConfig { queue: "q".parse().ok(), ..Default::default() });
            for number in 0..6000 {
                let meta: &[_] = if number % 3 == 1 { &[("level", "warn")] } else { &[] };
                let record = NewRecord::from(record(number)).with_meta(meta);
                sender.feed(record.with_timestamp(number as u64)).await.unwrap();
            }
            sender.close(PATIENCE).await.unwrap();
            sender.counters()
        });
        assert_eq!((counters.calls_initialized, counters.in_doubt), (2, 0));
        let expected = (0..6000).map(|number| match number % 3 {
            1 => json!([record(number), number, {"_queue": "q", "level": "warn"}]),
            _ => json!([record(number), number, {"_queue": "q"}]),
        });
        assert!(server.stored().into_iter().eq(expected));
    });
}

#[test]
fn a_grpcio_client_produces_and_consumes_over_tcp() {
    grpcio_produces_and_consumes(Socket::Tcp);
}

#[test]
fn a_grpcio_client_produces_and_consumes_over_a_unix_socket() {
    grpcio_produces_and_consumes(Socket::Unix);
}

#[test]
fn a_grpcio_server_gets_each_record_once_over_tcp() {
    grpcio_stores_each_record_once(Socket::Tcp, &[]);
}

#[test]
fn a_grpcio_server_gets_each_record_once_over_a_unix_socket() {
    grpcio_stores_each_record_once(Socket::Unix, &[]);
}

#[test]
fn a_legacy_grpcio_server_gets_each_record_once() {
    grpcio_stores_each_record_once(Socket::Tcp, &["--legacy"]);
}

#[test]
fn the_largest_default_record_fits_a_stock_server_and_its_refusal_reaches_the_sender() {
    let server = Server::start(Socket::Tcp, &[]);
    on_both_transports(|transport| {
        as_application(transport, &server.address, async |stack| {
            let config = SessionConfig::default();
            let largest = "x".repeat(config.max_record_bytes);
            stack.sender(config.clone()).send(&largest).await.unwrap();
            let refused = stack.sender(SessionConfig { secret: Some("wrong".into()), ..config });
            let Err(SendError::Refused(status)) = refused.send("x").await else { panic!() };
            assert_eq!(status.message(), "100% refusé");
        });
    });
    assert_eq!(server.stored().len(), 2);
}

#[test]
fn batches_shrink_to_a_limit_that_the_server_does_not_tell() {
    on_both_transports(|transport| {
        let server =
            Server::start(Socket::Tcp, &["--option", "grpc.max_receive_message_length=300000"]);
        let mut send = crate::process::ackline(server.dir.path());
        send.args([
            "send",
            "--agent",
            &server.address,
            "--transport",
            transport,
            "--timeout",
            "30s",
        ]);
        succeeded(run(&mut send, lines(2000).as_bytes()));
        assert!(server.holds_exactly(2000));
    });
}

/// grpcio ends the call in these words, after three minutes or more.
#[test]
fn a_status_of_too_many_pings_makes_them_rarer() {
    let server = Server::start(Socket::Tcp, &["--lose-ack", "1", "--because", "Too many pings"]);
    on_both_transports(|transport| expect_rarer_pings_after_sending(transport, &server.address));
}
