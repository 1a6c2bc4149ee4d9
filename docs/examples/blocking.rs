//! Sends from plain threads, with no async runtime.
//!
//! ```sh
//! ackline agent &
//! cargo run --example blocking
//! ackline read
//! ```

use std::time::Duration;

use ackline::transports::Address;
use ackline::transports::h2::{H2Transport, Standalone};
use ackline::{BlockingSender, SessionConfig};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent: Option<Address> = std::env::args().nth(1).map(|text| text.parse()).transpose()?;

    // A forked child calls this again for a session of its own, so it makes a new runtime.
    let parts = move || {
        let runtime = Standalone::default();
        (H2Transport::new(runtime.clone(), agent.clone().unwrap_or_default()), runtime)
    };
    let sender = BlockingSender::new(parts, SessionConfig::default())?;

    sender.feed("queued: this waits only for room in the buffer")?;
    let clone = sender.clone();
    let thread = std::thread::spawn(move || clone.send("durable: this waits for the agent's disk"));
    thread.join().map_err(|_| "the thread panicked")??;

    // Dropping a sender waits for nothing. The error here says how many records are unconfirmed.
    sender.close(Duration::from_secs(3))?;
    println!("{} records are stored", sender.counters().acknowledged.records);
    Ok(())
}
