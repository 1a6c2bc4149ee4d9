//! OTLP beside rotel, which discards what it gets, and syslog beside rsyslog with a synced file.
//!
//! `cargo bench --bench inputs -- [FOLDER]` takes the `*.log` files of a folder, or makes up some
//! lines. It needs `rotel-agent` and `rsyslogd`.

#[path = "../tests/support/process.rs"]
mod process;
mod support;
#[path = "support/text.rs"]
mod text;

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use crate::process::{AgentProcess, Running, free_address, wait_until};
use crate::support::{median, per_second, use_the_real_disk};

const ROUNDS: usize = 3;
const RECORDS: usize = 3 << 20;
const RECORDS_PER_REQUEST: usize = 512;
const CONNECTIONS: usize = 8;

/// Records a second, and the peak of memory in MiB.
type Figures = [f64; 2];

fn main() {
    use_the_real_disk();
    let text = String::from_utf8(text::logs()).unwrap();
    let lines = Vec::from_iter(text.lines());
    let message = |line: &&str| format!("<134>Jan  2 03:04:05 web-1 shop[4242]: {line}\n");
    let stream = String::from_iter(lines.iter().cycle().take(RECORDS).map(message));
    println!("| | ackline, /s | Its peer, /s | Times as fast | Peak MiB | The peer's |");
    for (what, call_sites) in [("OTLP over HTTP; rotel", 1), ("The same from 100 call sites", 100)]
    {
        let parts = lines.chunks_exact(RECORDS_PER_REQUEST);
        let requests = Vec::from_iter(parts.map(|lines| request(lines, call_sites)));
        compare(what, || otlp_to_ackline(&requests), || otlp_to_rotel(&requests));
    }
    compare(
        "Syslog over TCP; rsyslog",
        || syslog_to_ackline(&stream),
        || syslog_to_rsyslog(&stream),
    );
}

fn compare(what: &str, own: impl Fn() -> Figures, peer: impl Fn() -> Figures) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| [own(), peer()].concat()));
    let [rate, memory, peer_rate, peer_memory] =
        [0, 1, 2, 3].map(|at| median(rounds.iter().map(|it| it[at])));
    let (ratio, rate, peer_rate) = (rate / peer_rate, rate / 1e6, peer_rate / 1e6);
    println!("| {what} | {rate:.2} M | {peer_rate:.2} M | {ratio:.1} | {memory} | {peer_memory} |");
}

/// With several `call_sites`, no record has the attributes of the one before.
fn request(lines: &[&str], call_sites: u64) -> Vec<u8> {
    let value = |value| Some(AnyValue { value: Some(value) });
    let text = |text: &str| value(Value::StringValue(text.into()));
    let pair = |key: &str, value| KeyValue { key: key.into(), value, ..Default::default() };
    let record = |(number, line): (u64, &&str)| LogRecord {
        time_unix_nano: 1_893_506_520_000_000_000 + number * 1_234_567,
        observed_time_unix_nano: 1_893_506_520_000_004_000 + number * 1_234_589,
        severity_number: 9,
        severity_text: "INFO".into(),
        body: text(line),
        attributes: vec![
            pair(
                "code.function.name",
                text(["handle", "connect", "run"][(number % call_sites % 3) as usize]),
            ),
            pair("code.line.number", value(Value::IntValue((42 + number % call_sites) as i64))),
        ],
        ..Default::default()
    };
    let scope = Some(InstrumentationScope { name: "orders".into(), ..Default::default() });
    let log_records = (0..).zip(lines).map(record).collect();
    let attributes = vec![pair("service.name", text("shop")), pair("host.name", text("web-1"))];
    let resource_logs = vec![ResourceLogs {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_logs: vec![ScopeLogs { scope, log_records, ..Default::default() }],
        ..Default::default()
    }];
    ExportLogsServiceRequest { resource_logs }.encode_to_vec()
}

fn export(address: &str, requests: &[Vec<u8>]) -> f64 {
    let (next, url) = (AtomicUsize::new(0), format!("http://{address}/v1/logs"));
    let post = || {
        let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for index in indexes.take_while(|&index| index < RECORDS / RECORDS_PER_REQUEST) {
            let request = client.post(&url).header("content-type", "application/x-protobuf");
            request
                .send(&requests[index % requests.len()])
                .unwrap()
                .body_mut()
                .read_to_vec()
                .unwrap();
        }
    };
    per_second(RECORDS, || {
        std::thread::scope(|scope| (0..CONNECTIONS).for_each(|_| drop(scope.spawn(post))))
    })
}

fn otlp_to_ackline(requests: &[Vec<u8>]) -> Figures {
    let agent = AgentProcess::start(&[], "");
    let rate = export(&agent.http_address, requests);
    assert_eq!(stored(&agent), RECORDS);
    [rate, peak(agent.running())]
}

fn otlp_to_rotel(requests: &[Vec<u8>]) -> Figures {
    let (address, mut rotel) = (free_address(), Command::new("rotel-agent"));
    rotel.args(["start", "--exporter", "blackhole", "--otlp-grpc-endpoint", &free_address()]);
    let rotel = listening(rotel.args(["--otlp-http-endpoint", &address]), &address);
    [export(&address, requests), peak(&rotel)]
}

fn syslog_to_ackline(stream: &str) -> Figures {
    let address = free_address();
    let agent = AgentProcess::start(&[], &format!("[[input]]\nsyslog = 'tcp://{address}'"));
    [write_until(&address, stream, || stored(&agent) == RECORDS), peak(agent.running())]
}

fn syslog_to_rsyslog(stream: &str) -> Figures {
    let (address, dir) = (free_address(), tempfile::tempdir().unwrap());
    let ((host, port), output) = (address.split_once(':').unwrap(), dir.path().join("output"));
    let config = format!(
        "module(load=\"imtcp\")\ninput(type=\"imtcp\" address=\"{host}\" port=\"{port}\")\n\
         template(name=\"raw\" type=\"string\" string=\"%rawmsg%\\n\")\n\
         if $inputname == \"imtcp\" then action(type=\"omfile\" file={output:?} template=\"raw\" sync=\"on\" ioBufferSize=\"1m\")\n"
    );
    fs::write(dir.path().join("rsyslog.conf"), config).unwrap();
    let mut rsyslog = Command::new("rsyslogd");
    let rsyslog = listening(
        rsyslog.args(["-n", "-iNONE", "-f"]).arg(dir.path().join("rsyslog.conf")),
        &address,
    );
    let is_written = || output.metadata().is_ok_and(|file| file.len() >= stream.len() as u64);
    [write_until(&address, stream, is_written), peak(&rsyslog)]
}

fn write_until(address: &str, stream: &str, is_stored: impl Fn() -> bool) -> f64 {
    per_second(RECORDS, || {
        TcpStream::connect(address).unwrap().write_all(stream.as_bytes()).unwrap();
        wait_until("all to be stored", is_stored);
    })
}

fn listening(command: &mut Command, address: &str) -> Running {
    let process = Running::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    wait_until("the peer to listen", || TcpStream::connect(address).is_ok());
    process
}

fn stored(agent: &AgentProcess) -> usize {
    let status: serde_json::Value = agent.run(&["status", "--json"], "").parse().unwrap();
    status["queues"][0]["next_offset"].as_u64().unwrap() as usize
}

fn peak(process: &Running) -> f64 {
    (process.status_field("VmHWM") >> 10) as f64
}
