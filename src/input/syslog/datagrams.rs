//! A UDP or unix socket. While the inbox is full it is not read. A local sender then waits, and for
//! UDP the kernel drops what does not fit, and counts it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, recvfrom};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::inbox::Inbox;
use super::peers::Peers;
use super::quiet::Quiet;
use crate::runtime::unless;
use crate::transports::Address;
use crate::transports::net::address::remove_if_stale;

/// It outlasts a slow sync. The system may grant less.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
const DATAGRAMS_PER_TURN: usize = 64;
/// While datagrams keep coming, the drops of this long make one gap.
const GAP_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Receiver<'a> {
    /// It only waits for the descriptor, which may be of either kind.
    socket: UdpSocket,
    inbox: &'a Inbox,
    peers: &'a Peers,
    /// The kernel's count when it was last reported, and when that was.
    reported: (u32, Instant),
}

/// Returns the address with a real port in place of 0.
pub(super) fn bind(address: &Address) -> io::Result<(OwnedFd, Address)> {
    let (socket, address): (OwnedFd, _) = match address.unix_path() {
        Some(path) => (bind_path(path)?.into(), address.clone()),
        None => {
            let socket = std::net::UdpSocket::bind(address.authority())?;
            let bound = socket.local_addr()?.into();
            (socket.into(), bound)
        }
    };
    rustix::io::ioctl_fionbio(&socket, true)?;
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES);
    Ok((socket, address))
}

fn bind_path(path: &Path) -> io::Result<UnixDatagram> {
    remove_if_stale(path)?;
    let socket = UnixDatagram::bind(path)?;
    // As with /dev/log, and with a port on loopback, every user of the machine may send.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}

impl<'a> Receiver<'a> {
    pub(super) fn new(socket: OwnedFd, inbox: &'a Inbox, peers: &'a Peers) -> io::Result<Self> {
        let socket = UdpSocket::from_std(socket.into())?;
        Ok(Self { socket, inbox, peers, reported: (0, Instant::now()) })
    }

    pub(super) async fn serve(&mut self, quiet: &Quiet) -> io::Result<()> {
        let own_host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut space = vec![0; self.inbox.max_message_bytes() + 1];
        loop {
            self.inbox.room().await;
            if unless(quiet.after_stop(), self.socket.readable()).await.transpose()?.is_none() {
                return Ok(());
            }
            let is_drained = match self
                .socket
                .try_io(Interest::READABLE, || self.receive_some(&mut space, &own_host))
            {
                Err(error) if error.kind() == ErrorKind::WouldBlock => true,
                received => received.map(|()| false)?,
            };
            if is_drained || self.reported.1.elapsed() >= GAP_INTERVAL {
                self.report_drops();
            }
            tokio::task::yield_now().await;
        }
    }

    /// It fails with `WouldBlock` once no datagram is left.
    fn receive_some(&self, space: &mut [u8], own_host: &str) -> io::Result<()> {
        let mut delivery = self.inbox.deliver();
        for _ in 0..DATAGRAMS_PER_TURN {
            let (len, _, peer) = recvfrom(&self.socket, &mut *space, RecvFlags::empty())?;
            let sender = match peer.and_then(|peer| SocketAddr::try_from(peer).ok()) {
                Some(peer) => self.peers.admit(peer),
                None => Some(own_host.into()),
            };
            match sender {
                Some(sender) if len == space.len() => delivery.oversized(&sender),
                Some(sender) if len > 0 => delivery.message(&space[..len], &sender),
                _ => {}
            }
            if delivery.is_full() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn report_drops(&mut self) {
        let total = kernel_drops(&self.socket);
        let count =
            total.wrapping_sub(std::mem::replace(&mut self.reported, (total, Instant::now())).0);
        if count > 0 {
            self.inbox.deliver().loss(&format!(
                "{count} syslog datagrams were dropped, as the socket's buffer was full"
            ));
        }
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "rustix has no call for SO_MEMINFO")]
fn kernel_drops(socket: impl AsFd) -> u32 {
    use std::os::fd::AsRawFd;
    let mut figures = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&figures) as libc::socklen_t);
    // SAFETY: the kernel writes `len` bytes at most, and `figures` has that many.
    unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            figures.as_mut_ptr().cast(),
            &mut len,
        )
    };
    figures[libc::SK_MEMINFO_DROPS as usize]
}

/// Other systems have no count for one socket.
#[cfg(not(target_os = "linux"))]
fn kernel_drops(_: impl AsFd) -> u32 {
    0
}
