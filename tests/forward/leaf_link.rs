//! A leaf node's link to its hub, which a message above the receiver's `max_payload` drops.
//!
//! Servers do that from version 2.11.16 on. This relay does it for older ones too, and counts.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub(crate) struct LeafLink {
    /// What the leaf node dials.
    pub(crate) address: String,
    drops: Arc<AtomicUsize>,
    is_closed: Arc<AtomicBool>,
}

impl LeafLink {
    pub(crate) fn start(hub: String, hub_limit: usize, leaf_limit: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let link = Self { address, drops: Arc::default(), is_closed: Arc::default() };
        let (drops, is_closed) = (link.drops.clone(), link.is_closed.clone());
        std::thread::spawn(move || {
            for leaf in listener.incoming().take_while(|_| !is_closed.load(Ordering::SeqCst)) {
                let (Ok(leaf), Ok(hub)) = (leaf, TcpStream::connect(&hub)) else { continue };
                for (from, to, limit) in [(&leaf, &hub, hub_limit), (&hub, &leaf, leaf_limit)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let drops = drops.clone();
                    std::thread::spawn(move || {
                        if copy_until_oversized(&from, &to, limit).is_ok() {
                            drops.fetch_add(1, Ordering::SeqCst);
                        }
                        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        link
    }

    /// How often a message has dropped the link.
    pub(crate) fn drops(&self) -> usize {
        self.drops.load(Ordering::SeqCst)
    }
}

impl Drop for LeafLink {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let _wakes_the_listener = TcpStream::connect(&self.address);
    }
}

/// Any other end of the connection is an error.
fn copy_until_oversized(from: &TcpStream, mut to: &TcpStream, limit: usize) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut from = BufReader::new(from);
    loop {
        let mut line = String::new();
        if from.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut body_bytes = 0;
        if line.starts_with("LMSG ") || line.starts_with("HMSG ") {
            let size: usize = line.split_whitespace().next_back().unwrap().parse().unwrap();
            if size > limit {
                return Ok(());
            }
            body_bytes = size + "\r\n".len();
        }
        // Newer servers would agree on compression, which this relay cannot read.
        to.write_all(line.replace("\"compress", "\"no_compress").as_bytes())?;
        io::copy(&mut from.by_ref().take(body_bytes as u64), &mut to)?;
    }
}
