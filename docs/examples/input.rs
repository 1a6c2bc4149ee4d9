//! An input of your own, which runs unchanged against an agent or a queue in this process.
//!
//! `cargo run --example input` stores in `./example-queue`, and with an address after it, such as
//! `127.0.0.1:16400`, in that agent. Each run goes on where the last one stopped.

use std::error::Error;

use ackline::input::{QueueSink, RecordSink};
use ackline::transports::h2::{H2Transport, Smol};
use ackline::{Queue, Session, Ticket};

/// Stands for a device that numbers its readings, and can give any of them again.
fn reading(number: u64) -> Option<String> {
    (!number.is_multiple_of(7)).then(|| format!("reading {number}"))
}

/// The sink knows how far it has come, so the input keeps no state.
async fn send_ten_more<S: RecordSink>(mut sink: S) -> Result<u64, S::Error> {
    let last = sink.last_seq_no().await?;
    for number in last + 1..=last + 10 {
        match reading(number) {
            Some(text) => sink.feed(number, text.into()).await?,
            None => sink.report_loss(number, &format!("reading {number} was garbled")).await?,
        }
    }
    sink.flush().await?;
    sink.last_seq_no().await
}

fn main() -> Result<(), Box<dyn Error>> {
    // A real input calls `Ticket::generate` once, and keeps the ticket private.
    let ticket = Ticket::new(1, 2);
    let last = smol::block_on(async {
        let Some(address) = std::env::args().nth(1) else {
            let queue = Queue::open("example-queue", Default::default()).await?;
            let sink = QueueSink::open(&queue, &ticket, Default::default()).await?;
            return Ok(send_ten_more(sink).await?);
        };
        let transport = H2Transport::new(Smol, address.parse()?);
        let (sender, session) = Session::with_ticket(transport, Smol, Default::default(), ticket);
        let _session = smol::spawn(session);
        Ok::<_, Box<dyn Error>>(send_ten_more(sender).await?)
    })?;
    println!("all through reading {last} is stored");
    Ok(())
}
