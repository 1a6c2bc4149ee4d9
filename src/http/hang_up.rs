//! Notices that a client has closed its side of the connection.
//!
//! It may still wait for its reply, or it may be gone, and nothing tells which. So its request is
//! answered, but does not wait for records or for room: a client that has given up tries again.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use tokio::io::{AsyncRead, ReadBuf};

/// A request's view of the end of its connection's input.
#[derive(Clone)]
pub(super) struct HangUp(Shared<oneshot::Receiver<()>>);

/// Reads one byte ahead, since hyper does not look at the socket while a request is served.
pub(super) struct Lookahead {
    next: Next,
    /// It is dropped at the end of the input.
    open: Option<oneshot::Sender<()>>,
}

enum Next {
    Unknown,
    Byte(u8),
    Failure(io::Error),
}

impl HangUp {
    pub(super) async fn heard(self) {
        let _ = self.0.await;
    }
}

impl Lookahead {
    pub(super) fn new() -> (Self, HangUp) {
        let (open, closed) = oneshot::channel();
        (Self { next: Next::Unknown, open: Some(open) }, HangUp(closed.shared()))
    }

    pub(super) fn peek(&mut self, io: Pin<&mut impl AsyncRead>, cx: &mut Context<'_>) {
        if self.open.is_none() || !matches!(self.next, Next::Unknown) {
            return;
        }
        let mut space = [0];
        let mut byte = ReadBuf::new(&mut space);
        let Poll::Ready(result) = io.poll_read(cx, &mut byte) else { return };
        match (result, byte.filled()) {
            (Ok(()), &[byte]) => self.next = Next::Byte(byte),
            (Ok(()), _) => self.open = None,
            (Err(error), _) => (self.next, self.open) = (Next::Failure(error), None),
        }
        // hyper may be waiting for just this.
        cx.waker().wake_by_ref();
    }

    pub(super) fn poll_read(
        &mut self,
        io: Pin<&mut impl AsyncRead>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match std::mem::replace(&mut self.next, Next::Unknown) {
            Next::Unknown => io.poll_read(cx, buffer),
            Next::Failure(error) => Poll::Ready(Err(error)),
            Next::Byte(byte) => {
                buffer.put_slice(&[byte]);
                // After a read of one byte, hyper would shrink its buffer.
                if let Poll::Ready(Err(error)) = io.poll_read(cx, buffer) {
                    self.next = Next::Failure(error);
                }
                Poll::Ready(Ok(()))
            }
        }
    }
}
