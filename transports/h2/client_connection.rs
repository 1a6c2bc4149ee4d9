//! A client's connection, and those that are kept for the next call.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use h2::client::{Builder, Connection, SendRequest};

use super::connection::Pinger;
use crate::model::Status;
use crate::runtime::Lock;
use crate::transports::Runtime;
use crate::transports::net::framing::Framed;
use crate::transports::net::headers::MAX_HEADER_BYTES;
use crate::transports::net::{CLIENT_FRAME_BYTES, CLIENT_WINDOW_BYTES, Dialer, Watched};

const MAX_IDLE: usize = 8;
/// Nothing reads an idle connection or answers its pings, so it is trusted only for a moment.
const MAX_IDLE_TIME: Duration = Duration::from_secs(1);

/// It carries one call at a time, which drives it.
pub(super) struct ClientConnection {
    pub(super) opener: SendRequest<Framed>,
    connection: Connection<Watched, Framed>,
    pinger: Pinger,
}

/// Connections whose call has ended cleanly, oldest first.
#[derive(Clone, Default)]
pub(super) struct Idle(Arc<Lock<Vec<(Instant, ClientConnection)>>>);

impl ClientConnection {
    pub(super) async fn open(dialer: &Dialer<impl Runtime>) -> Result<Self, Status> {
        let socket = dialer.connect().await?;
        let due = socket.ping_due();
        let (opener, mut connection) = Builder::new()
            .initial_window_size(CLIENT_WINDOW_BYTES)
            .initial_connection_window_size(CLIENT_WINDOW_BYTES)
            .max_frame_size(CLIENT_FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(socket)
            .await
            .map_err(|error| dialer.broken(&error))?;
        let pinger = Pinger { due, pings: connection.ping_pong() };
        Ok(Self { opener, connection, pinger })
    }

    /// Ready once it has ended.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        let ended = self.connection.poll_unpin(cx);
        self.pinger.poll(cx);
        ended
    }
}

impl Idle {
    pub(super) fn keep(&self, connection: ClientConnection, now: Instant) {
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((now, connection));
    }

    /// The newest that the server is not known to have closed.
    pub(super) fn take(&self, now: Instant, cx: &mut Context<'_>) -> Option<ClientConnection> {
        let mut idle = self.0.lock();
        idle.retain(|(since, _)| now - *since < MAX_IDLE_TIME);
        std::iter::from_fn(|| idle.pop()).find_map(|(_, mut it)| {
            let is_open =
                it.poll(cx).is_pending() && matches!(it.opener.poll_ready(cx), Poll::Ready(Ok(())));
            is_open.then_some(it)
        })
    }
}

crate::model::opaque_debug!(Idle);
