//! Valkey or Redis streams with `appendfsync always`, through a client that does nothing but
//! write prepared commands and scan the replies.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::process::{Running, free_address, wait_until};
use crate::support::{Latency, payloads, per_second};
use crate::{Figures, RECORD_BYTES};

const BATCH: usize = 4000;
const RECORDS: usize = 100 * BATCH;

struct Link {
    socket: TcpStream,
    replies: BufReader<TcpStream>,
    line: Vec<u8>,
}

pub(crate) fn measure(figures: &mut Figures) {
    let (dir, address) = (tempfile::tempdir().unwrap(), free_address());
    let start = |program| {
        let mut command = Command::new(program);
        command.current_dir(&dir).stdout(Stdio::null()).args([
            "--bind",
            "127.0.0.1",
            "--port",
            &address[10..],
        ]);
        command.args([
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--save",
            "",
            "--auto-aof-rewrite-percentage",
            "0",
        ]);
        command.spawn().ok()
    };
    let server = Running(
        ["valkey-server", "redis-server"]
            .into_iter()
            .find_map(start)
            .expect("no valkey-server or redis-server"),
    );
    wait_until("Valkey", || TcpStream::connect(&address).is_ok());
    let mut link = Link::new(&address);

    let mut transaction = command(&[b"MULTI"]);
    payloads(RECORD_BYTES).take(BATCH).for_each(|payload| transaction.extend(add(b"log", payload)));
    transaction.extend(command(&[b"EXEC"]));
    let mut socket = link.socket.try_clone().unwrap();
    let rate = per_second(RECORDS, || {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..RECORDS / BATCH).for_each(|_| socket.write_all(&transaction).unwrap())
            });
            (0..RECORDS / BATCH * (BATCH + 2)).for_each(|_| _ = link.reply(&mut |_| {}));
        });
    });
    figures.add("valkey", "write", rate);
    assert_eq!(link.call(&command(&[b"XLEN", b"log"])), RECORDS);
    figures.add("valkey", "peak", server.status_field("VmHWM") as f64 / 1024.0);

    link.call(&command(&[b"XGROUP", b"CREATE", b"log", b"group", b"0"]));
    figures.add("valkey", "read", per_second(RECORDS, || link.read_and_acknowledge()));
    figures
        .add_latency("valkey", Latency::measure(|payload| _ = link.call(&add(b"single", payload))));
}

fn add(stream: &[u8], payload: &[u8]) -> Vec<u8> {
    command(&[b"XADD", stream, b"*", b"p", payload])
}

fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        write!(bytes, "${}\r\n", word.len()).unwrap();
        bytes.extend_from_slice(word);
        bytes.extend_from_slice(b"\r\n");
    }
    bytes
}

impl Link {
    fn new(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        Self {
            replies: BufReader::with_capacity(1 << 20, socket.try_clone().unwrap()),
            socket,
            line: Vec::new(),
        }
    }

    fn call(&mut self, command: &[u8]) -> usize {
        self.socket.write_all(command).unwrap();
        self.reply(&mut |_| {})
    }

    /// Each acknowledgement goes out along with the next read, so that they share a sync.
    fn read_and_acknowledge(&mut self) {
        let count = BATCH.to_string();
        let read = command(&[
            b"XREADGROUP",
            b"GROUP",
            b"group",
            b"c",
            b"COUNT",
            count.as_bytes(),
            b"STREAMS",
            b"log",
            b">",
        ]);
        self.socket.write_all(&read).unwrap();
        for _ in 0..RECORDS / BATCH {
            let mut ids = Vec::new();
            self.reply(&mut |text| {
                ids.extend((text.len() > 3 && text.len() < RECORD_BYTES).then(|| text.to_vec()))
            });
            let words: Vec<&[u8]> = [&b"XACK"[..], b"log", b"group"]
                .into_iter()
                .chain(ids.iter().map(|id| &id[..]))
                .collect();
            assert_eq!(self.call(&[command(&words), read.clone()].concat()), BATCH);
        }
        self.reply(&mut |_| {});
    }

    /// Reads one reply, shows `visit` its strings, and returns its number.
    fn reply(&mut self, visit: &mut impl FnMut(&[u8])) -> usize {
        self.line.clear();
        self.replies.read_until(b'\n', &mut self.line).unwrap();
        let text = str::from_utf8(&self.line[1..]).unwrap().trim_end();
        assert_ne!(self.line[0], b'-', "{text}");
        let number = text.parse().unwrap_or(0);
        match self.line[0] {
            b'*' => (0..number).for_each(|_| _ = self.reply(visit)),
            b'$' => {
                self.line.resize(number + 2, 0);
                std::io::Read::read_exact(&mut self.replies, &mut self.line).unwrap();
                visit(&self.line[..number]);
            }
            _ => {}
        }
        number
    }
}
