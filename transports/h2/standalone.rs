//! Sockets with no reactor: a worker thread waits for each one that would block.

use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::io::{AsyncRead, AsyncWrite};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{SendAncillaryBuffer, SendFlags, Shutdown};

use super::compat::boxed;
use crate::transports::{Address, Arrival, Bound, Io, Runtime};
use crate::{Clock, Sleep, Threads, Workers};

/// A closed peer must not kill a program that has left `SIGPIPE` alone.
#[cfg(not(target_vendor = "apple"))]
const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
#[cfg(target_vendor = "apple")]
const SEND_FLAGS: SendFlags = SendFlags::empty();

/// A [`Runtime`] and [`Clock`] for programs that have none. It works on any executor, and has no
/// global state, so a new one works in a forked child. Each connection takes up to two threads.
#[derive(Clone, Default)]
pub struct Standalone(Threads);

struct Socket {
    fd: Arc<OwnedFd>,
    threads: Threads,
    readable: Option<oneshot::Receiver<()>>,
    writable: Option<oneshot::Receiver<()>>,
}

impl Clock for Standalone {
    fn sleep(&self) -> Box<dyn Sleep> {
        self.0.sleep()
    }
}

#[async_trait]
impl Runtime for Standalone {
    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        let (address, (done, connected)) = (address.clone(), oneshot::channel());
        let connect = move || -> io::Result<OwnedFd> {
            if let Some(path) = address.unix_path() {
                return Ok(UnixStream::connect(path)?.into());
            }
            let socket = TcpStream::connect(address.authority())?;
            socket.set_nodelay(true)?;
            Ok(socket.into())
        };
        self.0.run(Box::new(move || drop(done.send(connect()))));
        Socket::new(connected.await.map_err(io::Error::other)??).map(boxed)
    }

    fn incoming(&self, socket: Bound) -> io::Result<BoxStream<'static, io::Result<Arrival>>> {
        let socket = Arc::new(socket);
        let (listener, mut waiter) = (socket.clone(), Socket::new(socket.duplicate()?)?);
        let accept = move || match &*listener {
            Bound::Tcp(listener) => listener.accept().map(|(io, peer)| (io.into(), Some(peer))),
            Bound::Unix(listener) => listener.accept().map(|(io, _)| (io.into(), None)),
        };
        let incoming = stream::poll_fn(move |cx| {
            let accepted = ready!(waiter.poll_io(PollFlags::IN, cx, |_| accept()));
            Poll::Ready(Some(accepted.and_then(|(fd, peer)| Ok((boxed(Socket::new(fd)?), peer)))))
        });
        Ok(incoming.boxed())
    }
}

impl Bound {
    fn duplicate(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Tcp(listener) => listener.try_clone().map(Into::into),
            Self::Unix(listener) => listener.try_clone().map(Into::into),
        }
    }
}

impl Socket {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self { fd: Arc::new(fd), threads: Threads::default(), readable: None, writable: None })
    }

    fn poll_io<T>(
        &mut self,
        interest: PollFlags,
        cx: &mut Context<'_>,
        mut operation: impl FnMut(&OwnedFd) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let waiting =
            if interest == PollFlags::IN { &mut self.readable } else { &mut self.writable };
        loop {
            match operation(&self.fd) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return Poll::Ready(result),
            }
            let ready = waiting.get_or_insert_with(|| {
                let (fd, (done, ready)) = (self.fd.clone(), oneshot::channel());
                self.threads.run(Box::new(move || {
                    // Whatever ends the wait, the operation is tried again and says more.
                    let _ = rustix::event::poll(&mut [PollFd::new(&fd, interest)], None);
                    drop(done);
                }));
                ready
            });
            let _ = ready!(ready.poll_unpin(cx));
            *waiting = None;
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_io(PollFlags::IN, cx, |fd| Ok(rustix::io::read(fd, &mut *buffer)?))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let send = |fd: &OwnedFd| {
            Ok(rustix::net::sendmsg(fd, parts, &mut SendAncillaryBuffer::default(), SEND_FLAGS)?)
        };
        self.poll_io(PollFlags::OUT, cx, send)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&self.fd, Shutdown::Write)?))
    }
}

impl Drop for Socket {
    /// Releases the threads that wait for it, which hold it open.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.fd, Shutdown::Both);
    }
}
