//! tokio's sockets, timers and tasks.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::{FutureExt, Shared, select};
use futures::stream::BoxStream;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::threads::own::OwnWork;
use crate::transports::net::{Arrival, accept_loop};
use crate::transports::{Address, Bound, Io, Runtime};
use crate::{Clock, Sleep};

/// tokio's [`Clock`], which also follows its paused time, and its sockets as a [`Runtime`].
#[derive(Clone, Copy, Debug, Default)]
pub struct TokioClock;

/// Made on first use, so that a session can be built outside the runtime.
struct TokioSleep(Option<Pin<Box<tokio::time::Sleep>>>);

/// Spawns tasks that end when the [`TaskScope`] is dropped.
#[derive(Clone)]
pub(super) struct ScopedExecutor(Shared<oneshot::Receiver<()>>);

pub(super) struct TaskScope {
    _alive: oneshot::Sender<()>,
}

impl Clock for TokioClock {
    fn sleep(&self) -> Box<dyn Sleep> {
        Box::new(TokioSleep(None))
    }

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}

impl Sleep for TokioSleep {
    fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = deadline.into();
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.poll_unpin(cx)
    }
}

#[async_trait]
impl Runtime for TokioClock {
    async fn resolve(&self, name: &Address) -> io::Result<Vec<Address>> {
        Ok(tokio::net::lookup_host(name.authority()).await?.map(Address::from).collect())
    }

    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        if let Some(path) = address.unix_path() {
            return UnixStream::connect(path).await.map(boxed);
        }
        let socket = TcpStream::connect(address.authority()).await?;
        socket.set_nodelay(true)?;
        Ok(boxed(socket))
    }

    fn incoming(&self, socket: Bound) -> io::Result<BoxStream<'static, io::Result<Arrival>>> {
        Ok(match socket {
            Bound::Tcp(socket) => accept_loop(TcpListener::from_std(socket)?, |on| async move {
                on.accept().await.map(|(io, peer)| (boxed(io), Some(peer)))
            }),
            Bound::Unix(socket) => accept_loop(UnixListener::from_std(socket)?, |on| async move {
                Ok((boxed(on.accept().await?.0), None))
            }),
        })
    }
}

fn boxed(socket: impl Io) -> Box<dyn Io> {
    Box::new(socket)
}

pub(super) fn task_scope() -> (TaskScope, ScopedExecutor) {
    let (_alive, ended) = oneshot::channel();
    (TaskScope { _alive }, ScopedExecutor(ended.shared()))
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for ScopedExecutor {
    fn execute(&self, task: F) {
        tokio::spawn(OwnWork::new(select(self.0.clone(), Box::pin(task)).map(drop)));
    }
}
