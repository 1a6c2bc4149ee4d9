//! Turns an input into records.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use anyhow::Context;
use futures::executor::block_on;

use crate::cli::logging;
use crate::lines::{bom_len, first_line};
use crate::{Clock, NewRecord, Sender, Threads, TryFeedError};

/// A longer line is sent in pieces. With its metadata, each fits the session's record limit.
const MAX_LINE_BYTES: usize = 3_900_000;
const READ_BYTES: usize = 256 << 10;
const PARTIAL: &[(&str, &str)] = &[("_partial", "true")];

pub(super) struct Input {
    name: String,
    source: Box<dyn Read + Send>,
    /// Unknown for a pipe.
    pub(super) len: Option<u64>,
}

/// All are opened first, so that a mistyped name sends nothing.
pub(super) fn open(files: &[PathBuf]) -> anyhow::Result<Vec<Input>> {
    if files.is_empty() {
        return Ok(vec![Input {
            name: "standard input".into(),
            source: Box::new(io::stdin()),
            len: None,
        }]);
    }
    let open = |path: &PathBuf| {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let len = file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
        Ok(Input { name, source: Box::new(file), len })
    };
    files.iter().map(open).collect()
}

impl Input {
    pub(super) fn feed(mut self, sender: &Sender) -> anyhow::Result<()> {
        let (mut buffer, mut filled, clock) = (Vec::new(), 0, Threads::default());
        let (mut at_start, mut in_long_line) = (true, false);
        loop {
            buffer.resize(buffer.len().max(filled + READ_BYTES), 0);
            let count = match self.source.read(&mut buffer[filled..filled + READ_BYTES]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                count => count.with_context(|| format!("cannot read {}", self.name))?,
            };
            filled += count;
            let skipped = if at_start { bom_len(&buffer[..filled]) } else { 0 };
            let (mut done, now) = (skipped, clock.unix_micros());
            while let Some(line) = first_line(&buffer[done..filled], MAX_LINE_BYTES, count == 0) {
                if !std::mem::replace(&mut in_long_line, line.partial) && line.partial {
                    logging::say(format_args!(
                        "warning: {}: a line above {MAX_LINE_BYTES} bytes is sent in pieces",
                        self.name
                    ));
                }
                let record = NewRecord::new(line.text).with_timestamp(now);
                match sender.try_feed(record.with_meta(if line.partial { PARTIAL } else { &[] })) {
                    Ok(_) => {}
                    Err(TryFeedError::Full(record)) => drop(block_on(sender.feed(record))?),
                    Err(TryFeedError::Failed(error)) => return Err(error.into()),
                }
                done += line.consumed;
            }
            if count == 0 {
                return Ok(());
            }
            at_start &= done == 0;
            buffer.copy_within(done..filled, 0);
            filled -= done;
        }
    }
}
