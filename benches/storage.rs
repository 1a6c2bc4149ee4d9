//! What logs take on disk and on the network, what that costs, and how fast a line is found.
//!
//! `cargo bench --bench storage -- [FOLDER]` takes the `*.log` files of a folder, or makes up some
//! lines. It needs `zstd` and `rg`.

#[path = "../tests/support/process.rs"]
mod process;
mod support;
#[path = "support/text.rs"]
mod text;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ackline::transports::Address;
use ackline::transports::h2::{H2Transport, Smol};
use ackline::{BlockingSender, Clock, SessionConfig};

use crate::process::{AgentProcess, Running, ackline, wait_until};
use crate::support::{Latency, median, payloads, use_the_real_disk};

const LARGE_BYTES: usize = 1_000_000_000;
const ROUNDS: usize = 3;
/// Long enough for the last segment to be packed.
const SETTLING: Duration = Duration::from_secs(40);

fn main() {
    use_the_real_disk();
    let text = text::logs();
    sizes(&text);
    let dir = tempfile::tempdir().unwrap();
    let (large, random) = (dir.path().join("large.log"), dir.path().join("random.log"));
    let mut file = File::create(&large).unwrap();
    (0..LARGE_BYTES / text.len()).for_each(|_| file.write_all(&text).unwrap());
    file.write_all(b"the one needle\n").and_then(|()| file.sync_all()).unwrap();
    let lines = payloads(256).take(LARGE_BYTES / 257).flat_map(|line| [line, b"\n"]);
    fs::write(&random, Vec::from_iter(lines).concat()).unwrap();
    File::open(&random).and_then(|file| file.sync_all()).unwrap();
    costs(&large, &random);
    searches(&large);
}

fn sizes(text: &[u8]) {
    let far = AgentProcess::start(&[], "");
    let (to_far, forwarded) = relay(&far.address);
    let table = |queue, to: &str| format!("[[forward]]\nqueue = '{queue}'\nagent = '{to}'\n");
    let near = AgentProcess::start(&[], &(table("bulk", &to_far) + &table("lines", &far.address)));
    fs::write(near.path("app.log"), text).unwrap();
    let through_relay = |args: &[&str]| {
        let (address, bytes) = relay(&near.address);
        seconds(ackline(near.dir.path()).args(args).args(["--queue", "bulk", "--agent", &address]));
        bytes.load(Relaxed)
    };
    let (sent, read) = (through_relay(&["send", "app.log"]), through_relay(&["read"]));
    let meta = [("_host", "web-1.example.com"), ("_file", "/var/log/shop/app.log")];
    let sender = sender(&near, "lines");
    for line in text.trim_ascii_end().split(|&byte| byte == b'\n') {
        sender.send(ackline::NewRecord::new(line).with_meta(&meta)).unwrap();
    }
    sleep(SETTLING);
    println!("| Bytes of text for each byte | |");
    for (what, bytes) in [
        ("On disk, sent in bulk", on_disk(&near, "bulk")),
        ("The same, after a forward", on_disk(&far, "bulk")),
        ("On disk, sent line by line with metadata", on_disk(&near, "lines")),
        ("The same, after a forward", on_disk(&far, "lines")),
        ("From `send`", sent),
        ("To `read`, before packing", read),
        ("From a forwarder", forwarded.load(Relaxed)),
    ] {
        println!("| {what} | {:.1} |", text.len() as f64 / bytes as f64);
    }
}

fn costs(large: &Path, random: &Path) {
    let measure = |config: &str| {
        let agent = AgentProcess::start(&[], config);
        let send =
            |path: &Path, queue| seconds(agent.command(&["send", "--queue", queue]).arg(path));
        let read = |queue| seconds(&mut agent.command(&["read", "--queue", queue]));
        let (sent_random, read_random) = (send(random, "random"), read("random"));
        let sent = send(large, "default");
        // Packing begins within this time, and takes longer than the acks.
        sleep(Duration::from_millis(700));
        let Latency { p50_ms, p99_ms } = acks(&agent);
        wait_until_packed(&agent, config.is_empty());
        [sent, read("default"), sent_random, read_random, p50_ms, p99_ms]
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| ["", "compress = false"].map(measure)));
    println!("\n| | By default | With `compress = false` |");
    let rows = [
        "`send` of 1 GB of logs, s",
        "`read` of them, s",
        "`send` of 1 GB of random lines, s",
        "`read` of them, s",
        "One record's ack while the logs are packed, p50 ms",
        "The same, p99 ms",
    ];
    for (row, what) in rows.iter().enumerate() {
        let [on, off] = [0, 1].map(|column| median(rounds.iter().map(|round| round[column][row])));
        println!("| {what} | {on:.2} | {off:.2} |");
    }
}

fn searches(large: &Path) {
    let mut agent = AgentProcess::start(&[], "");
    let started = Smol.unix_micros();
    seconds(agent.command(&["send"]).arg(large));
    let middle = started.midpoint(Smol.unix_micros());
    wait_until_packed(&agent, true);
    agent.stop();
    agent.restart();
    let packed = large.with_extension("zst");
    seconds(Command::new("zstd").args(["-1", "-q"]).arg(large).arg("-o").arg(&packed));

    println!("\n| In 1 GB | ackline, s | `zstd -dc \\| rg`, s | Times as fast |");
    for pattern in ["one needle", "time ?out", "(?i)error"] {
        let mut peer = Command::new("sh");
        peer.args(["-c", r#"zstd -dc "$0" | rg -a "$1" | cat"#]).arg(&packed).arg(pattern);
        let mut round =
            |_| [seconds(&mut agent.command(&["read", "--grep", pattern])), seconds(&mut peer)];
        let rounds = Vec::from_iter((0..ROUNDS).map(&mut round));
        let [own, other] = [0, 1].map(|column| median(rounds.iter().map(|round| round[column])));
        println!("| `--grep '{pattern}'` | {own:.2} | {other:.2} | {:.1} |", other / own);
    }
    let time = |micros| jiff::Timestamp::from_microsecond(micros as i64).unwrap().to_string();
    for (what, flags) in [
        ("`--where`, with no match", &["--where", "_host=other"][..]),
        ("A window of 1 ms", &["--since", &time(middle), "--until", &time(middle + 1000)]),
        ("`--tail 50`", &["--tail", "50"]),
    ] {
        let own = median((0..ROUNDS).map(|_| seconds(agent.command(&["read"]).args(flags))));
        println!("| {what} | {own:.3} | | |");
    }
    let idle = acks(&agent);
    let mut search = agent.command(&["read", "--grep", r"\w{30}needle\w*!"]);
    let search = Running::spawn(search.args(["--where", "_host=other"]));
    let busy = acks(&agent);
    drop(search);
    println!(
        "\nOne record's ack, p50 and p99 ms: {:.2} and {:.2} alone, {:.2} and {:.2} beside a search. Peak MiB: {}",
        idle.p50_ms,
        idle.p99_ms,
        busy.p50_ms,
        busy.p99_ms,
        agent.running().status_field("VmHWM") >> 10
    );
}

fn sender(agent: &AgentProcess, queue: &str) -> BlockingSender {
    let config = SessionConfig { queue: Some(queue.parse().unwrap()), ..Default::default() };
    let address: Address = agent.address.parse().unwrap();
    BlockingSender::new(move || (H2Transport::new(Smol, address.clone()), Smol), config).unwrap()
}

fn acks(agent: &AgentProcess) -> Latency {
    let sender = sender(agent, "acks");
    let time = |payload| {
        let started = Instant::now();
        sender.send(payload).unwrap();
        started.elapsed()
    };
    Latency::of(payloads(256).take(1000).map(time).collect())
}

fn wait_until_packed(agent: &AgentProcess, packs: bool) {
    wait_until("packing", || !packs || agent.queue_files("seg").len() == 1);
}

fn seconds(command: &mut Command) -> f64 {
    let started = Instant::now();
    assert!(
        command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(),
        "{command:?}"
    );
    started.elapsed().as_secs_f64()
}

/// Of all the files in the queue's directory.
fn on_disk(agent: &AgentProcess, queue: &str) -> u64 {
    let files = fs::read_dir(agent.path("data").join(queue)).unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().blocks() * 512).sum()
}

/// An address that leads to `target`, and the bytes that have passed it either way.
fn relay(target: &str) -> (String, Arc<AtomicU64>) {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_owned());
    let (address, total) =
        (listener.local_addr().unwrap().to_string(), Arc::<AtomicU64>::default());
    let counted = total.clone();
    let pump = move |mut from: TcpStream, mut to: TcpStream| {
        let (counted, mut buffer) = (counted.clone(), vec![0; 64 << 10]);
        thread::spawn(move || -> io::Result<()> {
            while let count @ 1.. = from.read(&mut buffer)? {
                counted.fetch_add(count as u64, Relaxed);
                to.write_all(&buffer[..count])?;
            }
            to.shutdown(Shutdown::Write)
        });
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { continue };
            pump(near.try_clone().unwrap(), far.try_clone().unwrap());
            pump(far, near);
        }
    });
    (address, total)
}
