//! What both ends do with an HTTP/2 connection and its streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h2::{Ping, PingPong, RecvStream, SendStream};

/// Sends a ping whenever the socket asks for one.
pub(super) struct Pinger {
    pub(super) due: Arc<AtomicBool>,
    pub(super) pings: Option<PingPong>,
}

impl Pinger {
    /// To be called after the connection has been polled.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        if let Some(pings) = self.pings.as_mut().filter(|_| self.due.swap(false, Ordering::Relaxed))
        {
            // The socket judges the answer. A pong is taken only to make way for the next ping.
            let _ = pings.poll_pong(cx);
            let _ = pings.send_ping(Ping::opaque());
        }
    }
}

/// Says whether the stream takes another message, once it has sent nearly all of the last: h2
/// would buffer without limit.
pub(super) fn poll_ready(stream: &mut SendStream<impl Buf>, cx: &mut Context<'_>) -> Poll<bool> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        if !matches!(ready!(stream.poll_capacity(cx)), Some(Ok(_))) {
            return Poll::Ready(false);
        }
    }
    Poll::Ready(true)
}

/// The peer may send more only as chunks are taken, which is how a slow reader holds it back.
pub(super) fn poll_chunk(
    stream: &mut RecvStream,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Bytes, h2::Error>>> {
    let chunk = ready!(stream.poll_data(cx));
    if let Some(Ok(chunk)) = &chunk {
        // This fails only on a stream that has ended.
        let _ = stream.flow_control().release_capacity(chunk.len());
    }
    Poll::Ready(chunk)
}
