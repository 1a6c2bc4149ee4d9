//! Sends a record and consumes it on async-std. Start `ackline agent` first.

use std::time::Duration;

use ackline::transports::h2::{AsyncStd, H2Transport};
use ackline::{Client, Entry, Session, SessionConfig};
use futures::TryStreamExt;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    async_std::task::block_on(run())
}

async fn run() -> Result<(), Box<dyn std::error::Error>> {
    let transport = H2Transport::new(AsyncStd, "127.0.0.1:16400".parse()?);
    let (sender, session) = Session::new(transport.clone(), AsyncStd, SessionConfig::default());
    async_std::task::spawn(session);
    sender.send("hello from async-std").await?;
    sender.close(Duration::from_secs(5)).await?;

    let mut consumer =
        Client::new(transport, AsyncStd).consumer("default", "example").await?.up_to_present();
    while let Some(entry) = consumer.try_next().await? {
        match entry {
            Entry::Record(record) => println!("{}", String::from_utf8_lossy(record.payload())),
            Entry::Gap(gap) => eprintln!("{gap}"),
        }
    }
    Ok(consumer.commit().await?)
}
