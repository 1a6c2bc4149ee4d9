//! A syslog input, from its socket's binding to its last record.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use jiff::tz::TimeZone;

use super::address::Scheme;
use super::datagrams::{self, Receiver};
use super::inbox::Inbox;
use super::peers::Peers;
use super::quiet::Quiet;
use super::streams::Connection;
use super::{Network, SyslogAddress};
use crate::agent::Agent;
use crate::decode::syslog::{Framing, Parser};
use crate::input::Observer;
use crate::model::Name;
use crate::queue::encode_origin;
use crate::runtime::{timeout, unless};
#[cfg(feature = "tls")]
use crate::transports::ServerTls;
use crate::transports::net::arrivals::{MAX_CONNECTIONS, arrivals};
use crate::transports::{Arrival, Bound, Io, TokioClock};

/// After a stop, for reading and then for storing. The agent waits for both together.
const LAST_READS: Duration = Duration::from_millis(900);
const LAST_WRITE: Duration = Duration::from_millis(900);

/// The settings of a [`SyslogListener`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyslogConfig {
    /// Where to listen.
    pub address: SyslogAddress,
    /// The queue to write to: `default`.
    pub queue: Name,
    /// Metadata for every record, 64 KiB at most.
    pub meta: BTreeMap<String, String>,
    /// Who may send. If it is empty all may, which needs a local address or client certificates.
    pub allow: Vec<Network>,
}

/// A socket on which an agent takes syslog.
pub struct SyslogListener {
    config: SyslogConfig,
    socket: Option<Socket>,
    origin: Bytes,
    #[cfg(feature = "tls")]
    tls: Option<ServerTls>,
}

enum Socket {
    Datagrams(OwnedFd),
    Streams(Bound),
}

impl SyslogConfig {
    /// With the defaults for all else.
    pub fn new(address: SyslogAddress) -> Self {
        Self { address, queue: Name::default(), meta: BTreeMap::new(), allow: Vec::new() }
    }

    /// `asks_for_certificates` is `None` without TLS. Returns the encoded metadata. It blocks to
    /// resolve a name.
    pub(crate) fn check(&self, asks_for_certificates: Option<bool>) -> io::Result<Bytes> {
        let (address, is_tls) = (&self.address, self.address.scheme == Scheme::Tls);
        let is_guarded = !self.allow.is_empty() || is_tls && asks_for_certificates == Some(true);
        let fault = if is_tls && asks_for_certificates.is_none() {
            "needs a certificate: set [tls]"
        } else if address.scheme == Scheme::Unix && !self.allow.is_empty() {
            "has no use for allow: the rights on its directory say who may send"
        } else if !is_guarded && !address.place.is_local()? {
            "can be reached from other machines, and syslog has no credential: set allow, as in \
             [\"10.0.0.0/8\"], or use tls:// with client certificates"
        } else {
            let meta = Vec::from_iter(self.meta.iter().map(|(key, value)| (&**key, &**value)));
            return encode_origin("", &meta).map_err(io::Error::other);
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, format!("{address} {fault}")))
    }
}

impl SyslogListener {
    /// Listens at once, and needs no runtime for it. It blocks to resolve a name.
    pub fn bind(config: SyslogConfig) -> io::Result<Self> {
        Self::bind_checked(config, None)
    }

    /// As [`Self::bind`], with the certificate for a `tls://` address.
    #[cfg(feature = "tls")]
    pub fn bind_with_tls(config: SyslogConfig, tls: ServerTls) -> io::Result<Self> {
        let listener = Self::bind_checked(config, Some(tls.asks_for_certificates()))?;
        Ok(Self {
            tls: Some(tls).filter(|_| listener.config.address.scheme == Scheme::Tls),
            ..listener
        })
    }

    /// Where it listens: port 0 has become a real one.
    pub fn address(&self) -> &SyslogAddress {
        &self.config.address
    }

    /// Serves until the agent stops or `stop` resolves, and then for up to 2 s stores what has
    /// arrived. It must run within a tokio runtime. Cancelling it loses what is not stored yet.
    pub async fn serve(
        mut self,
        agent: Agent,
        observer: Arc<dyn Observer>,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let _delays_the_shutdown = agent.open_call();
        let (quiet, scheme) =
            (Quiet::new(unless(agent.stopping(), stop).map(drop)), self.config.address.scheme);
        let parser = Parser::new(TimeZone::system(), scheme == Scheme::Unix);
        let inbox = Inbox::open(
            agent,
            self.config.queue.clone(),
            self.origin.clone(),
            parser,
            observer.clone(),
        );
        let Some(inbox) = unless(quiet.stop(), inbox).await else { return Ok(()) };
        let peers = Peers::new(self.config.allow.clone(), observer.clone());
        let receive = async {
            let too_late = quiet.stop().then(|()| tokio::time::sleep(LAST_READS));
            let ended = match self.socket.take() {
                Some(Socket::Datagrams(socket)) => {
                    let mut receiver = Receiver::new(socket, &inbox, &peers)?;
                    let ended = unless(too_late, receiver.serve(&quiet)).await;
                    receiver.report_drops();
                    ended
                }
                Some(Socket::Streams(socket)) => {
                    unless(too_late, self.accept(socket, &inbox, &peers, &quiet)).await
                }
                None => Some(Ok(())),
            };
            if ended.is_none() && scheme != Scheme::Relp {
                inbox.deliver().loss("the syslog input stopped while messages were still arriving");
            }
            if timeout(&TokioClock, LAST_WRITE, inbox.flush()).await.is_none()
                && scheme != Scheme::Relp
            {
                observer.error(format_args!(
                    "the queue cannot store, so the last syslog messages are lost"
                ));
            }
            ended.unwrap_or(Ok(()))
        };
        unless(inbox.keep_storing(), receive).await.unwrap_or(Ok(()))
    }

    fn bind_checked(
        mut config: SyslogConfig,
        asks_for_certificates: Option<bool>,
    ) -> io::Result<Self> {
        let (origin, place) = (config.check(asks_for_certificates)?, &config.address.place);
        let (socket, place) = match config.address.scheme {
            Scheme::Udp | Scheme::Unix => {
                datagrams::bind(place).map(|(it, at)| (Socket::Datagrams(it), at))?
            }
            Scheme::Tcp | Scheme::Tls | Scheme::Relp => {
                Bound::bind(place).map(|(it, at)| (Socket::Streams(it), at))?
            }
        };
        config.address.place = place;
        Ok(Self {
            config,
            socket: Some(socket),
            origin,
            #[cfg(feature = "tls")]
            tls: None,
        })
    }

    async fn accept(
        &self,
        socket: Bound,
        inbox: &Inbox,
        peers: &Peers,
        quiet: &Quiet,
    ) -> io::Result<()> {
        let SyslogAddress { scheme, place } = &self.config.address;
        let framing = if *scheme == Scheme::Relp { Framing::Relp } else { Framing::Plain };
        if let Bound::Tcp(socket) = &socket {
            // Accepted sockets inherit it. Nothing else shows that a silent sender has died.
            rustix::net::sockopt::set_socket_keepalive(socket, true)?;
        }
        let incoming = Box::pin(arrivals(&TokioClock, socket, place)?);
        let until_quiet = stream::unfold(incoming, async |mut incoming| {
            Some((unless(quiet.after_stop(), incoming.next()).await??, incoming))
        });
        let serve = |(arrival, counted): (Arrival, _)| async move {
            let _until_it_ends = counted;
            let Some(sender) = arrival.1.and_then(|peer| peers.admit(peer)) else { return };
            // The handshake has logged its failure.
            let Some(Ok(io)) = unless(quiet.after_stop(), self.secure(arrival)).await else {
                return;
            };
            Connection { io, sender, framing, inbox, peers, quiet }.serve().await;
        };
        until_quiet.for_each_concurrent(MAX_CONNECTIONS, serve).await;
        Ok(())
    }

    async fn secure(&self, arrival: Arrival) -> io::Result<Box<dyn Io>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.accept(arrival.0, arrival.1, b"syslog", &TokioClock).await;
        }
        Ok(arrival.0)
    }
}

crate::model::opaque_debug!(SyslogListener);
