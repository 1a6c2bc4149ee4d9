//! Finds the reason why a server hangs up before its first HTTP/2 frame.
//!
//! A TLS server rejects a plain client, or a client's certificate, with an alert, and closes. The
//! client is writing by then, so without this it would mostly see a broken pipe.

use std::io::ErrorKind::InvalidData;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::runtime::Lock;
use crate::transports::net::Io;
use crate::transports::net::diagnosis::Diagnosis;

const SPEAKS_TLS: &str = "the agent speaks only TLS";
const NO_GREETING: &str = "the server does not greet in HTTP/2";
/// The start of an HTTP/1 response.
const HTTP_1: [u8; 2] = *b"HT";
/// The start of a TLS alert. As HTTP/2 it would be a `SETTINGS` frame of over a megabyte.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

/// What the latest connection got in place of a greeting. It is kept aside, since hyper
/// often reports only that the connection is gone.
pub(super) type Ungreeted = Arc<Lock<Option<(String, Diagnosis)>>>;

pub(super) struct Greeting {
    io: Box<dyn Io>,
    ungreeted: Ungreeted,
    is_awaited: bool,
}

impl Greeting {
    pub(super) fn new(io: Box<dyn Io>, ungreeted: Ungreeted) -> Self {
        *ungreeted.lock() = None;
        Self { io, ungreeted, is_awaited: true }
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
            let first = &buffer.filled()[start..];
            *self.ungreeted.lock() = match &read {
                _ if first.starts_with(&TLS_ALERT) => {
                    buffer.set_filled(start);
                    read = Err(io::Error::new(InvalidData, SPEAKS_TLS));
                    Some((SPEAKS_TLS.into(), Diagnosis::SPEAKS_TLS))
                }
                // rustls reports an alert with this kind.
                Err(alert) if alert.kind() == InvalidData => {
                    Some((alert.to_string(), Diagnosis::of(alert)))
                }
                Err(error) => Some((format!("{NO_GREETING}: {error}"), Diagnosis::NO_GREETING)),
                Ok(()) if first.is_empty() || first.starts_with(&HTTP_1) => {
                    Some((NO_GREETING.into(), Diagnosis::NO_GREETING))
                }
                Ok(()) => None,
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
