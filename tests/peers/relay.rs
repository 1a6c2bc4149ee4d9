//! A relay that passes HTTP/2 frames on, and so can make either end an awkward peer to the other.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::process::wait_until;

const PREFACE_BYTES: usize = 24;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
pub(crate) const TINY_WINDOW: u32 = 64;
/// A fault comes once this much data has passed.
const MID_BATCH_BYTES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Agent,
}

/// What the victim's first connection meets.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Quirk {
    /// It may send [`TINY_WINDOW`] bytes at a time, and for a while none.
    TinyWindow,
    /// It gets no response headers until there is a message, and a while longer.
    LateHeaders,
    /// It gets this frame in mid-batch, and for a while nothing is read. The socket stays open.
    GoAway { last_stream: u32, code: u32, reason: &'static str },
}

pub(crate) struct Relay {
    pub(crate) address: String,
    pub(crate) state: Arc<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) connections: AtomicUsize,
    /// The "while" of a quirk lasts from when the relay sets this until the test clears it.
    pub(crate) is_stalled: AtomicBool,
    /// Of the frames that the victim sent after the first.
    pub(crate) largest_data: AtomicUsize,
    is_dropped: AtomicBool,
}

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

/// One direction of a connection.
struct Pump {
    from: TcpStream,
    back: Arc<Mutex<TcpStream>>,
    onward: Arc<Mutex<TcpStream>>,
    state: Arc<State>,
    quirk: Option<Quirk>,
    is_from_victim: bool,
}

impl Relay {
    pub(crate) fn start(agent: &str, victim: Side, quirk: Quirk) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, agent) = (listener.local_addr().unwrap().to_string(), agent.to_owned());
        let relay = Self { address, state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !state.is_dropped.load(SeqCst)) {
                let quirk = (state.connections.fetch_add(1, SeqCst) == 0).then_some(quirk);
                let ends = [client.unwrap(), TcpStream::connect(&agent).unwrap()];
                let writers =
                    ends.each_ref().map(|end| Arc::new(Mutex::new(end.try_clone().unwrap())));
                for (index, (from, side)) in
                    ends.into_iter().zip([Side::Client, Side::Agent]).enumerate()
                {
                    from.set_nodelay(true).unwrap();
                    let (back, onward) = (writers[index].clone(), writers[1 - index].clone());
                    let (state, is_from_victim) = (state.clone(), side == victim);
                    let mut pump = Pump { from, back, onward, state, quirk, is_from_victim };
                    thread::spawn(move || {
                        let _ended = pump.run(side);
                        let _ = pump.onward.lock().unwrap().shutdown(Shutdown::Write);
                    });
                }
            }
        });
        relay
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, SeqCst);
        self.state.is_stalled.store(false, SeqCst);
        let _wakes_the_listener = TcpStream::connect(&self.address);
    }
}

impl Pump {
    fn run(&mut self, side: Side) -> io::Result<()> {
        if side == Side::Client {
            let mut preface = [0; PREFACE_BYTES];
            self.from.read_exact(&mut preface)?;
            self.onward.lock().unwrap().write_all(&preface)?;
        }
        let (mut passed, mut held) = (0, None);
        loop {
            let mut frame = Frame::read(&mut self.from)?;
            let (len, before) = (frame.payload.len(), passed);
            passed += if frame.kind == DATA { len } else { 0 };
            let is_mid_batch = before < MID_BATCH_BYTES && passed >= MID_BATCH_BYTES;
            match (self.quirk, self.is_from_victim, frame.kind) {
                // The later of two values counts. The real window is never used up in these tests.
                (Some(Quirk::TinyWindow), false, SETTINGS) if len > 0 => {
                    frame
                        .payload
                        .extend(INITIAL_WINDOW_SIZE.into_iter().chain(TINY_WINDOW.to_be_bytes()));
                }
                (Some(Quirk::TinyWindow), true, DATA) if len > 0 => {
                    self.state.largest_data.fetch_max(if before > 0 { len } else { 0 }, SeqCst);
                    self.stall_if(is_mid_batch);
                    let payload = (len as u32).to_be_bytes().into();
                    Frame { kind: WINDOW_UPDATE, flags: 0, stream: frame.stream, payload }
                        .write(&self.back)?;
                }
                (Some(Quirk::LateHeaders), false, HEADERS) if passed == 0 => {
                    held = Some(frame);
                    continue;
                }
                (Some(Quirk::LateHeaders), false, DATA) => {
                    self.stall_if(held.is_some());
                    held.take().map_or(Ok(()), |headers| headers.write(&self.onward))?;
                }
                (Some(Quirk::GoAway { last_stream, code, reason }), _, DATA) if is_mid_batch => {
                    let payload =
                        [&last_stream.to_be_bytes(), &code.to_be_bytes(), reason.as_bytes()]
                            .concat();
                    let to_victim = if self.is_from_victim { &self.back } else { &self.onward };
                    Frame { kind: GOAWAY, flags: 0, stream: 0, payload }.write(to_victim)?;
                    self.stall_if(true);
                }
                _ => {}
            }
            frame.write(&self.onward)?;
        }
    }

    fn stall_if(&self, is_time: bool) {
        if is_time {
            self.state.is_stalled.store(true, SeqCst);
            wait_until("the test to end the stall", || !self.state.is_stalled.load(SeqCst));
        }
    }
}

impl Frame {
    fn read(from: &mut TcpStream) -> io::Result<Self> {
        let mut head = [0; 9];
        from.read_exact(&mut head)?;
        let [l0, l1, l2, kind, flags, stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, l0, l1, l2]) as usize];
        from.read_exact(&mut payload)?;
        Ok(Self { kind, flags, stream: u32::from_be_bytes(stream), payload })
    }

    fn write(&self, to: &Mutex<TcpStream>) -> io::Result<()> {
        let (len, stream) = ((self.payload.len() as u32).to_be_bytes(), self.stream.to_be_bytes());
        let bytes = [&len[1..], &[self.kind, self.flags], &stream, &self.payload].concat();
        to.lock().unwrap().write_all(&bytes)
    }
}
