//! Decides which file is read next, within the limits on connections and memory.
//!
//! A turn either opens a file's session and asks how much the agent has, or is a [`Pass`].

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::executor::block_on;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, select_biased};

use super::bookmark::Status;
use super::hub::{CLOSE_TIMEOUT, Hub, READ_BYTES};
use super::pass::{End, Extent, Pass, Passed};
use super::resume::resume_at;
use super::roster::{Roster, Serial};
use super::rotation;
use super::tracked::{Presence, Tracked};
use crate::input::stall::counted;
use crate::runtime::{Alarm, Threads};
use crate::session::{NumberedSender, SendError};

const TICK: Duration = Duration::from_millis(200);
/// With very many files the pause grows, so that surveys take a twentieth of the time.
const PAUSE_PER_SURVEY: u32 = 20;
const MAX_TICK: Duration = Duration::from_secs(2);
const MAX_SESSIONS: usize = 256;
const MAX_TURNS: usize = 32;
/// Turns of more than one read. Each may fill a session's byte budget.
const MAX_LARGE_TURNS: usize = 2;
/// When following, a file with more than this lets the others go in between.
const MAX_PASS_BYTES: u64 = 64 << 20;
const IDLE_SESSION: Duration = Duration::from_secs(60);
/// How long bookmarks are synced for at the end. The system writes the rest back soon after.
const LAST_SYNCS: Duration = Duration::from_secs(1);
/// Without `--follow`, how often files may change under the reader before it gives up.
const MAX_UPSETS: u32 = 100;

struct Schedule<'a> {
    roster: Roster,
    hub: &'a Hub,
    is_following: bool,
    sessions: HashMap<Serial, NumberedSender>,
    turns: FuturesUnordered<LocalBoxFuture<'a, (Serial, Result<Turn, SendError>)>>,
    due: VecDeque<Serial>,
    due_large: VecDeque<Serial>,
    large: HashSet<Serial>,
    has_held: bool,
    upsets: u32,
    lines: u64,
}

enum Turn {
    Asked { last_seq_no: u64 },
    Passed(Passed),
}

pub(super) fn run(roster: Roster, is_following: bool, hub: &Hub) -> anyhow::Result<()> {
    let was_begun = |file: &&Tracked| file.was_begun && file.presence != Presence::Gone;
    let resumed = roster.files.values().filter(was_begun).count() as u64;
    if resumed > 0 {
        let files = counted(resumed, "file");
        hub.say(format_args!("resuming {files}: only new lines are sent (--again sends all anew)"));
    }
    let mut schedule = Schedule {
        roster,
        hub,
        is_following,
        sessions: HashMap::new(),
        turns: FuturesUnordered::new(),
        due: VecDeque::new(),
        due_large: VecDeque::new(),
        large: HashSet::new(),
        has_held: false,
        upsets: 0,
        lines: 0,
    };
    let outcome = block_on(schedule.work());
    let noted = schedule.finish();
    match outcome {
        // The sessions were cut short, and the next run finds out how far they got.
        Err(error) if hub.is_stopping() && error.is::<SendError>() => noted?,
        outcome => outcome.and(noted)?,
    }
    if !is_following {
        let is_done = !schedule.roster.files.values().any(Tracked::wants_turn);
        ensure!(is_done, "stopped before the end: run it again to send the rest");
        let noun = if resumed > 0 { "new line" } else { "line" };
        hub.say(format_args!("sent {}", counted(schedule.lines, noun)));
    }
    Ok(())
}

impl Schedule<'_> {
    async fn work(&mut self) -> anyhow::Result<()> {
        if !self.is_following {
            self.hub.observer.backlog(self.backlog());
            for file in self.roster.files.values_mut() {
                let was_sent = file.was_begun && file.bookmark.marks.offered > 0;
                file.turns.must_ask = was_sent
                    && file.bookmark.marks.status == Status::Current
                    && file.presence == Presence::InDirectory;
            }
        } else if let Some(first) = self.roster.files.values_mut().next() {
            first.turns.must_ask = true;
        }
        let (mut alarm, mut tick_at) = (Alarm::new(&Threads::default()), Instant::now() + TICK);
        self.line_up()?;
        loop {
            self.start_turns()?;
            if self.turns.is_empty() && self.hub.is_stopping() {
                return Ok(());
            }
            if self.turns.is_empty() && !self.is_following {
                self.line_up()?;
                if self.roster.files.values().any(Tracked::is_elusive) {
                    self.look_again()?;
                } else if self.due.is_empty() {
                    return Ok(());
                }
                continue;
            }
            select_biased! {
                () = std::future::poll_fn(|cx| alarm.poll_until(tick_at, cx)).fuse() => {
                    let pause = self.tick()?;
                    tick_at = Instant::now() + pause;
                }
                (serial, turn) = self.turns.select_next_some() => self.end_turn(serial, turn?)?,
            }
        }
    }

    /// Returns the pause until the next.
    fn tick(&mut self) -> anyhow::Result<Duration> {
        self.note_acks()?;
        if !self.is_following {
            self.hub.observer.backlog(self.backlog());
            return Ok(TICK);
        }
        let cost = self.roster.survey(self.hub)?;
        self.line_up()?;
        while let Some((serial, _)) = self.idlest().filter(|(_, at)| at.elapsed() > IDLE_SESSION) {
            self.close(serial);
        }
        Ok((cost * PAUSE_PER_SURVEY).clamp(TICK, MAX_TICK))
    }

    fn line_up(&mut self) -> anyhow::Result<()> {
        for serial in rotation::spent(&self.roster, self.is_following) {
            self.close(serial);
            self.roster.retire(serial, self.hub)?;
        }
        let line = rotation::line_up(&mut self.roster, self.is_following, self.hub.is_agent_away());
        (self.due, self.has_held) = (line.due, line.has_held);
        self.due_large.clear();
        Ok(())
    }

    fn start_turns(&mut self) -> anyhow::Result<()> {
        // One at a time keeps the order of the arguments.
        let most = if self.is_following { MAX_TURNS.min(self.max_sessions()) } else { 1 };
        while self.turns.len() < most && !self.hub.is_stopping() {
            let has_room = self.large.len() < MAX_LARGE_TURNS;
            let large = if has_room { self.due_large.pop_front() } else { None };
            let Some(serial) = large.or_else(|| self.due.pop_front()) else { break };
            let Some(file) = self.roster.files.get(&serial) else { continue };
            if file.turns.is_busy || !file.wants_turn() {
                continue;
            }
            let is_large = file.backlog() > READ_BYTES as u64;
            if is_large && !has_room {
                self.due_large.push_back(serial);
            } else if self.sessions.contains_key(&serial) {
                self.start_pass(serial, is_large)?;
            } else {
                self.ask(serial)?;
            }
        }
        Ok(())
    }

    fn ask(&mut self, serial: Serial) -> anyhow::Result<()> {
        if self.sessions.len() >= self.max_sessions()
            && let Some((idlest, _)) = self.idlest()
        {
            self.close(idlest);
        }
        let Some(file) = self.roster.files.get_mut(&serial) else { return Ok(()) };
        self.roster.store.sync_ticket(&mut file.slot)?;
        let sender = self.hub.numbered_session(&file.bookmark.name, file.bookmark.ticket.clone());
        self.sessions.insert(serial, sender.clone());
        file.turns.is_busy = true;
        let asked = async move { Ok(Turn::Asked { last_seq_no: sender.last_seq_no().await? }) };
        self.turns.push(asked.map(move |turn| (serial, turn)).boxed_local());
        Ok(())
    }

    fn start_pass(&mut self, serial: Serial, is_large: bool) -> anyhow::Result<()> {
        let Some(file) = self.roster.files.get_mut(&serial) else { return Ok(()) };
        let (Some(mut extent), Some(sender)) = (file.unread(), self.sessions.get(&serial).cloned())
        else {
            return Ok(());
        };
        let open = match file.open() {
            Ok(open) => open,
            Err(error) => {
                file.fail(&error, self.hub);
                let has_moved = error.kind() == std::io::ErrorKind::NotFound;
                return if has_moved { self.look_again() } else { Ok(()) };
            }
        };
        let marks = &mut file.bookmark.marks;
        let (from, fingerprint) = (marks.acknowledged, marks.fingerprint);
        if self.is_following && extent.until - from > MAX_PASS_BYTES {
            extent = Extent { until: from + MAX_PASS_BYTES, is_all: false };
        }
        marks.offered = marks.offered.max(extent.until);
        self.roster.store.save(&mut file.slot, &file.bookmark)?;
        // A power loss may take these lines from the file. The fingerprint then has to show it, or
        // the lines written in their place would pass for sent.
        self.roster.store.sync(&mut file.slot)?;
        file.turns.is_busy = true;
        self.large.extend(is_large.then_some(serial));
        let (name, is_first) = (file.bookmark.name.clone(), file.turns.examined.until == 0);
        let pass = Pass { name, file: open, fingerprint, from, extent, is_first };
        let hub = self.hub;
        let passed = async move { (serial, pass.run(sender, hub).await.map(Turn::Passed)) };
        self.turns.push(passed.boxed_local());
        Ok(())
    }

    fn end_turn(&mut self, serial: Serial, turn: Turn) -> anyhow::Result<()> {
        self.large.remove(&serial);
        let Some(file) = self.roster.files.get_mut(&serial) else { return Ok(()) };
        (file.turns.is_busy, file.turns.served_at) = (false, Some(Instant::now()));
        let (mut keeps_session, mut has_changed) = (true, false);
        match turn {
            Turn::Asked { last_seq_no } => {
                keeps_session = resume_at(file, last_seq_no, self.hub);
                self.due.push_front(serial);
            }
            Turn::Passed(Passed { reached, lines, end }) => {
                self.lines += lines;
                (file.bookmark.marks.acknowledged, file.bookmark.marks.offered) =
                    (reached, reached);
                match end {
                    End::Complete(extent) => file.turns.examined = extent,
                    End::Changed => {
                        file.distrust();
                        has_changed = true;
                    }
                    End::Unreadable(error) => file.fail(&error, self.hub),
                    End::Stopped => {}
                }
                self.due.push_back(serial);
            }
        }
        self.roster.store.save(&mut file.slot, &file.bookmark)?;
        if !keeps_session || !self.is_following && !file.wants_turn() {
            self.close(serial);
        }
        // At one file a tick, a long family would outlast the hold.
        if self.has_held && self.turns.is_empty() {
            self.line_up()?;
        }
        if has_changed { self.look_again() } else { Ok(()) }
    }

    /// A file has changed under the reader. When following, the next tick sees to that.
    fn look_again(&mut self) -> anyhow::Result<()> {
        if self.is_following {
            return Ok(());
        }
        self.upsets += 1;
        ensure!(self.upsets <= MAX_UPSETS, "the files keep being rewritten while they are read");
        self.roster.survey(self.hub)?;
        self.line_up()
    }

    fn note_acks(&mut self) -> anyhow::Result<()> {
        for (serial, sender) in &self.sessions {
            let Some(file) = self.roster.files.get_mut(serial) else { continue };
            let marks = &mut file.bookmark.marks;
            // A higher number is for `resume_at` to judge.
            let acked = sender.last_acknowledged().filter(|&acked| acked <= marks.offered);
            marks.acknowledged = marks.acknowledged.max(acked.unwrap_or(0));
            self.roster.store.save(&mut file.slot, &file.bookmark)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> anyhow::Result<()> {
        self.note_acks()?;
        self.sessions.drain().for_each(|(_, sender)| begin_closing(&sender));
        let Roster { files, store, .. } = &mut self.roster;
        let began = Instant::now();
        let mut in_time = files.values_mut().take_while(|_| began.elapsed() < LAST_SYNCS);
        in_time.try_for_each(|file| store.sync(&mut file.slot))
    }

    /// The session that has had nothing to do for the longest, and since when.
    fn idlest(&self) -> Option<(Serial, Instant)> {
        let idle = self.sessions.keys().filter_map(|serial| {
            let turns = &self.roster.files.get(serial)?.turns;
            Some((*serial, turns.served_at.filter(|_| !turns.is_busy)?))
        });
        idle.min_by_key(|&(_, since)| since)
    }

    fn close(&mut self, serial: Serial) {
        self.sessions.remove(&serial).inspect(begin_closing);
    }

    fn max_sessions(&self) -> usize {
        (self.roster.descriptors / 8).clamp(1, MAX_SESSIONS)
    }

    fn backlog(&self) -> u64 {
        self.roster.files.values().map(Tracked::backlog).sum()
    }
}

fn begin_closing(sender: &NumberedSender) {
    let _ = sender.close(CLOSE_TIMEOUT).now_or_never();
}
