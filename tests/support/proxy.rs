//! A TCP proxy that loses replies and delays requests.
#![allow(dead_code, unreachable_pub, reason = "each test binary uses a part")]

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// A client that sends nothing for this long has finished its request.
const QUIET: Duration = Duration::from_millis(30);
/// Long enough for the client's next attempt to come first.
const LATENESS: Duration = Duration::from_millis(250);

pub struct Proxy {
    pub address: String,
    pub state: Arc<State>,
}

#[derive(Default)]
pub struct State {
    /// New connections are closed at once.
    pub is_down: AtomicBool,
    /// How many requests are held back now.
    pub late: AtomicUsize,
    /// How many connections it has passed on.
    pub connections: AtomicUsize,
    /// How many faults have struck.
    pub struck: AtomicUsize,
    /// A fault, and how many reads in its direction pass before it.
    armed: Mutex<Option<(Fault, usize)>>,
    is_dropped: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The client's connection breaks in place of a reply.
    LostReply,
    /// The client's connection breaks, and its request arrives afterwards.
    LateRequest,
}

impl Proxy {
    pub fn start(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, server) = (listener.local_addr().unwrap().to_string(), server.to_owned());
        let proxy = Self { address, state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            let clients =
                listener.incoming().flatten().take_while(|_| !state.is_dropped.load(SeqCst));
            for client in clients.filter(|_| !state.is_down.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(&server) else { continue };
                state.connections.fetch_add(1, SeqCst);
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                for ((from, to), fault) in
                    [((client, server), Fault::LateRequest), (back, Fault::LostReply)]
                {
                    let state = state.clone();
                    thread::spawn(move || state.pump(&from, &to, fault));
                }
            }
        });
        proxy
    }

    /// It takes the place of a fault that has not struck.
    pub fn arm(&self, fault: Option<(Fault, usize)>) {
        *self.state.armed.lock().unwrap() = fault;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, SeqCst);
        let _wakes_the_listener = TcpStream::connect(&self.address);
    }
}

impl State {
    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, fault: Fault) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 20];
        to.set_nodelay(true)?;
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if !self.strikes(fault) {
                // A reply to a client that is gone must not end a late request's connection.
                let _ = to.write_all(&buffer[..len]);
                continue;
            }
            if fault == Fault::LateRequest {
                let mut held = buffer[..len].to_vec();
                from.set_read_timeout(Some(QUIET))?;
                let _until_quiet = from.read_to_end(&mut held);
                let _ = from.shutdown(Shutdown::Both);
                thread::sleep(LATENESS);
                let _ = to.write_all(&held);
                thread::sleep(LATENESS);
                self.late.fetch_sub(1, SeqCst);
            }
            break;
        }
        to.shutdown(Shutdown::Both)
    }

    fn strikes(&self, fault: Fault) -> bool {
        let mut armed = self.armed.lock().unwrap();
        let Some((_, left)) = armed.as_mut().filter(|it| it.0 == fault) else { return false };
        if *left > 0 {
            *left -= 1;
            return false;
        }
        *armed = None;
        self.late.fetch_add((fault == Fault::LateRequest).into(), SeqCst);
        self.struck.fetch_add(1, SeqCst);
        true
    }
}
