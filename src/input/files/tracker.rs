//! The loop: look at the files, and take each log's next step, a few at a time.

use std::cmp::max_by_key;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::dir::{Changes, Writers};
use super::hub::READ_BYTES;
use super::log::{Generation, Situation, Step};
use super::pool::{Ahead, FileSession, Pool};
use super::roster::{Key, Roster};
use super::schedule::Schedule;
use super::step::{self, Outcome, Sequel};
use crate::input::stall::counted;
use crate::runtime::Alarm;
use crate::session::{Checkpoint, SendError};

/// Steps at once. Each takes a connection.
const MAX_STEPS: usize = 8;
/// Without `--follow`, the sessions that are opened before their turn.
const MAX_AHEAD: usize = 4;
/// Steps of more than one read. Each may fill a session's byte budget.
const MAX_LARGE_STEPS: usize = 2;
/// How long after the start a directory with no log in it may be a volume that comes late.
const MOUNT_PATIENCE: Duration = Duration::from_secs(60);
/// Without `--follow`, how often files may change under the reader before it gives up.
const MAX_UPSETS: u32 = 100;

pub(super) struct Tracker<'a> {
    roster: Roster<'a>,
    schedule: Schedule,
    started: Instant,
    pool: Pool,
    ahead: Ahead,
    steps: FuturesUnordered<LocalBoxFuture<'a, Taken>>,
    waiting: Waiting,
    counts: Counts,
}

#[derive(Default)]
struct Waiting {
    /// Logs that may have a next step, in their order and as a set.
    due: VecDeque<Key>,
    queued: BTreeSet<Key>,
    /// Those that wait to take a large one.
    large: VecDeque<Key>,
    /// Busy logs that have been written to.
    written: BTreeSet<Key>,
    probes: Vec<Checkpoint>,
}

#[derive(Default)]
struct Counts {
    large_steps: usize,
    /// No other step starts until these are answered.
    open_probes: usize,
    upsets: u32,
    records: u64,
}

struct Taken {
    subject: Subject,
    session: FileSession,
    outcome: Result<Outcome, SendError>,
}

#[derive(Clone, Copy)]
enum Subject {
    Log {
        key: Key,
        is_large: bool,
    },
    /// A session with no records, which asks whether the queue's history includes this point.
    Probe(Checkpoint),
}

impl<'a> Tracker<'a> {
    /// Sends until all is stored or, when it follows, until it is stopped.
    pub(super) async fn run(roster: Roster<'a>) -> anyhow::Result<()> {
        let (hub, is_following, resumed) = (roster.hub, roster.config.follow, roster.resumed());
        if resumed > 0 {
            let hint = if is_following { "" } else { " (--again sends all anew)" };
            hub.say(format_args!(
                "resuming {}: only new lines are sent{hint}",
                counted(resumed, "file")
            ));
        }
        let (started, (pool, ahead, steps, waiting, counts)) =
            (hub.clock.now(), Default::default());
        let schedule = Schedule::new(started, is_following);
        let mut tracker = Self { roster, schedule, started, pool, ahead, steps, waiting, counts };
        match tracker.work().await {
            // The sessions were cut short, and the next run finds out how far they got.
            Err(error) if hub.is_stopping() && error.is::<SendError>() => {}
            Ok(true) if !is_following => {
                let noun = if resumed > 0 { "new line" } else { "line" };
                hub.say(format_args!("sent {}", counted(tracker.counts.records, noun)));
                return Ok(());
            }
            outcome => drop(outcome?),
        }
        ensure!(is_following, "stopped before the end: run it again to send the rest");
        Ok(())
    }

    /// Says whether it has come to the end.
    async fn work(&mut self) -> anyhow::Result<bool> {
        let Roster { hub, dir, config, .. } = self.roster;
        let mut alarm = Alarm::new(&*hub.clock);
        self.doubt_all();
        loop {
            self.look()?;
            self.start_steps()?;
            let has_dirty_logs = !self.roster.dirty.is_empty();
            let is_done = !config.follow && self.waiting.due.is_empty() && !has_dirty_logs;
            if self.steps.is_empty() && (is_done || hub.is_stopping()) {
                return Ok(is_done && !hub.is_stopping());
            }
            let wake_at = self.schedule.wake_at(has_dirty_logs);
            let event =
                poll_fn(|cx| match (self.steps.poll_next_unpin(cx), dir.poll_changes(cx)) {
                    (Poll::Ready(taken), Poll::Ready(changes)) => Poll::Ready((taken, changes)),
                    (Poll::Pending, Poll::Ready(changes)) => Poll::Ready((None, changes)),
                    (Poll::Ready(Some(taken)), _) => Poll::Ready((Some(taken), Changes::default())),
                    _ => alarm.poll_until(wake_at, cx).map(|()| (None, Changes::default())),
                });
            let (taken, changes) = event.await;
            taken.map(|taken| self.finish(taken)).transpose()?;
            for path in &changes.written {
                let Some(key) = self.roster.key_of(path) else { continue };
                let is_busy = self.roster.logs[&key].is_busy;
                if is_busy { &mut self.waiting.written } else { &mut self.roster.dirty }
                    .insert(key);
            }
            if changes.has_new_names {
                self.schedule.handle_new_names(self.roster.scan_time);
            }
        }
    }

    /// Does whatever the schedule has due.
    fn look(&mut self) -> anyhow::Result<()> {
        let Roster { hub, dir, config, .. } = self.roster;
        if self.schedule.is_scan_due(hub.clock.now()) {
            self.roster.scan(false)?;
            self.schedule.handle_scan(hub.clock.now(), self.roster.scan_time, dir.is_watched());
        }
        let now = hub.clock.now();
        self.roster.dirty.extend(std::iter::from_fn(|| self.schedule.poll_timer(now)));
        if !self.roster.dirty.is_empty() && self.schedule.is_survey_due(now) {
            let fresh = self.roster.survey_dirty()?;
            match config.follow {
                true => fresh.into_iter().for_each(|key| self.waiting.push_back(key)),
                false => fresh.into_iter().rev().for_each(|key| self.waiting.due.push_front(key)),
            }
            self.schedule.handle_survey(now, hub.clock.now());
        }
        if self.schedule.poll_report(now) {
            if self.pool.has_news() {
                self.doubt_all();
            }
            self.pool.trim();
            self.roster.report();
        }
        Ok(())
    }

    /// The agent may have lost records of any log. A probe asks about the furthest point of each
    /// era, which answers for all the files of that era. With no such point, one probe still makes
    /// the queue and shows a refusal.
    fn doubt_all(&mut self) {
        (self.pool, self.ahead) = Default::default();
        let mut furthest = BTreeMap::<_, Checkpoint>::new();
        for (&key, tracked) in &mut self.roster.logs {
            tracked.log.doubt();
            self.waiting.push_back(key);
            for it in tracked.log.generations.iter().filter(|it| it.run.must_ask) {
                let known = furthest.entry(it.checkpoint.point().0).or_default();
                *known = max_by_key(*known, it.checkpoint.with_seq_no(0), Checkpoint::point);
            }
        }
        let for_the_queue = furthest.is_empty().then(Checkpoint::default);
        self.waiting.probes = furthest.into_values().chain(for_the_queue).collect();
    }

    fn start_steps(&mut self) -> anyhow::Result<()> {
        let Roster { hub, config, .. } = self.roster;
        // One at a time keeps the order of the arguments.
        let most =
            if config.follow { MAX_STEPS } else { usize::from(self.roster.dirty.is_empty()) };
        while self.steps.len() < MAX_STEPS && !hub.is_stopping() {
            if let Some(checkpoint) = self.waiting.probes.pop() {
                let mut probe = Generation::new(hub.new_ticket(), Default::default(), 1);
                (probe.checkpoint, self.counts.open_probes) =
                    (checkpoint, self.counts.open_probes + 1);
                self.launch(Subject::Probe(checkpoint), Step::Ask, probe, None);
            } else if self.counts.open_probes == 0
                && self.steps.len() < most
                && let Some(key) = self.waiting.pop(self.counts.large_steps < MAX_LARGE_STEPS)
            {
                self.start_step(key)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn start_step(&mut self, key: Key) -> anyhow::Result<()> {
        let Roster { hub, dir, config, .. } = self.roster;
        let tracked = self.roster.logs.get_mut(&key);
        let Some(tracked) = tracked.filter(|it| !it.is_busy && !it.is_stale) else { return Ok(()) };
        let writers = |it: &Generation| {
            let (writers, open) = (dir.writers(it.stat.id), it.run.file.as_ref());
            // A writer that has finished its line and left since the last look counts too.
            let stat = open.map_or_else(|| dir.stat(&it.place), |open| open.0.stat());
            if stat.is_ok_and(|stat| stat == it.stat) { writers } else { Writers::Some }
        };
        let (now, is_following) = (hub.clock.now(), config.follow);
        let has_live_file = tracked.has_live_file;
        let may_come_late = is_following && !has_live_file;
        let sure_at = Some(self.started + MOUNT_PATIENCE).filter(|&at| may_come_late && at > now);
        let is_sure_of_losses = tracked.errors.is_empty() && sure_at.is_none();
        let situation =
            Situation { now, is_following, has_live_file, is_sure_of_losses, writers: &writers };
        let (index, step) = match tracked.log.next_step(&situation) {
            Ok(next) => next,
            Err(due) => {
                self.schedule.set_timer(due.into_iter().chain(sure_at).min(), key);
                self.roster.note_idle(key);
                return Ok(());
            }
        };
        let generation = tracked.log.generations[index].clone();
        let is_large = generation.unsent_bytes() > READ_BYTES as u64 && step != Step::Ask;
        if is_large && self.counts.large_steps >= MAX_LARGE_STEPS {
            self.waiting.large.extend((!self.waiting.large.contains(&key)).then_some(key));
            return Ok(());
        }
        let session = self.pool.take(generation.ticket.id());
        if session.as_ref().is_some_and(FileSession::has_news) {
            self.doubt_all();
            return Ok(());
        }
        tracked.is_busy = true;
        let session = session.filter(|it| step != Step::Ask && it.sender.ending().is_none());
        if session.is_none() {
            self.launch(Subject::Log { key, is_large: false }, Step::Ask, generation, None);
            return Ok(());
        }
        // A power loss may take lines from the file. The fingerprint then has to show it, or the
        // lines written in their place would pass for sent.
        self.roster.state.save(&tracked.log)?;
        self.roster.state.sync(&tracked.log.path)?;
        self.counts.large_steps += usize::from(is_large);
        self.launch(Subject::Log { key, is_large }, step, generation, session);
        if !config.follow {
            self.open_ahead();
        }
        Ok(())
    }

    /// Files are sent one at a time, but the next ones need not wait to connect.
    fn open_ahead(&mut self) {
        let keys = BTreeSet::from_iter(self.waiting.due.iter().take(MAX_AHEAD));
        let logs = keys.into_iter().filter_map(|key| self.roster.logs.get(key));
        let is_unfinished = |it: &&Generation| it.is_sent() && it.unsent_bytes() > 0;
        let next = logs
            .filter(|it| !it.is_busy)
            .filter_map(|it| it.log.generations.iter().find(is_unfinished));
        self.ahead.prepare(next.filter(|it| !self.pool.has(it.ticket.id())), self.roster.hub);
    }

    fn launch(
        &mut self,
        subject: Subject,
        step: Step,
        generation: Generation,
        session: Option<FileSession>,
    ) {
        let Roster { hub, dir, .. } = self.roster;
        let session = session.or_else(|| self.ahead.take(&generation));
        let mut session = session.unwrap_or_else(|| FileSession::open(&generation, hub));
        let take = async move {
            let outcome = step::take(step, &generation, &mut session, dir, hub).await;
            Taken { subject, session, outcome }
        };
        self.steps.push(take.boxed_local());
    }

    fn finish(&mut self, Taken { subject, mut session, outcome }: Taken) -> anyhow::Result<()> {
        match (subject, outcome) {
            (Subject::Probe(checkpoint), outcome) => {
                outcome?;
                let ((era, end), counters) = (checkpoint.point(), session.sender.counters());
                self.counts.open_probes -= 1;
                session.known_divergences = counters.calls_diverged.min(1);
                if counters.calls_diverged == 0 {
                    let all = self.roster.logs.values_mut().flat_map(|it| &mut it.log.generations);
                    let proven =
                        all.filter(|it| ((era, 0)..=(era, end)).contains(&it.checkpoint.point()));
                    proven.for_each(|it| it.run.must_ask = false);
                }
            }
            (Subject::Log { key, is_large }, outcome) => {
                self.counts.large_steps -= usize::from(is_large);
                self.roster.logs.entry(key).and_modify(|tracked| tracked.is_busy = false);
                self.roster.dirty.extend(self.waiting.written.take(&key));
                // After an answer it goes on at once, before its session can be closed as spare.
                match self.roster.config.follow && !matches!(outcome, Ok(Outcome::Answered)) {
                    true => self.waiting.push_back(key),
                    false => self.waiting.due.push_front(key),
                }
                if !matches!(outcome, Err(SendError::Diverged)) {
                    self.note(key, outcome?, &mut session)?;
                }
            }
        }
        match session.has_news() {
            true => self.doubt_all(),
            false => self.pool.keep(session),
        }
        Ok(())
    }

    fn note(
        &mut self,
        key: Key,
        outcome: Outcome,
        session: &mut FileSession,
    ) -> anyhow::Result<()> {
        let Roster { hub, dir, config, .. } = self.roster;
        let Some(tracked) = self.roster.logs.get_mut(&key) else { return Ok(()) };
        let mut generations = tracked.log.generations.iter_mut();
        let Some(generation) = generations.find(|it| it.ticket.id() == session.ticket_id) else {
            return Ok(());
        };
        if let Outcome::Passed(pass, _) = &outcome {
            self.counts.records += pass.records;
        }
        match step::note(outcome, generation, session, dir, hub) {
            Sequel::Nothing => {}
            Sequel::LookAgain => {
                tracked.is_stale = true;
                self.roster.dirty.insert(key);
                self.counts.upsets += u32::from(!config.follow);
                ensure!(
                    self.counts.upsets <= MAX_UPSETS,
                    "the files keep being rewritten while they are read"
                );
            }
            Sequel::Unreadable(error) => {
                let errors = vec![format!("cannot read {}: {error}", generation.place.display())];
                tracked.fail(errors, hub);
            }
        }
        self.roster.state.save(&tracked.log)
    }
}

impl Waiting {
    fn push_back(&mut self, key: Key) {
        self.due.extend(self.queued.insert(key).then_some(key));
    }

    fn pop(&mut self, may_be_large: bool) -> Option<Key> {
        let large = may_be_large.then(|| self.large.pop_front()).flatten();
        large.or_else(|| self.due.pop_front().inspect(|key| _ = self.queued.remove(key)))
    }
}
