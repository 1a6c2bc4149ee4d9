//! Finds the reason why a server hangs up before its first HTTP/2 frame.
//!
//! A TLS server rejects a plain client, or a client's certificate, with an alert, and closes. The
//! client is writing by then, so without this it would mostly see a broken pipe.

use std::io::{self, ErrorKind::InvalidData, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::sync::Lock;
use crate::transports::Io;

pub(super) const SPEAKS_TLS: &str = "the agent speaks only TLS";
pub(super) const NO_GREETING: &str = "the server does not greet in HTTP/2";
/// The start of an HTTP/1 response.
const HTTP_1: [u8; 2] = *b"HT";
/// The start of a TLS alert. As HTTP/2 it would be a `SETTINGS` frame of over a megabyte.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

/// What the latest connection got in place of a greeting. It is kept aside, since hyper
/// often reports only that the connection is gone.
pub(super) type Rebuff = Arc<Lock<Option<String>>>;

pub(super) struct Greeting {
    io: Box<dyn Io>,
    rebuff: Rebuff,
    is_awaited: bool,
}

impl Greeting {
    pub(super) fn new(io: Box<dyn Io>, rebuff: Rebuff) -> Self {
        *rebuff.lock() = None;
        Self { io, rebuff, is_awaited: true }
    }

    /// After a failed write, looks for an alert that is still unread.
    fn explain<T>(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.is_awaited && matches!(written, Poll::Ready(Err(_))) {
            // A broken socket is readable, though the runtime may not have noticed yet.
            let mut start = [0; TLS_ALERT.len()];
            let _noted = ready!(Pin::new(self).poll_read(cx, &mut ReadBuf::new(&mut start)));
        }
        written
    }
}

impl AsyncRead for Greeting {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        let mut read = ready!(Pin::new(&mut self.io).poll_read(cx, buffer));
        if std::mem::take(&mut self.is_awaited) {
            if buffer.filled()[start..].starts_with(&TLS_ALERT) {
                buffer.set_filled(start);
                read = Err(io::Error::new(InvalidData, SPEAKS_TLS));
            }
            // rustls reports an alert with this kind too.
            let alert = read.as_ref().err().filter(|error| error.kind() == InvalidData);
            let first = &buffer.filled()[start..];
            let is_ungreeted = first.is_empty() || first.starts_with(&HTTP_1);
            *self.rebuff.lock() = match alert {
                Some(alert) => Some(alert.to_string()),
                None => is_ungreeted.then(|| match &read {
                    Ok(()) => NO_GREETING.into(),
                    Err(error) => format!("{NO_GREETING}: {error}"),
                }),
            };
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Greeting {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.explain(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, parts);
        self.explain(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.io).poll_flush(cx);
        self.explain(cx, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
