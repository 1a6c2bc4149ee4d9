//! The tables and the chart of `docs/performance.md`.

use std::fmt::Write;
use std::path::Path;

use crate::process::TRANSPORTS;
use crate::{Figures, ROUNDS};

/// The key, the name, and whether it syncs before it acknowledges.
const SYSTEMS: [(&str, &str, bool); 6] = [
    ("disk", "The disk, 1 MiB appends", true),
    ("h2", "ackline, h2/smol", true),
    ("tonic", "ackline, tonic/tokio", true),
    ("valkey", "Valkey streams", true),
    ("nats", "NATS JetStream", false),
    ("v_queue", "v_queue, embedded", false),
];

/// Whose figure ours is divided by: `OURS` is the same transport's, and `NOBODY` divides by 1.
const OURS: &str = "ours";
const NOBODY: &str = "";

/// The measure, its target, our figure, and whose figure of what it is compared with.
const RATIOS: [(&str, &str, &str, &str, &str); 19] = [
    ("Library to agent, of the disk", "≥ 0.5", "write", "disk", "write"),
    ("`ackline send`, of the disk", "≥ 0.4", "send", "disk", "write"),
    ("Acknowledged, times Valkey", "≥ 10", "write", "valkey", "write"),
    ("Read and committed, times Valkey", "≥ 20", "read", "valkey", "read"),
    ("The same over HTTP", "≥ 3", "http", "valkey", "read"),
    ("One record's p50, of Valkey's", "≤ 1", "p50", "valkey", "p50"),
    ("One record's p99, of Valkey's", "≤ 1", "p99", "valkey", "p99"),
    ("100 producers, of one", "≥ 0.8", "crowd", OURS, "write"),
    ("The slowest of them, of an even share", "not starved", "least share", NOBODY, ""),
    ("With a consumer following, of without", "≥ 0.7", "followed", OURS, "write"),
    ("Peak MiB, one producer, then a consumer", "≤ 64", "http peak", NOBODY, ""),
    ("Peak MiB, 100 producers", "≤ 64", "crowd peak", NOBODY, ""),
    ("Idle MiB after that load", "≤ 16", "idle", NOBODY, ""),
    ("Idle CPU, percent", "0", "idle ticks", NOBODY, ""),
    ("Ten times the data: writing", "1", "write 10", OURS, "write 1"),
    ("Ten times the data: reading", "1", "read 10", OURS, "read 1"),
    ("Ten times the data: peak memory", "1", "peak 10", OURS, "peak 1"),
    ("Ten times the data: restart after a kill", "≤ 2", "restart 10", OURS, "restart 1"),
    ("That restart, in ms", "", "restart 10", NOBODY, ""),
];

pub(crate) fn print(figures: &Figures) {
    println!("256-byte records. Medians of {ROUNDS} rounds.\n");
    println!(
        "| | Syncs before the ack | Acknowledged/s | Read and committed/s | p50 ms | p99 ms | Peak MiB |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (who, name, syncs) in SYSTEMS {
        let cell = |what, show: fn(f64) -> String| match figures.0.contains_key(&(who, what)) {
            true => show(figures.median(who, what)),
            false => String::new(),
        };
        let [write, read] = ["write", "read"].map(|what| cell(what, rate));
        let [p50, p99] = ["p50", "p99"].map(|what| cell(what, |ms| format!("{ms:.2}")));
        let (syncs, peak) =
            (if syncs { "yes" } else { "no" }, cell("peak", |mib| format!("{mib:.0}")));
        println!("| {name} | {syncs} | {write} | {read} | {p50} | {p99} | {peak} |");
    }
    println!("\n| Measure | Target | tonic/tokio | h2/smol |\n|---|---|---|---|");
    for (name, target, ours, whose, theirs) in RATIOS {
        let [tonic, h2] = TRANSPORTS.map(|who| match whose {
            NOBODY => figures.median(who, ours),
            OURS => figures.median(who, ours) / figures.median(who, theirs),
            other => figures.median(who, ours) / figures.median(other, theirs),
        });
        let digits = if tonic < 10.0 { 2 } else { 0 };
        println!("| {name} | {target} | {tonic:.digits$} | {h2:.digits$} |");
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
    std::fs::write(&path, chart(figures).unwrap()).unwrap();
    println!("\nThe chart is in {}", path.display());
}

fn rate(per_second: f64) -> String {
    if per_second < 1e6 {
        format!("{:.0} k", per_second / 1e3)
    } else {
        format!("{:.2} M", per_second / 1e6)
    }
}

fn chart(figures: &Figures) -> Result<String, std::fmt::Error> {
    let fastest =
        SYSTEMS.iter().map(|system| figures.median(system.0, "write")).fold(0.0, f64::max);
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="740" height="230" font-family="sans-serif" font-size="14">"#
    )?;
    writeln!(svg, r#"<rect width="740" height="230" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="16" y="26" font-weight="bold">Acknowledged 256-byte records a second</text>"#
    )?;
    for ((who, name, syncs), y) in SYSTEMS.into_iter().zip((42..).step_by(30)) {
        let (value, baseline) = (figures.median(who, "write"), y + 16);
        let (width, note) = (value / fastest * 450.0, if syncs { "" } else { ", not synced" });
        let colour = if TRANSPORTS.contains(&who) { "#1f6feb" } else { "#9aa4af" };
        writeln!(svg, r#"<text x="200" y="{baseline}" text-anchor="end">{name}</text>"#)?;
        writeln!(svg, r#"<rect x="210" y="{y}" width="{width:.0}" height="22" fill="{colour}"/>"#)?;
        writeln!(
            svg,
            r#"<text x="{:.0}" y="{baseline}">{}{note}</text>"#,
            width + 218.0,
            rate(value)
        )?;
    }
    Ok(svg + "</svg>\n")
}
