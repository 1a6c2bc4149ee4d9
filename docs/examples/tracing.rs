//! Ships `tracing` events to an agent, with no async runtime.
//!
//! ```sh
//! ackline agent &
//! cargo run --example tracing --features tracing
//! ackline read --queue logs
//! ```

use ackline::layer::{Builder, WhenFull};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = std::env::args().nth(1).map(|address| address.parse()).transpose()?;

    // The guard flushes when `main` returns.
    let (layer, _guard) = Builder::new(WhenFull::Drop)
        .agent(agent.unwrap_or_default())
        .queue("logs".parse()?)
        .meta("service", "checkout")
        .build()?;
    tracing_subscriber::registry().with(layer.with_filter(LevelFilter::INFO)).init();

    let _request = tracing::info_span!("request", id = 7).entered();
    tracing::info!(user = "ada", cents = 1250, "paid");
    Ok(())
}
