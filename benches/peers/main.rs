//! Every path through the agent and the library, beside its peer, in one run. `benches/run` installs
//! the peers.
//!
//! `cargo bench --bench peers -- [FOLDER]` takes the `*.log` files of a folder, or makes up some
//! lines. `ACKLINE_ONLY` chooses parts, as in `send,push`. `ACKLINE_BASELINE` names another build's
//! binary, to compare with.

mod agent;
mod commands;
mod disk;
mod layer;
mod library;
#[path = "../support/valkey.rs"]
mod link;
mod logs;
mod nats;
#[path = "../../tests/support/process.rs"]
mod process;
mod push;
mod report;
mod subject;
#[path = "../support/mod.rs"]
mod support;
mod syslog_ng;
#[path = "../support/text.rs"]
mod text;
mod valkey;
mod vqueue;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const RECORD_BYTES: usize = 256;
const ROUNDS: usize = 5;
pub(crate) static ROUND: AtomicUsize = AtomicUsize::new(0);

/// The samples of each figure, by who was measured and what.
#[derive(Default)]
pub(crate) struct Figures(BTreeMap<(&'static str, String), Vec<f64>>);

type Part = (&'static str, fn(&mut Figures));

const PARTS: [Part; 22] = [
    ("disk", disk::measure),
    ("send", commands::send_and_read),
    ("syslog-ng", syslog_ng::measure),
    ("inputs", commands::inputs),
    ("ways", commands::other_ways_to_send),
    ("forward", commands::forward),
    ("small", commands::small_files),
    ("import", commands::import),
    ("push", push::large_bodies),
    ("lines", push::single_lines),
    ("layer", layer::measure),
    ("library", library::remote),
    ("embedded", library::embedded),
    ("random", agent::write_and_read),
    ("valkey", valkey::measure),
    ("latency", agent::latency),
    ("http", agent::http_and_idle),
    ("crowd", agent::crowd),
    ("follow", agent::follow),
    ("growth", commands::growth),
    ("nats", nats::measure),
    ("v_queue", vqueue::measure),
];

fn main() {
    support::use_the_real_disk();
    let only = std::env::var("ACKLINE_ONLY").ok();
    let is_chosen =
        |name: &str| only.as_ref().is_none_or(|only| only.split(',').any(|it| it == name));
    let mut figures = Figures::default();
    // In turns, so that a machine whose speed drifts treats all alike.
    for round in 1..=ROUNDS {
        ROUND.store(round, Relaxed);
        for (name, measure) in PARTS.iter().filter(|(name, _)| is_chosen(name)) {
            eprint!("\rround {round} of {ROUNDS}: {name:10}");
            measure(&mut figures);
        }
    }
    eprintln!();
    logs::clean_up();
    report::print(&figures);
}

impl Figures {
    pub(crate) fn add(&mut self, who: &'static str, what: &str, sample: f64) {
        self.0.entry((who, what.into())).or_default().push(sample);
    }

    pub(crate) fn add_latency(&mut self, who: &'static str, latency: support::Latency) {
        self.add(who, "p50", latency.p50_ms);
        self.add(who, "p99", latency.p99_ms);
    }

    /// `None` if it was not measured.
    pub(crate) fn median(&self, who: &'static str, what: &str) -> Option<f64> {
        Some(support::median(self.0.get(&(who, what.into()))?.iter().copied()))
    }
}
