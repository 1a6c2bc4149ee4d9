//! Standard input and pipes, which cannot be read twice and so have a plain session.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::executor::block_on;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::hub::{CLOSE_TIMEOUT, Hub, READ_BYTES, rejected};
use super::log::{JOIN_LIMIT, JOIN_QUIET, PIECE_QUIET};
use super::os::open_without_waiting;
use crate::decode::{Charset, Decoder, Flush, Format, Piece, Resume, is_compressed, partial};
use crate::model::Loss;
use crate::session::{Sender, TryFeedError};

/// How often a silent pipe looks for SIGTERM.
const SILENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// A writer often gets the same signal, and has this long for its last lines.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(super) struct Stream {
    /// `None` for standard input.
    path: Option<PathBuf>,
    file: File,
}

/// Reads until the end, or until soon after SIGTERM.
struct Interruptible<'a> {
    file: &'a File,
    hub: &'a Hub,
    stop_at: Option<Instant>,
    /// When a read that has found nothing fails with `TimedOut`.
    wake_at: Option<Instant>,
    end: Option<End>,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Closed,
    /// Stopped with nothing to read.
    Silent,
    /// Stopped while more was coming.
    CutOff,
}

impl Stream {
    pub(super) fn standard_input() -> anyhow::Result<Self> {
        let file = io::stdin().as_fd().try_clone_to_owned();
        Ok(Self { path: None, file: file.context("cannot read standard input")?.into() })
    }

    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let file = open_without_waiting(path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path: Some(path.to_owned()), file })
    }

    pub(super) fn send(self, hub: &Hub) -> anyhow::Result<()> {
        let name =
            self.path.as_ref().map_or("standard input".into(), |path| path.to_string_lossy());
        let sender = hub.plain_session(self.path.as_deref());
        let fed = self.feed(&name, &sender, hub);
        // What was read before the input failed is still delivered.
        if let Some(detail) = rejected(&name, block_on(sender.flush()))? {
            block_on(sender.send(&Loss::new(&detail)))?;
            hub.complain_of_loss(&detail);
        }
        block_on(sender.close(CLOSE_TIMEOUT))?;
        fed
    }

    fn feed(&self, name: &str, sender: &Sender, hub: &Hub) -> anyhow::Result<()> {
        let (decoding, failure) = (&hub.config.decoding, || format!("cannot read {name}"));
        let mut input =
            Interruptible { file: &self.file, hub, stop_at: None, wake_at: None, end: None };
        let first_bytes = input.first_bytes().with_context(failure)?;
        ensure!(!is_compressed(&first_bytes), "{name} is compressed: unpack it, or name its file");
        let charset = decoding.charset(&first_bytes);
        let mut decoder = Decoder::new(decoding, charset, Resume::default(), false);
        let mut input = first_bytes[charset.start as usize..].chain(input);
        // Where the oldest byte that is held lies, and since when it has been the oldest.
        let (mut oldest, mut since) = (0, Instant::now());
        let end = loop {
            let flush = match decoder.fill(READ_BYTES, |to| input.read(to)) {
                Ok(0) => break Ok(input.get_ref().1.end),
                Ok(_) => Flush::Nothing,
                Err(error) if error.kind() != io::ErrorKind::TimedOut => break Err(error),
                Err(_) if decoding.format != Format::Lines && since.elapsed() >= PIECE_QUIET => {
                    Flush::All
                }
                Err(_) => Flush::Joined,
            };
            drain(&mut decoder, flush, false, sender, hub)?;
            if decoder.resume().start() != oldest || decoder.held() == Flush::Nothing {
                (oldest, since) = (decoder.resume().start(), Instant::now());
            } else if decoder.holds_joined() && since.elapsed() >= JOIN_LIMIT {
                drain(&mut decoder, Flush::Joined, false, sender, hub)?;
                since = Instant::now();
            }
            let is_holding = decoder.held() != Flush::Nothing;
            input.get_mut().1.wake_at = is_holding.then(|| Instant::now() + JOIN_QUIET);
            hub.note_oddities(name, &mut decoder);
        };
        let is_interrupted = !matches!(end, Ok(Some(End::Closed)));
        if is_interrupted {
            // Only the unfinished line is a fragment, not the whole ones before it.
            drain(&mut decoder, Flush::Joined, false, sender, hub)?;
        }
        drain(&mut decoder, Flush::All, is_interrupted, sender, hub)?;
        hub.note_oddities(name, &mut decoder);
        ensure!(
            end.with_context(failure)? != Some(End::CutOff),
            "stopped before the end of {name}"
        );
        Ok(())
    }
}

/// Feeds `sender` every record that is ready.
fn drain(
    decoder: &mut Decoder,
    flush: Flush,
    is_fragment: bool,
    sender: &Sender,
    hub: &Hub,
) -> anyhow::Result<()> {
    let now = hub.clock.unix_micros();
    while let Some(Piece { mut record, .. }) = decoder.next(flush) {
        record.timestamp.get_or_insert(now);
        match sender.try_feed(if is_fragment { partial(record) } else { record }) {
            Ok(_) => {}
            Err(TryFeedError::Full(record)) => drop(block_on(sender.feed(record))?),
            Err(TryFeedError::Failed(error)) => return Err(error.into()),
        }
    }
    Ok(())
}

impl Interruptible<'_> {
    /// Enough to tell a BOM, but a short first line does not wait for the second.
    fn first_bytes(&mut self) -> io::Result<Vec<u8>> {
        let (mut bytes, mut byte) = (Vec::new(), [0]);
        while bytes.len() < Charset::MAX_BOM_BYTES && byte != *b"\n" && self.read(&mut byte)? > 0 {
            bytes.extend(byte);
        }
        Ok(bytes)
    }
}

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.end.is_none() {
            if self.hub.is_stopping() {
                self.stop_at.get_or_insert_with(|| Instant::now() + LAST_WORDS);
            }
            let is_late = self.stop_at.is_some_and(|at| Instant::now() >= at);
            let outcome = match poll(&mut [PollFd::new(self.file, PollFlags::IN)], Some(&SILENCE)) {
                Ok(0) => {
                    self.end = is_late.then_some(End::Silent);
                    if !is_late && self.wake_at.is_some_and(|at| Instant::now() >= at) {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    continue;
                }
                Ok(_) => rustix::io::read(self.file, &mut *buffer),
                Err(error) => Err(error),
            };
            match outcome {
                Ok(0) => self.end = Some(End::Closed),
                Ok(count) => {
                    self.end = is_late.then_some(End::CutOff);
                    return Ok(count);
                }
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(0)
    }
}
