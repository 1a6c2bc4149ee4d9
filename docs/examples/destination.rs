//! A destination of your own: one file for each record, in `./example-files`.
//!
//! `cargo run --example destination` forwards the queue `default` of the agent at
//! `127.0.0.1:16400`, or at the address after it, until Ctrl-C.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::path::PathBuf;

use ackline::forward::{
    Delivery, Destination, Failure, ForwardConfig, Forwarder, Source, Standing,
};
use ackline::transports::h2::{H2Transport, Smol};
use ackline::{Client, Entry, Name, async_trait};
use smol::fs;
use smol::io::AsyncWriteExt;

struct ToFiles {
    folder: PathBuf,
    source: Option<Source>,
}

impl ToFiles {
    /// A record's name is the same each time that it is offered, so a repeat changes nothing.
    async fn write(&self, source: &Source, offset: u64, text: &[u8]) -> io::Result<()> {
        let name = format!("{offset:020}-{}", source.identity_at(offset));
        let mut file = fs::File::create(self.folder.join(name)).await?;
        file.write_all(text).await?;
        file.sync_all().await
    }
}

#[async_trait]
impl Destination for ToFiles {
    fn describe(&self) -> String {
        self.folder.display().to_string()
    }

    async fn open(&mut self, source: &Source) -> Result<Standing, Failure> {
        fs::create_dir_all(&self.folder).await.map_err(Failure::refused)?;
        self.source = Some(source.clone());
        Ok(Standing::default())
    }

    async fn deliver(&mut self, entries: &[Entry]) -> Result<Delivery, Failure> {
        let source = self.source.as_ref().ok_or_else(|| Failure::new("it is not open"))?;
        let (entries, mut rejected) = (&entries[..entries.len().min(100)], BTreeMap::new());
        for (index, entry) in entries.iter().enumerate() {
            let text = match entry {
                Entry::Gap(gap) => gap.to_string(),
                Entry::Record(record) => match str::from_utf8(record.payload()) {
                    Ok(text) => text.to_owned(),
                    Err(error) => {
                        rejected.insert(index, error.to_string());
                        continue;
                    }
                },
            };
            self.write(source, entry.offset(), text.as_bytes()).await.map_err(Failure::new)?;
        }
        // The forwarder commits what this answers, so the names must be durable too.
        let folder = fs::File::open(&self.folder).await.map_err(Failure::new)?;
        folder.sync_all().await.map_err(Failure::new)?;
        Ok(Delivery::Mixed { count: entries.len(), rejected })
    }

    async fn idle(&mut self) -> Failure {
        std::future::pending().await
    }

    fn close(&mut self) {
        self.source = None;
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).map(|text| text.parse()).transpose()?;
    let client = Client::new(H2Transport::new(Smol, address.unwrap_or_default()), Smol);
    let config = ForwardConfig::new(Name::default(), Name::new("to-files")?);
    let destination = ToFiles { folder: "example-files".into(), source: None };
    smol::block_on(Forwarder::remote(&client, config, destination).run());
    Ok(())
}
