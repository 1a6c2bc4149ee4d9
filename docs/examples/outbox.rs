//! Ships each row of an outbox exactly once, however often this program is killed.
//!
//! The outbox is a file with a row on each line, whose number is the row's id. With a database it
//! would be a table, and ids would have to become visible in rising order.
//!
//! ```sh
//! ackline agent &
//! mkdir outbox && seq 100000 > outbox/rows
//! cargo run --example outbox -- outbox    # kill it, add rows and run it again at will
//! ackline read --queue outbox
//! ```

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use ackline::transports::Address;
use ackline::transports::h2::{H2Transport, Smol};
use ackline::{Checkpoint, Session, SessionConfig, Ticket};

const ROWS_PER_NOTE: u64 = 1000;

/// What outlives the process.
struct State {
    ticket: Ticket,
    /// How far the agent has acknowledged. It may lag, as the agent knows better.
    checkpoint: Checkpoint,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let dir = args.next().ok_or("usage: outbox DIR [AGENT]")?;
    let agent = args.next().map(|address| address.parse()).transpose()?;
    smol::block_on(ship(Path::new(&dir), agent.unwrap_or_default()))
}

pub(crate) async fn ship(dir: &Path, agent: Address) -> Result<(), Box<dyn Error>> {
    let mut rows = BufReader::new(File::open(dir.join("rows"))?);
    // Two processes with one ticket would keep taking the session from each other.
    rows.get_ref().try_lock().map_err(|error| format!("is another copy running? {error}"))?;

    let mut state = State::load_or_create(dir)?;
    let config = SessionConfig { queue: Some("outbox".parse()?), ..SessionConfig::default() };
    let transport = H2Transport::new(Smol, agent);
    let (sender, session) =
        Session::resume(transport, Smol, config, state.ticket.clone(), state.checkpoint);
    smol::spawn(session).detach();

    // This is right also if the agent has forgotten the session, or was restored from a backup.
    let shipped = sender.last_seq_no().await?;
    println!("resuming after row {shipped}");

    let (mut id, mut line) = (0, Vec::new());
    // A last line without its newline is still being written.
    while rows.read_until(b'\n', &mut line)? > 0 && line.pop() == Some(b'\n') {
        id += 1;
        if id > shipped {
            sender.feed(id, &line).await?;
            if id % ROWS_PER_NOTE == 0 {
                state.note(dir, sender.checkpoint())?;
            }
        }
        line.clear();
    }
    sender.flush().await?;
    state.note(dir, sender.checkpoint())?;
    sender.close(Duration::from_secs(3)).await?;
    println!("rows up to {id} are stored");
    Ok(())
}

impl State {
    /// A new ticket is on disk before anything is sent under it.
    fn load_or_create(dir: &Path) -> Result<Self, Box<dyn Error>> {
        match fs::read_to_string(dir.join("state")) {
            Ok(text) => {
                let (ticket, checkpoint) =
                    text.trim().split_once(' ').ok_or("the state is damaged")?;
                Ok(Self { ticket: ticket.parse()?, checkpoint: checkpoint.parse()? })
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let state = Self { ticket: Ticket::generate(), checkpoint: Checkpoint::default() };
                state.save(dir)?;
                Ok(state)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn note(&mut self, dir: &Path, checkpoint: Option<Checkpoint>) -> io::Result<()> {
        let Some(news) = checkpoint.filter(|&now| now != self.checkpoint) else { return Ok(()) };
        self.checkpoint = news;
        self.save(dir)
    }

    /// A crash leaves the old state or the new one. It is private, as a ticket holds a proof.
    fn save(&self, dir: &Path) -> io::Result<()> {
        let draft = dir.join("state.new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{} {}", self.ticket.to_text(), self.checkpoint)?;
        file.sync_all()?;
        fs::rename(draft, dir.join("state"))?;
        File::open(dir)?.sync_all()
    }
}
