//! Following files: the time from a write to a reader, and the cost of many idle files.
//!
//! `cargo bench --bench files` needs Linux.

#[path = "../tests/support/process.rs"]
mod process;
mod support;

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ackline::Client;
use ackline::transports::h2::{H2Transport, Smol};
use futures::StreamExt;

use crate::process::{AgentProcess, Running};
use crate::support::{Latency, use_the_real_disk};

const SAMPLES: usize = 500;
/// Twice the longest pause between scans.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// What the kernel counts CPU time in.
const TICK_SECONDS: f64 = 0.01;

fn main() {
    use_the_real_disk();
    println!(
        "| Followed by | Files | p50 ms | p99 ms | Idle, % of a core | Peak MiB | Connections |"
    );
    for (is_in_agent, files) in [(false, 1), (true, 1), (false, 10_000), (true, 10_000)] {
        measure(is_in_agent, files);
    }
}

fn measure(is_in_agent: bool, files: usize) {
    let table = if is_in_agent { "[[input]]\nfiles = 'logs/*.log'" } else { "" };
    let mut agent = AgentProcess::prepare(&[], table);
    fs::create_dir(agent.path("logs")).unwrap();
    for number in 0..files {
        fs::write(agent.path(&format!("logs/service-{number}x.log")), "started\n").unwrap();
    }
    agent.restart();
    let send = (!is_in_agent)
        .then(|| Running::spawn(&mut agent.command(&["send", "--follow", "logs/*.log"])));
    let follower = send.as_ref().unwrap_or(agent.running());

    let client =
        Client::new(H2Transport::new(Smol, agent.address.parse().unwrap()), Smol).waiting();
    let mut reader = smol::block_on(client.reader("default", None)).unwrap();
    let mut receive = || smol::block_on(reader.next()).unwrap().unwrap();
    (0..files).for_each(|_| drop(receive()));

    let mut log = File::options().append(true).open(agent.path("logs/service-0x.log")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let time_a_line = |_| {
        // Uneven, so that no timer can fall into step with it.
        sleep(Duration::from_micros(random.u64(5_000..25_000)));
        let started = Instant::now();
        log.write_all(b"GET /index.html 200\n").unwrap();
        receive();
        started.elapsed()
    };
    let Latency { p50_ms, p99_ms } = Latency::of((0..SAMPLES).map(time_a_line).collect());

    let idle_time = if files > 1 { IDLE_TIME } else { IDLE_TIME / 12 };
    let before = cpu_seconds(follower);
    sleep(idle_time);
    let percent = (cpu_seconds(follower) - before) / idle_time.as_secs_f64() * 100.0;
    let (who, peak) =
        (if is_in_agent { "The agent" } else { "`send`" }, follower.status_field("VmHWM") >> 10);
    let connections = send.as_ref().map_or(0, sockets);
    println!(
        "| {who} | {files} | {p50_ms:.1} | {p99_ms:.1} | {percent:.1} | {peak} | {connections} |"
    );
}

fn cpu_seconds(process: &Running) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() * TICK_SECONDS).sum()
}

/// Its TCP sockets.
fn sockets(process: &Running) -> usize {
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let names = Vec::from_iter(
        table
            .lines()
            .filter_map(|row| Some(format!("socket:[{}]", row.split_whitespace().nth(9)?))),
    );
    let open = fs::read_dir(format!("/proc/{}/fd", process.0.id())).unwrap().flatten();
    open.flat_map(|it| fs::read_link(it.path()))
        .filter(|it| names.iter().any(|name| it.as_os_str() == &**name))
        .count()
}
