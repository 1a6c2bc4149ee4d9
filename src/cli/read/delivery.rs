//! Finds which entries the reader of a pipe or a unix socket has taken out of the kernel's buffer.
//!
//! The kernel tells only how much is unread, and that includes what other writers have added. So
//! this keeps two lower bounds, of all that has entered the buffer and all that has left it. Their
//! difference is what was unread at the last look. Whatever other writers do between two looks can
//! make an entry count as delivered late, but never early.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, getsockname};

pub(super) struct Delivery {
    kind: Kind,
    entered: u64,
    left: u64,
    /// For each entry that may be unread: what `left` must reach, and the entry's offset.
    in_transit: VecDeque<(u64, u64)>,
    delivered: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pipe,
    UnixSocket,
    /// A file, a terminal or a network socket. What is written to it counts as delivered.
    Other,
}

impl Delivery {
    pub(super) fn new(output: &File) -> io::Result<Self> {
        let kind = if output.metadata()?.file_type().is_fifo() {
            Kind::Pipe
        } else if getsockname(output).is_ok_and(|name| name.address_family() == AddressFamily::UNIX)
        {
            Kind::UnixSocket
        } else {
            Kind::Other
        };
        Ok(Self { kind, entered: 0, left: 0, in_transit: VecDeque::new(), delivered: None })
    }

    /// Notes a write of `bytes`. For each entry that it completed, `entries` has the number of
    /// those bytes that follow the entry, and its offset.
    pub(super) fn wrote(
        &mut self,
        output: &File,
        bytes: usize,
        entries: impl Iterator<Item = (usize, u64)>,
    ) -> io::Result<()> {
        self.entered += bytes as u64;
        self.measure(output)?;
        let entered = self.entered;
        self.in_transit.extend(entries.map(|(after, offset)| (entered - after as u64, offset)));
        self.release();
        Ok(())
    }

    /// The offset of the last entry that is delivered. It fails with `BrokenPipe` if the reader
    /// has gone and left entries behind.
    pub(super) fn delivered(&mut self, output: &File) -> io::Result<Option<u64>> {
        if self.in_transit.is_empty() {
            return Ok(self.delivered);
        }
        // This comes first, since a reader may take the rest and exit between the two calls.
        let is_abandoned = has_error(output)?;
        self.measure(output)?;
        self.release();
        if is_abandoned && !self.in_transit.is_empty() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(self.delivered)
    }

    fn measure(&mut self, output: &File) -> io::Result<()> {
        let unread = match self.kind {
            Kind::Pipe => rustix::io::ioctl_fionread(output)?,
            Kind::UnixSocket => unread_in_socket(output)?,
            Kind::Other => 0,
        };
        // A socket that is closed with bytes unread discards them, and sets an error before that.
        if self.kind == Kind::UnixSocket && has_error(output)? {
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.entered = self.entered.max(self.left + unread);
        self.left = self.entered - unread;
        Ok(())
    }

    fn release(&mut self) {
        let count = self.in_transit.partition_point(|&(end, _)| end <= self.left);
        let last = self.in_transit.drain(..count).next_back();
        self.delivered = last.map(|(_, offset)| offset).or(self.delivered);
    }
}

fn has_error(output: &File) -> io::Result<bool> {
    let mut watched = [PollFd::new(output, PollFlags::empty())];
    rustix::io::retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())))?;
    Ok(watched[0].revents().contains(PollFlags::ERR))
}

/// The kernel memory of unread writes. It exceeds their bytes, and is freed a write at a time.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "rustix has no safe call for SIOCOUTQ")]
fn unread_in_socket(socket: &File) -> io::Result<u64> {
    use rustix::ioctl::{Getter, Opcode, ioctl};
    // SAFETY: SIOCOUTQ, which has the number of TIOCOUTQ, writes one int and changes nothing.
    let unread = unsafe { ioctl(socket, Getter::<{ libc::TIOCOUTQ as Opcode }, u32>::new()) }?;
    Ok(unread.into())
}

/// Other systems do not tell the writer.
#[cfg(not(target_os = "linux"))]
fn unread_in_socket(_socket: &File) -> io::Result<u64> {
    Ok(0)
}
