//! One connection. While the inbox is full it is not read, which holds its sender back.

use std::future::poll_fn;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use super::inbox::Inbox;
use super::peers::Peers;
use super::quiet::Quiet;
use crate::decode::syslog::{Frame, Framer, Framing};
use crate::runtime::unless;
use crate::transports::Io;

const READ_BYTES: usize = 64 << 10;
/// More of an unfinished message than this needs memory from the agent's budget, and must end in time.
const RESTING_BYTES: usize = 16 << 10;
const LARGE_MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);
const OFFERS: &str = "200 OK\nrelp_version=0\nrelp_software=ackline\ncommands=syslog";

pub(super) struct Connection<'a> {
    pub(super) io: Box<dyn Io>,
    pub(super) sender: String,
    pub(super) framing: Framing,
    pub(super) inbox: &'a Inbox,
    pub(super) peers: &'a Peers,
    pub(super) quiet: &'a Quiet,
}

impl Connection<'_> {
    pub(super) async fn serve(mut self) {
        let mut buffer = Vec::new();
        let ended = self.take_frames(&mut buffer).await;
        // RELP's sender repeats what had no answer.
        if !buffer.is_empty() && self.framing == Framing::Plain {
            self.inbox.room().await;
            let (mut delivery, sender) = (self.inbox.deliver(), &self.sender);
            delivery.message(&buffer, sender);
            if let Err(error) = ended {
                delivery.loss(&format!("a syslog message from {sender} was cut short: {error}"));
            }
        }
    }

    async fn take_frames(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let mut framer = Framer::new(self.framing, self.inbox.max_message_bytes());
        let mut large = None;
        loop {
            if buffer.len() <= RESTING_BYTES {
                buffer.shrink_to(RESTING_BYTES);
                large = None;
            } else if large.is_none() {
                large = Some((self.inbox.memory_for_large_message().await, LARGE_MESSAGE_TIMEOUT));
            }
            let patience = large.as_mut().map(|(_, patience)| patience);
            let Some(count) = self.read(buffer, patience).await? else { continue };
            if count == 0 {
                return Ok(());
            }
            let before = buffer.len();
            let (answers, is_open) = self.deliver(&mut framer, buffer);
            large.take_if(|_| buffer.len() < before);
            if !answers.is_empty() {
                self.inbox.flush().await;
                self.io.write_all(&answers).await?;
            }
            if !is_open {
                return Ok(());
            }
            // Otherwise one fast sender would fill the inbox alone.
            tokio::task::yield_now().await;
        }
    }

    /// `None` if others have filled the inbox meanwhile. 0 is the end. Only the wait for the sender
    /// is taken from `patience`.
    async fn read(
        &mut self,
        buffer: &mut Vec<u8>,
        patience: Option<&mut Duration>,
    ) -> io::Result<Option<usize>> {
        self.inbox.room().await;
        let read = poll_fn(|cx| {
            if self.inbox.is_full() {
                return Poll::Ready(Ok(None));
            }
            // It is on the stack, so that an idle connection has no buffer.
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut input = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.io).poll_read(cx, &mut input))?;
            buffer.extend_from_slice(input.filled());
            Poll::Ready(Ok(Some(input.filled().len())))
        });
        let read = async { unless(self.quiet.after_stop(), read).await.unwrap_or(Ok(Some(0))) };
        let Some(patience) = patience else { return read.await };
        let began = Instant::now();
        let count = tokio::time::timeout(*patience, read).await?;
        *patience = patience.saturating_sub(began.elapsed());
        count
    }

    /// Returns RELP's answers, and whether the connection goes on.
    fn deliver(&self, framer: &mut Framer, buffer: &mut Vec<u8>) -> (Vec<u8>, bool) {
        let (mut delivery, sender) = (self.inbox.deliver(), &self.sender);
        let (mut input, mut answers, mut is_open) = (&buffer[..], Vec::new(), true);
        while is_open && let Some((frame, number)) = framer.next(&mut input) {
            let mut answer = "200 OK";
            match frame {
                Frame::Message(message) => delivery.message(message, sender),
                // The gap is acknowledged in its place, or it would come again for ever.
                Frame::Oversized => delivery.oversized(sender),
                Frame::Command(b"open") => answer = OFFERS,
                Frame::Command(b"close") => is_open = false,
                Frame::Command(_) => answer = "500 unknown command",
                Frame::Broken => {
                    self.peers.complain(format_args!("{sender} does not speak RELP"));
                    return (answers, false);
                }
            }
            if self.framing == Framing::Relp {
                // Writing to a vector cannot fail.
                let _ = writeln!(answers, "{number} rsp {} {answer}", answer.len());
            }
        }
        buffer.drain(..buffer.len() - input.len());
        (answers, is_open)
    }
}
