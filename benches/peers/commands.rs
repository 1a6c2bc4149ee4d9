//! Logs through the commands, and through the agent's own inputs and forwarder.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use v_queue::record::{Mode, MsgType};

use crate::logs::{LINES, file_of, fixture, lines, plain};
use crate::process::wait_until;
use crate::subject::{OURS, Subject, builds, subjects, succeed};
use crate::support::{payloads, per_second};
use crate::{Figures, RECORD_BYTES};

const RANDOM_LINES: usize = 4_000_000;
const SMALL_FILES: usize = 2000;
const SMALL_FILE_LINES: usize = 20;
const IMPORTED: usize = 1_000_000;
const SINGLE_RUNS: usize = 100;

pub(crate) fn send_and_read(figures: &mut Figures) {
    let file = plain();
    for it in subjects() {
        it.time(figures, "send", LINES, || succeed(it.ackline(&["send"]).arg(&file)));
        it.check_count(LINES);
        it.time(figures, "fresh", LINES, || succeed(&mut it.ackline(&["read"])));
        it.wait_until_packed();
        it.time(figures, "consume", LINES, || it.stack.run(it.consume("c", LINES)));
        it.time(figures, "print", LINES, || succeed(&mut it.ackline(&["read", "--consumer", "d"])));
        it.time(figures, "json", LINES, || succeed(&mut it.ackline(&["read", "--format", "json"])));
        if it.name == OURS {
            it.time(figures, "text", LINES, || {
                succeed(&mut it.ackline(&["read", "--format", "text"]))
            });
            let exec = ["read", "--consumer", "e", "--exec", "cat"];
            it.time(figures, "exec", LINES, || succeed(&mut it.ackline(&exec)));
        }
    }
    let zstd = || {
        succeed(
            Command::new("zstd").args(["-1", "--single-thread", "--no-asyncio", "-c"]).arg(&file),
        )
    };
    figures.add("zstd", "send", per_second(LINES, zstd));
}

pub(crate) fn other_ways_to_send(figures: &mut Figures) {
    let (file, random) =
        (plain(), file_of("random.log", payloads(RECORD_BYTES).take(RANDOM_LINES)));
    let one = file_of("one.log", lines().take(1));
    for name in builds() {
        let it = Subject::start(name, "");
        it.time(figures, "send random", RANDOM_LINES, || {
            succeed(it.ackline(&["send"]).arg(&random))
        });
        it.check_count(RANDOM_LINES);
        // An agent that stayed would pack its queue while the next is timed.
        drop(it);

        let it = Subject::start(name, "");
        let mut cat = Command::new("cat").arg(&file).stdout(Stdio::piped()).spawn().unwrap();
        it.time(figures, "pipe", LINES, || {
            succeed(it.ackline(&["send"]).stdin(cat.stdout.take().unwrap()))
        });
        assert!(cat.wait().unwrap().success());
        it.check_count(LINES);
        drop(it);

        let it = Subject::start(name, "");
        let send_one = |_| succeed(it.ackline(&["send"]).stdin(File::open(&one).unwrap()));
        it.time(figures, "send one", SINGLE_RUNS, || (0..SINGLE_RUNS).for_each(send_one));
        let read = |_| succeed(&mut it.ackline(&["read"]));
        it.time(figures, "read few", SINGLE_RUNS, || (0..SINGLE_RUNS).for_each(read));
        it.check_count(SINGLE_RUNS);
        drop(it);

        let mut it = Subject::prepare(name, "[tls]\ncertificate = 'agent.pem'\nkey = 'agent.key'");
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(it.path("agent.pem"), identity.cert.pem()).unwrap();
        fs::write(it.path("agent.key"), identity.signing_key.serialize_pem()).unwrap();
        it.agent.restart();
        it.time(figures, "tls", LINES, || {
            succeed(it.ackline(&["send", "--tls-ca", "agent.pem"]).arg(&file))
        });
        it.wait_until_packed();
        it.time(figures, "tls print", LINES, || {
            succeed(&mut it.ackline(&["read", "--tls-ca", "agent.pem"]))
        });
        assert!(
            it.run(&["status", "--json", "--tls-ca", "agent.pem"], "").contains(&LINES.to_string())
        );
    }
}

/// From the agent's start until the last line is stored.
pub(crate) fn inputs(figures: &mut Figures) {
    let time = |number: usize| {
        format!("2030-01-01T14:02:{:02}.{:09}Z", number / 100_000, number % 100_000 * 9973)
    };
    let numbered = || lines().take(LINES).enumerate();
    let cri = file_of(
        "cri.log",
        numbered().map(|(number, line)| format!("{} stdout F {line}", time(number))),
    );
    let docker = |(number, line)| {
        serde_json::json!({"log": format!("{line}\n"), "stream": "stdout", "time": time(number)})
            .to_string()
    };
    let docker = file_of("docker.log", numbered().map(docker));
    let gzip = fixture("plain.log.gz", |_| succeed(Command::new("gzip").arg("-1k").arg(plain())));
    for (what, file, keys) in [
        ("input", plain(), ""),
        ("cri", cri, "format = 'cri'"),
        ("docker", docker, "format = 'docker'"),
        ("traces", plain(), "join_traces = true"),
        ("gzip", gzip, ""),
    ] {
        let mut it = Subject::prepare(OURS, &format!("[[input]]\nfiles = {file:?}\n{keys}"));
        let rate = per_second(LINES, || {
            it.agent.restart();
            // Some lines may be joined, and the last waits a second for any that might join it.
            let least = if what == "traces" { LINES - LINES / 1000 } else { LINES };
            wait_until(what, || it.count() >= least);
        });
        it.note(figures, what, rate);
    }
}

/// A backlog, from the start of the agent that has it.
pub(crate) fn forward(figures: &mut Figures) {
    for name in builds() {
        let (mut near, far) = (Subject::start(name, ""), Subject::start(name, ""));
        succeed(near.ackline(&["send"]).arg(plain()));
        near.wait_until_packed();
        fs::write(
            near.path("agent.toml"),
            format!("[[forward]]\nqueue = 'default'\nagent = '{}'", far.address),
        )
        .unwrap();
        let rate = per_second(LINES, || {
            near.agent.restart();
            wait_until("the forwarder", || far.count() == LINES);
        });
        near.note(figures, "forward", rate);
    }
}

pub(crate) fn small_files(figures: &mut Figures) {
    let dir = fixture("small", |dir| {
        fs::create_dir(dir).unwrap();
        let mut lines = lines();
        for number in 0..SMALL_FILES {
            let text = String::from_iter(
                lines.by_ref().take(SMALL_FILE_LINES).map(|it| format!("{it}\n")),
            );
            fs::write(dir.join(format!("service-{number}x.log")), text).unwrap();
        }
    });
    for it in builds().map(|name| Subject::start(name, "")) {
        for what in ["files", "files again"] {
            it.time(figures, what, SMALL_FILES, || {
                succeed(it.ackline(&["send"]).arg(dir.join("*.log")))
            });
            it.check_count(SMALL_FILES * SMALL_FILE_LINES);
        }
    }
}

pub(crate) fn import(figures: &mut Figures) {
    let dir = fixture("v_queue", |dir| {
        fs::create_dir(dir).unwrap();
        let mut queue =
            v_queue::queue::Queue::new(dir.to_str().unwrap(), "log", Mode::ReadWrite).unwrap();
        lines()
            .take(IMPORTED)
            .for_each(|line| _ = queue.push(line.as_bytes(), MsgType::String).unwrap());
    });
    for it in builds().map(|name| Subject::start(name, "")) {
        it.time(figures, "import", IMPORTED, || succeed(it.ackline(&["import"]).arg(&dir)));
        it.check_count(IMPORTED);
    }
}

/// The same measures with one part of the data stored, and with ten.
pub(crate) fn growth(figures: &mut Figures) {
    const PART: usize = LINES / 2;
    let (mut it, part) = (Subject::start(OURS, ""), file_of("part.log", lines().take(PART)));
    let send = |it: &Subject| succeed(it.ackline(&["send"]).stdin(File::open(&part).unwrap()));
    for (parts, earlier, consumer) in [(1, 0, "one"), (10, 8, "ten")] {
        (0..earlier).for_each(|_| send(&it));
        it.time(figures, &format!("send {parts}"), PART, || send(&it));
        it.wait_until_packed();
        it.time(figures, &format!("consume {parts}"), parts * PART, || {
            it.stack.run(it.consume(consumer, parts * PART))
        });
        let killed = Instant::now();
        it.agent.restart();
        figures.add(OURS, &format!("restart {parts}"), killed.elapsed().as_secs_f64() * 1000.0);
        it.check_count(parts * PART);
    }
}
