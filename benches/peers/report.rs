//! The tables and the chart of `docs/performance.md`. What was not measured is left out.

use std::fmt::Write;
use std::path::Path;

use crate::Figures;
use crate::subject::{BASELINE, OURS, TONIC};

type Key = (&'static str, &'static str);

/// A measure, its target, and a figure divided by the least of some others.
type Ratio = (&'static str, Target, Key, &'static [Key]);

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

use Target::{AtLeast, AtMost};

const SEND: Key = (OURS, "send");

#[rustfmt::skip]
const RATIOS: [Ratio; 25] = [
    ("`send`, times the slower of the disk and `zstd -1`", AtLeast(1.2), SEND, &[("disk", "send"), ("zstd", "send")]),
    ("`send`, times syslog-ng", AtLeast(15.0), SEND, &[("syslog-ng", "send")]),
    ("The agent's file input, of `send`", AtLeast(1.0), (OURS, "input"), &[SEND]),
    ("The same with `cri`", AtLeast(0.5), (OURS, "cri"), &[SEND]),
    ("The same with `join_traces`", AtLeast(0.5), (OURS, "traces"), &[SEND]),
    ("Large pushes, of `send`", AtLeast(0.8), (OURS, "push"), &[SEND]),
    ("Forwarding to an agent, of `send`", AtLeast(0.7), (OURS, "forward"), &[SEND]),
    ("The layer, times `tracing-appender`", AtLeast(2.0), (OURS, "layer"), &[("appender", "layer")]),
    ("A `Sender`, times Valkey", AtLeast(10.0), (OURS, "feed"), &[("valkey", "feed")]),
    ("A remote `Consumer`, times Valkey", AtLeast(25.0), (OURS, "consume"), &[("valkey", "consume")]),
    ("Polls over HTTP of random records, times Valkey", AtLeast(3.0), (OURS, "http"), &[("valkey", "read")]),
    ("One record's p50, of Valkey's", AtMost(0.8), (OURS, "p50"), &[("valkey", "p50")]),
    ("One record's p99, of Valkey's", AtMost(1.0), (OURS, "p99"), &[("valkey", "p99")]),
    ("One line a push: 64 queues, of one", AtLeast(0.7), (OURS, "lines apart"), &[(OURS, "lines")]),
    ("Bare writes and syncs of 64 files, of those pushes to one queue", Target::None, ("disk", "lines apart"), &[(OURS, "lines")]),
    ("2,000 small files, times the baseline", AtLeast(3.0), (OURS, "files"), &[(BASELINE, "files")]),
    ("The same with nothing new", AtLeast(3.0), (OURS, "files again"), &[(BASELINE, "files again")]),
    ("100 producers, of one", AtLeast(0.8), (OURS, "crowd"), &[(OURS, "write")]),
    ("With a consumer following, of without", AtLeast(0.7), (OURS, "followed"), &[(OURS, "write")]),
    ("The slowest of 100 producers, of an even share", Target::None, (OURS, "least share"), &[]),
    ("Ten times the data: sending", Target::None, (OURS, "send 10"), &[(OURS, "send 1")]),
    ("Ten times the data: consuming", Target::None, (OURS, "consume 10"), &[(OURS, "consume 1")]),
    ("Ten times the data: peak memory", Target::None, (OURS, "consume 10 peak"), &[(OURS, "consume 1 peak")]),
    ("A restart after a kill with those 2.5 GB, ms", Target::None, (OURS, "restart 10"), &[]),
    ("Idle MiB after a load", Target::None, (OURS, "idle"), &[]),
];

#[rustfmt::skip]
const PATHS: [(&str, &str); 40] = [
    ("send", "`send` of a file"),
    ("pipe", "`send` from a pipe"),
    ("tls", "`send` of a file over TLS"),
    ("send random", "`send` of random lines"),
    ("send one", "`send` of one line, in runs"),
    ("files", "`send` of small files, in files"),
    ("files again", "The same with nothing new"),
    ("import", "`import`"),
    ("input", "The agent's file input"),
    ("cri", "The same with `cri`"),
    ("docker", "The same with `docker`"),
    ("traces", "The same with `join_traces`"),
    ("gzip", "The same from a gzip file"),
    ("push", "Large pushes"),
    ("lines", "One line a push, to one queue"),
    ("lines apart", "The same to 64 queues"),
    ("feed", "`Sender::feed`"),
    ("sink", "`Sender` as a `Sink`"),
    ("blocking", "`BlockingSender`"),
    ("write", "`Sender::feed` of random records"),
    ("crowd", "The same from 100 producers"),
    ("followed", "The same with a consumer following"),
    ("layer", "The `tracing` layer"),
    ("logger", "The logger for `log`"),
    ("append", "`Queue::append`"),
    ("appender", "`Queue::appender`"),
    ("append one", "`Queue::append` of one line"),
    ("try_append one", "`Queue::try_append` of one line"),
    ("local consume", "`Queue::consumer`"),
    ("consume", "A remote `Consumer`"),
    ("read", "The same of random records"),
    ("http", "Polls over HTTP of random records"),
    ("fresh", "`read` of what has just been sent"),
    ("print", "`read --consumer`"),
    ("tls print", "`read` over TLS"),
    ("json", "`read --format json`"),
    ("text", "`read --format text`"),
    ("exec", "`read --exec cat`"),
    ("read few", "`read` of 100 lines, in runs"),
    ("forward", "Forwarding to an agent"),
];

/// The key, the name, and whether it syncs before it acknowledges.
const SYSTEMS: [(&str, &str, bool); 6] = [
    ("disk", "The disk, 1 MiB appends", true),
    (OURS, "ackline, h2/smol", true),
    (TONIC, "ackline, tonic/tokio", true),
    ("valkey", "Valkey streams", true),
    ("nats", "NATS JetStream", false),
    ("v_queue", "v_queue, embedded", false),
];

/// Who takes the same logs to a disk, under which figure, and as what.
const CHART: [(Key, &str); 7] = [
    (SEND, "ackline send"),
    ((OURS, "feed"), "ackline's Sender"),
    ((OURS, "layer"), "ackline's tracing layer"),
    (("zstd", "send"), "zstd -1 alone, no disk"),
    (("valkey", "feed"), "Valkey streams"),
    (("appender", "layer"), "tracing-appender, not synced"),
    (("syslog-ng", "send"), "syslog-ng, not synced"),
];

pub(crate) fn print(figures: &Figures) {
    let cell = |(who, what): (&'static str, &str), show: fn(f64) -> String| {
        figures.median(who, what).map(show).unwrap_or_default()
    };
    println!("| Measure | Target | Result |\n|---|---|---|");
    for (name, target, (who, what), others) in RATIOS {
        let others: Option<Vec<_>> =
            others.iter().map(|(who, what)| figures.median(who, what)).collect();
        let Some((own, others)) = figures.median(who, what).zip(others) else { continue };
        let ratio = own / others.into_iter().reduce(f64::min).unwrap_or(1.0);
        let (target, is_missed) = match target {
            AtLeast(least) => (format!("≥ {least}"), ratio < least),
            AtMost(most) => (format!("≤ {most}"), ratio > most),
            Target::None => (String::new(), false),
        };
        println!(
            "| {name} | {target} | {}{} |",
            short(ratio),
            if is_missed { ", missed" } else { "" }
        );
    }

    println!(
        "\n| Path | A second | On tonic | Times the baseline | The agent's peak MiB |\n|---|---|---|---|---|"
    );
    for (what, name) in PATHS {
        let Some(own) = figures.median(OURS, what) else { continue };
        let gain = figures.median(BASELINE, what).map(|it| short(own / it)).unwrap_or_default();
        let (tonic, peak) =
            (cell((TONIC, what), rate), cell((OURS, &format!("{what} peak")), short));
        println!("| {name} | {} | {tonic} | {gain} | {peak} |", rate(own));
    }

    println!(
        "\n| 256 random bytes | Syncs before the ack | Acknowledged/s | Read and committed/s | p50 ms | p99 ms | Peak MiB |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (who, name, syncs) in SYSTEMS.into_iter().chain([(BASELINE, "The baseline's agent", true)])
    {
        let [write, read] = ["write", "read"].map(|what| cell((who, what), rate));
        let [p50, p99, peak] = ["p50", "p99", "read peak"].map(|what| cell((who, what), short));
        if !write.is_empty() || !p50.is_empty() {
            println!(
                "| {name} | {} | {write} | {read} | {p50} | {p99} | {peak} |",
                if syncs { "yes" } else { "no" }
            );
        }
    }

    let bars = Vec::from_iter(
        CHART
            .iter()
            .filter_map(|&((who, what), name)| Some((who, name, figures.median(who, what)?))),
    );
    let others = bars
        .iter()
        .filter(|bar| bar.0 != OURS)
        .map(|(_, name, value)| format!("{name}: {}", rate(*value)));
    println!("\n{}", Vec::from_iter(others).join("; "));
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
    std::fs::write(&path, chart(bars).unwrap()).unwrap();
    println!("The chart is in {}", path.display());
}

/// Two digits that count, or all before the point.
fn short(value: f64) -> String {
    let digits = if value < 2.0 { 2 } else { usize::from(value < 10.0) };
    format!("{value:.digits$}")
}

fn rate(per_second: f64) -> String {
    match per_second {
        ..1e3 => format!("{per_second:.0}"),
        ..1e6 => format!("{} k", short(per_second / 1e3)),
        _ => format!("{} M", short(per_second / 1e6)),
    }
}

fn chart(mut bars: Vec<(&str, &str, f64)>) -> Result<String, std::fmt::Error> {
    bars.sort_by(|a, b| b.2.total_cmp(&a.2));
    let (fastest, height, mut svg) =
        (bars.first().map_or(1.0, |bar| bar.2), 50 + 30 * bars.len(), String::new());
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="sans-serif" font-size="14">"#
    )?;
    writeln!(svg, r#"<rect width="740" height="{height}" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="16" y="26" font-weight="bold">Lines of logs stored a second</text>"#
    )?;
    for ((who, name, value), y) in bars.into_iter().zip((42..).step_by(30)) {
        let (width, baseline) = (value / fastest * 430.0, y + 16);
        let colour = if who == OURS { "#1f6feb" } else { "#9aa4af" };
        writeln!(svg, r#"<text x="220" y="{baseline}" text-anchor="end">{name}</text>"#)?;
        writeln!(svg, r#"<rect x="230" y="{y}" width="{width:.0}" height="22" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{:.0}" y="{baseline}">{}</text>"#, width + 238.0, rate(value))?;
    }
    Ok(svg + "</svg>\n")
}
