//! Standard error.

use std::fmt::Display;
use std::io::{Write, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

// Commands and forwarders report their sessions' outages themselves, with more to say.
use crate::session::OUTAGE_TARGET;

/// An agent's log. The HTTP/2 libraries never get below warnings, as their traces hold the
/// headers, and so credentials. A forwarder reports its NATS client's errors itself, once.
pub(super) fn for_agent(level: LevelFilter) {
    let filter = Targets::new()
        .with_target("ackline", level)
        .with_target(OUTAGE_TARGET, LevelFilter::OFF)
        .with_target("async_nats", LevelFilter::OFF)
        .with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// The library's warnings, for a person at a terminal.
pub(super) fn for_command() {
    let lines =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).without_time();
    tracing_subscriber::registry()
        .with(lines)
        .with(
            Targets::new()
                .with_target("ackline", LevelFilter::WARN)
                .with_target(OUTAGE_TARGET, LevelFilter::OFF),
        )
        .init();
}

/// One line. Unlike `eprintln`, it survives a closed standard error.
pub(super) fn say(message: impl Display) {
    let _ = writeln!(stderr(), "ackline: {message}");
}
