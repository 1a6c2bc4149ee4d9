//! Finds dead peers. Pings make a live one speak, and any byte counts as its answer: on a slow
//! link the pong itself may be minutes behind a large message.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Io;
use crate::runtime::{Alarm, Clock, timeout};

/// For connecting, and again for the peer's first byte.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn within_connect_timeout<T>(
    clock: &dyn Clock,
    handshake: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(clock, CONNECT_TIMEOUT, handshake).await.ok_or(io::ErrorKind::TimedOut)?
}

/// A socket whose reads fail once the peer has been silent for too long.
pub(crate) struct Watched {
    io: Box<dyn Io>,
    clock: Arc<dyn Clock>,
    alarm: Alarm,
    ping_interval: Duration,
    deadline: Instant,
    /// Whether the deadline fails the connection. Otherwise it only triggers a ping.
    answer_owed: bool,
    write_blocked: bool,
    ping_due: Arc<AtomicBool>,
}

impl Watched {
    pub(super) fn new(io: Box<dyn Io>, clock: Arc<dyn Clock>, ping_interval: Duration) -> Self {
        Self {
            io,
            alarm: Alarm::new(&clock),
            deadline: clock.now() + CONNECT_TIMEOUT,
            clock,
            ping_interval,
            answer_owed: true,
            write_blocked: false,
            ping_due: Arc::default(),
        }
    }

    /// After this much silence, whoever speaks HTTP/2 on the socket must send a ping.
    #[cfg(feature = "tonic")]
    pub(crate) fn ping_interval(&self) -> Duration {
        self.ping_interval
    }

    /// Is set by a read, when it is time for a ping.
    pub(crate) fn ping_due(&self) -> Arc<AtomicBool> {
        self.ping_due.clone()
    }

    fn heard(&mut self) {
        (self.deadline, self.answer_owed) = (self.clock.now() + self.ping_interval, false);
    }

    /// Counts a blocked write that goes on as a sign of life: the peer must have taken bytes.
    fn wrote(&mut self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if std::mem::replace(&mut self.write_blocked, result.is_pending()) && result.is_ready() {
            self.heard();
        }
        result
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        if let Poll::Ready(result) = Pin::new(&mut this.io).poll_read(cx, buffer) {
            this.heard();
            return Poll::Ready(result);
        }
        loop {
            ready!(this.alarm.poll_until(this.deadline, cx));
            if this.answer_owed {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "the peer has gone silent",
                )));
            }
            (this.deadline, this.answer_owed) = (this.clock.now() + PING_TIMEOUT, true);
            this.ping_due.store(true, Ordering::Relaxed);
        }
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.wrote(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.io).poll_write_vectored(cx, parts);
        self.wrote(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
