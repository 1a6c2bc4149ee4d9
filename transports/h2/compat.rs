//! Presents a socket of the `futures` family through the I/O traits that h2 wants.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use futures::io::{AsyncRead, AsyncWrite};
use futures::task::{ArcWake, AtomicWaker, waker_ref};
use pin_project::pin_project;
use tokio::io::ReadBuf;

use crate::transports::Io;

/// What a read may fill is zeroed first, and a socket seldom has more than this.
const MAX_READ_BYTES: usize = 256 << 10;

#[pin_project(project = CompatParts)]
struct Compat<T>(#[pin] T, Arc<Readiness>);

/// h2 tries to read whenever its task is woken, for whatever reason, and these runtimes make two
/// system calls to learn that nothing has come. So a read waits for the socket's own wake.
#[derive(Default)]
struct Readiness {
    is_drained: AtomicBool,
    reader: AtomicWaker,
}

impl ArcWake for Readiness {
    fn wake_by_ref(this: &Arc<Self>) {
        this.is_drained.store(false, Ordering::SeqCst);
        this.reader.wake();
    }
}

pub(super) fn boxed(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Box<dyn Io> {
    Box::new(Compat(socket, Arc::default()))
}

impl<T: AsyncRead> tokio::io::AsyncRead for Compat<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let CompatParts(socket, readiness) = self.project();
        readiness.reader.register(cx.waker());
        if readiness.is_drained.swap(true, Ordering::SeqCst) {
            return Poll::Pending;
        }
        let waker = waker_ref(readiness);
        let count = ready!(socket.poll_read(
            &mut Context::from_waker(&waker),
            buffer.initialize_unfilled_to(buffer.remaining().min(MAX_READ_BYTES))
        ));
        readiness.is_drained.store(false, Ordering::SeqCst);
        buffer.advance(count?);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite> tokio::io::AsyncWrite for Compat<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.project().0.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.project().0.poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().0.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().0.poll_close(cx)
    }
}
