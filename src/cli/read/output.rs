//! Standard output, written so that a slow reader blocks nothing and gets only whole lines.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use anyhow::ensure;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use smol::Async;

use super::delivery::Delivery;
use super::format::Format;
use super::subscription::Buffer;
use crate::model::Entry;

const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Output {
    file: File,
    /// For a pipe, socket or terminal. Others may share it, so it is not made non-blocking.
    readiness: Option<Async<File>>,
    format: Format,
    buffer: Vec<u8>,
    sent: usize,
    /// Where each entry that is not wholly sent ends in `buffer`, and its offset.
    ends: VecDeque<(usize, u64)>,
    is_within_line: bool,
    written: Option<u64>,
    delivery: Delivery,
}

impl Output {
    pub(super) fn open(format: Format) -> anyhow::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        ensure!(
            fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR),
            "there is no standard output"
        );
        // The system refuses to watch what is always ready, such as /dev/null.
        let readiness = match file.metadata()?.is_file() {
            true => None,
            false => Async::new_nonblocking(file.try_clone()?).ok(),
        };
        Ok(Self {
            delivery: Delivery::new(&file)?,
            file,
            readiness,
            format,
            buffer: Vec::new(),
            sent: 0,
            ends: VecDeque::new(),
            is_within_line: false,
            written: None,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The offset of the last entry that is wholly written.
    pub(super) fn written(&self) -> Option<u64> {
        self.written
    }

    /// The offset of the last entry that is wholly written, and no longer in a pipe or socket.
    pub(super) fn delivered(&mut self) -> io::Result<Option<u64>> {
        self.delivery.delivered(&self.file)
    }

    /// Drops all but the rest of a line that is begun.
    pub(super) fn drop_unbegun(&mut self) {
        self.ends.truncate(self.is_within_line.into());
    }

    /// Waits until the output takes something, and writes what it takes. Cancelling loses nothing.
    pub(super) async fn write_some(&mut self) -> io::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        while let Some(readiness) = &self.readiness
            && !self.has_room()?
        {
            readiness.writable().await?;
        }
        loop {
            match self.write_once() {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                result => result?,
            }
            if self.is_empty() {
                self.buffer.clear();
                self.sent = 0;
                return Ok(());
            }
            if !self.has_room()? {
                return Ok(());
            }
        }
    }

    /// A commit outlives a power cut, so a file that it stands for must too.
    pub(super) fn sync(&self) -> io::Result<()> {
        if self.file.metadata()?.is_file() { self.file.sync_data() } else { Ok(()) }
    }

    fn has_room(&self) -> io::Result<bool> {
        let mut watched = [PollFd::new(&self.file, PollFlags::OUT)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())))? > 0)
    }

    /// A pipe with room takes `PIPE_BUF` bytes whole and at once, and an empty one its whole size.
    fn room(&self) -> usize {
        if self.readiness.is_none() {
            return self.buffer.len();
        }
        #[cfg(target_os = "linux")]
        if rustix::io::ioctl_fionread(&self.file) == Ok(0)
            && let Ok(size) = rustix::pipe::fcntl_getpipe_size(&self.file)
        {
            return size;
        }
        libc::PIPE_BUF
    }

    /// Only a line that is longer than the room goes in parts.
    fn write_once(&mut self) -> io::Result<()> {
        let (start, reach) = (self.sent, self.sent + self.room());
        let whole = self.ends.partition_point(|&(end, _)| end <= reach);
        let end = whole.checked_sub(1).map_or(reach, |last| self.ends[last].0);
        if end > self.sent {
            match self.file.write(&self.buffer[self.sent..end])? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => (self.sent, self.is_within_line) = (self.sent + count, true),
            }
        }
        let done = self.ends.partition_point(|&(end, _)| end <= self.sent);
        let entries = self.ends.range(..done).map(|&(end, offset)| (self.sent - end, offset));
        self.delivery.wrote(&self.file, self.sent - start, entries)?;
        if let Some((end, offset)) = self.ends.drain(..done).next_back() {
            (self.written, self.is_within_line) = (Some(offset), end < self.sent);
        }
        Ok(())
    }
}

impl Buffer for Output {
    fn is_full(&self) -> bool {
        self.buffer.len() >= BUFFER_BYTES
    }

    fn push(&mut self, entry: &Entry) -> io::Result<()> {
        self.format.append(entry, &mut self.buffer)?;
        self.ends.push_back((self.buffer.len(), entry.offset()));
        Ok(())
    }
}
