//! Sends a record and consumes it on tokio. Start `ackline agent` first.

use std::time::Duration;

use ackline::transports::tonic::{TokioClock, TonicTransport};
use ackline::{Client, Entry, Session, SessionConfig};
use futures::TryStreamExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let transport = TonicTransport::new("127.0.0.1:16400".parse()?);
    let (sender, session) = Session::new(transport.clone(), TokioClock, SessionConfig::default());
    tokio::spawn(session);
    sender.send("hello from tokio").await?;
    sender.close(Duration::from_secs(5)).await?;

    let mut consumer =
        Client::new(transport, TokioClock).consumer("default", "example").await?.up_to_present();
    while let Some(entry) = consumer.try_next().await? {
        match entry {
            Entry::Record(record) => println!("{}", String::from_utf8_lossy(record.payload())),
            Entry::Gap(gap) => eprintln!("{gap}"),
        }
    }
    Ok(consumer.commit().await?)
}
