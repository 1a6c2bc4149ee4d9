//! All that handles and the driver share. Handles post records and requests here, and the driver
//! posts the results. A request that is posted after the end is never read.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use futures::task::AtomicWaker;

use super::machine::{Ending, Machine};
use super::outbox::{Chunk, tally};
use super::receipt::Outcomes;
use super::{Checkpoint, Counters, Receipt, SendError, SessionConfig, SessionState, Stall, Tally};
use crate::model::NewRecord;
use crate::runtime::{Clock, Lock, Pool, after};
use crate::wire::{BatchBuilder, MAX_MESSAGE_BYTES};

/// What a record and each of its keys take in memory, beside their text.
const RECORD_OVERHEAD: usize = 48;
const KEY_OVERHEAD: usize = 24;

pub(super) struct Mailbox {
    requests: Lock<Requests>,
    results: Lock<Results>,
    driver: AtomicWaker,
    changed: Event,
    clock: Arc<dyn Clock>,
    pool: Pool,
    batch_bytes: usize,
    record_bytes: usize,
    byte_budget: u64,
}

#[derive(Default)]
struct Requests {
    full: Vec<Chunk>,
    open: Option<Chunk>,
    received: Tally,
    last_number: u64,
    /// The cost of all records ever accepted, and of those settled.
    spent: u64,
    freed: u64,
    /// Budget kept for a feed that waits, so that small records cannot starve a large one.
    set_aside: u64,
    /// Somebody waits for the records below this index.
    hurried: u64,
    closing: bool,
    close_deadline: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Results {
    pub(super) state: SessionState,
    pub(super) session_id: String,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) request_limit: Option<usize>,
    /// Records that failed alone.
    pub(super) rejected: u64,
    /// Set at the end: what those who still wait are told.
    pub(super) failure: Option<SendError>,
    settled: u64,
    counters: Counters,
}

/// What right an offer has to the budget.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Usual,
    /// It has the [`Claim`].
    Claimed,
    /// It has been told that there is room, and gets in whatever its size is.
    Promised,
}

/// Reserves the next budget that comes free for a feed that waits.
pub(super) struct Claim<'a> {
    mailbox: &'a Mailbox,
    cost: u64,
}

impl Mailbox {
    pub(super) fn new(config: &SessionConfig, clock: Arc<dyn Clock>, pool: Pool) -> Arc<Self> {
        // The budget is freed a chunk at a time, so several chunks must fit in it.
        let batch_bytes = config.max_batch_bytes.min(config.byte_budget / 4);
        Arc::new(Self {
            requests: Lock::default(),
            results: Lock::default(),
            driver: AtomicWaker::new(),
            changed: Event::new(),
            clock,
            pool,
            batch_bytes: batch_bytes.min(MAX_MESSAGE_BYTES),
            record_bytes: config.max_record_bytes.min(MAX_MESSAGE_BYTES),
            byte_budget: config.byte_budget as u64,
        })
    }

    /// Queues the records, or returns `None` if the byte budget is used up. Several are atomic, and
    /// share the last one's receipt. `number` is the first seq_no, in a session with a ticket.
    #[inline(always)]
    pub(super) fn offer(
        self: &Arc<Self>,
        number: Option<u64>,
        records: &[NewRecord<'_>],
        turn: Turn,
    ) -> Result<Option<Receipt>, SendError> {
        let (count, is_atomic) = (records.len() as u64, records.len() > 1);
        let (size, now) = self.check(records)?;
        let cost = cost(records);

        let mut guard = self.requests.lock();
        let requests = &mut *guard;
        let seq_no = number.unwrap_or(requests.last_number + 1);
        if !requests.admits(seq_no, count, cost, turn, self.byte_budget)? {
            return Ok(None);
        }
        let index = requests.received.records;
        let filled = requests.open.take_if(|open| {
            is_atomic || open.is_atomic || !open.batch.has_room(&records[0], self.batch_bytes)
        });
        requests.full.extend(filled);
        let is_news = requests.open.is_none();
        let open = requests.open.get_or_insert_with(|| Chunk {
            first_index: index,
            batch: BatchBuilder::default(),
            cost: 0,
            outcomes: Outcomes::new(self.clone()),
            is_atomic,
        });
        for (record, seq_no) in records.iter().zip(seq_no..u64::MAX) {
            let timestamp = record.timestamp.unwrap_or(now);
            open.batch.push(seq_no, timestamp, record, (&self.pool, self.batch_bytes));
        }
        open.cost += cost as usize;
        let outcomes = open.outcomes.clone();
        requests.last_number = seq_no + count - 1;
        requests.spent += cost;
        requests.received += Tally { records: count, bytes: size as u64 };
        drop(guard);

        if is_news {
            self.driver.wake();
        }
        Ok(Some(Receipt::new(outcomes, index + count - 1)))
    }

    /// Returns their size, and the time for those that have none.
    #[inline(always)]
    fn check(&self, records: &[NewRecord<'_>]) -> Result<(usize, u64), SendError> {
        let size = records.iter().map(NewRecord::size).sum();
        if size > self.record_bytes {
            return Err(SendError::TooLarge { size, limit: self.record_bytes });
        }
        let keys = NewRecord::count_keys(records);
        if keys > NewRecord::MAX_KEYS {
            return Err(SendError::TooManyKeys(keys));
        }
        let is_timed = records.iter().all(|record| record.timestamp.is_some());
        Ok((size, if is_timed { 0 } else { self.clock.unix_micros() }))
    }

    #[inline]
    pub(super) fn fits(&self, draft: &BatchBuilder, record: &NewRecord<'_>) -> bool {
        draft.has_room(record, self.batch_bytes)
    }

    #[inline]
    pub(super) fn draft(
        &self,
        draft: &mut BatchBuilder,
        seq_no: u64,
        record: &NewRecord<'_>,
    ) -> Result<(), SendError> {
        let records = std::slice::from_ref(record);
        let (_, now) = self.check(records)?;
        check_order(draft.rows().last().map_or(0, |row| row.number), seq_no, 1)?;
        draft.push(seq_no, record.timestamp.unwrap_or(now), record, (&self.pool, self.batch_bytes));
        Ok(())
    }

    /// Takes the draft's records as a full chunk, unless the byte budget is used up.
    pub(super) fn offer_draft(
        self: &Arc<Self>,
        draft: &mut BatchBuilder,
    ) -> Result<bool, SendError> {
        let rows = draft.rows();
        let Some((first, last)) = rows.first().zip(rows.last()) else { return Ok(true) };
        let cost = rows.iter().map(|row| cost_of(row.size as usize, row.keys as usize)).sum();
        let received = tally(rows);
        let mut guard = self.requests.lock();
        let requests = &mut *guard;
        if !requests.admits(first.number, 1, cost, Turn::Usual, self.byte_budget)? {
            return Ok(false);
        }
        let first_index = requests.received.records;
        requests.last_number = last.number;
        requests.spent += cost;
        requests.received += received;
        let batch = std::mem::take(draft);
        let outcomes = Outcomes::new(self.clone());
        let chunk = Chunk { first_index, batch, cost: cost as usize, outcomes, is_atomic: false };
        requests.full.extend(requests.open.take().into_iter().chain([chunk]));
        drop(guard);
        self.driver.wake();
        Ok(true)
    }

    /// Only one feed at a time has a claim.
    pub(super) fn claim(&self, records: &[NewRecord<'_>]) -> Option<Claim<'_>> {
        let mut requests = self.requests.lock();
        (requests.set_aside == 0).then(|| {
            requests.set_aside = cost(records);
            Claim { mailbox: self, cost: requests.set_aside }
        })
    }

    /// Whether some of the budget is left, or an offer would fail at once.
    pub(super) fn has_room(&self) -> bool {
        let requests = self.requests.lock();
        let used = requests.spent - requests.freed + requests.set_aside;
        used < self.byte_budget.max(1) || requests.closing
    }

    pub(super) fn received(&self) -> u64 {
        self.requests.lock().received.records
    }

    /// Lifts the send delay for the records below `index`.
    pub(super) fn hurry_below(&self, index: u64) {
        let mut requests = self.requests.lock();
        if requests.hurried < index {
            requests.hurried = index;
            drop(requests);
            self.driver.wake();
        }
    }

    /// Of several deadlines, the earliest counts.
    pub(super) fn close(&self, timeout: Option<Duration>) {
        let deadline = timeout.map(|timeout| after(self.clock.now(), timeout));
        let mut requests = self.requests.lock();
        requests.closing = true;
        requests.close_deadline = requests.close_deadline.into_iter().chain(deadline).min();
        drop(requests);
        self.driver.wake();
        self.changed.notify(usize::MAX);
    }

    pub(super) fn listen(&self) -> EventListener {
        self.changed.listen()
    }

    /// Waits until `check` finds something in the results.
    pub(super) async fn until<T>(&self, check: impl Fn(&Results) -> Option<T>) -> T {
        loop {
            let changed = self.listen();
            if let Some(found) = self.inspect(&check) {
                return found;
            }
            changed.await;
        }
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Results) -> T) -> T {
        look(&self.results.lock())
    }

    pub(super) fn outcome_below(&self, index: u64) -> Option<Result<(), SendError>> {
        self.inspect(|results| results.outcome_below(index))
    }

    pub(super) fn counters(&self) -> Counters {
        // In this order, so that nothing is seen settled before it is seen received.
        let counters = self.inspect(|results| results.counters);
        let received = self.requests.lock().received;
        let in_flight = received - counters.acknowledged - counters.dropped;
        Counters { received, in_flight, ..counters }
    }

    pub(super) fn register_driver(&self, waker: &Waker) {
        self.driver.register(waker);
    }

    /// Hands the machine what was posted. A partial batch keeps filling until the call has room.
    pub(super) fn deliver(&self, machine: &mut Machine, now: Instant, call_has_room: bool) {
        let mut requests = self.requests.lock();
        let Requests { closing, hurried, close_deadline, .. } = *requests;
        let full = std::mem::take(&mut requests.full);
        let partial = requests.open.take_if(|_| closing);
        drop(requests);
        full.into_iter().chain(partial).for_each(|chunk| machine.handle_chunk(chunk));
        if closing {
            return machine.handle_close(close_deadline);
        }
        let mut requests = self.requests.lock();
        // A chunk that filled up meanwhile goes first, and its feed has woken the driver.
        let is_next = requests.full.is_empty();
        let partial = requests.open.take_if(|open| {
            is_next && machine.poll_partial_batch(now, hurried > open.first_index) && call_has_room
        });
        drop(requests);
        partial.into_iter().for_each(|chunk| machine.handle_chunk(chunk));
    }

    /// Shows the machine's state to the handles.
    pub(super) fn publish(&self, machine: &Machine) {
        let (counters, settled) = (machine.counters(), machine.outbox().settled());
        let mut results = self.results.lock();
        let progressed = results.settled != settled;
        let is_news = progressed
            || results.state != *machine.state()
            || results.request_limit != machine.request_limit()
            || results.checkpoint != machine.checkpoint();
        results.counters = counters;
        if is_news {
            results.settled = settled;
            results.rejected = counters.dropped.records;
            results.state = machine.state().clone();
            results.request_limit = machine.request_limit();
            results.checkpoint = machine.checkpoint();
            machine.session_id().clone_into(&mut results.session_id);
        }
        drop(results);
        if progressed {
            self.requests.lock().freed = machine.outbox().freed;
        }
        if is_news {
            self.changed.notify(usize::MAX);
        }
    }

    /// Fails every unsettled record, and returns how many there are. Later calls do nothing.
    pub(super) fn end(&self, ending: Ending) -> u64 {
        let mut requests = self.requests.lock();
        requests.closing = true;
        // Chunks refer to the mailbox, which would otherwise never be freed.
        let abandoned = (std::mem::take(&mut requests.full), requests.open.take());
        let received = requests.received;
        drop((requests, abandoned));

        let mut results = self.results.lock();
        if results.failure.is_some() {
            return 0;
        }
        let records = received.records - results.settled;
        (results.state, results.request_limit) = (SessionState::Ended, None);
        results.counters.dropped = received - results.counters.acknowledged;
        results.counters.on_the_wire = Tally::default();
        results.failure = Some(match ending {
            Ending::Drained => SendError::Closed,
            Ending::GaveUp(cause) => SendError::Unconfirmed { records, cause },
            Ending::TicketConflict => SendError::TicketConflict { records },
            Ending::Failed(error) => error,
        });
        drop(results);
        self.changed.notify(usize::MAX);
        records
    }
}

impl Requests {
    /// Whether the budget has room for `count` records, numbered from `seq_no`.
    #[inline(always)]
    fn admits(
        &self,
        seq_no: u64,
        count: u64,
        cost: u64,
        turn: Turn,
        budget: u64,
    ) -> Result<bool, SendError> {
        if self.closing {
            return Err(SendError::Closed);
        }
        check_order(self.last_number, seq_no, count)?;
        let used = self.spent - self.freed + if turn == Turn::Claimed { 0 } else { self.set_aside };
        Ok(used == 0 || used + cost <= budget || turn == Turn::Promised)
    }
}

impl Results {
    /// What someone who waits for the records below `index` is told now, if anything.
    pub(super) fn outcome_below(&self, index: u64) -> Option<Result<(), SendError>> {
        if self.settled >= index { Some(Ok(())) } else { self.obstacle().map(Err) }
    }

    /// The error for those who wait, if the agent refuses the session or it has ended.
    pub(super) fn obstacle(&self) -> Option<SendError> {
        match &self.state {
            SessionState::Stalled(Stall::Refused(why)) => Some(SendError::Refused(why.clone())),
            _ => self.failure.clone(),
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.mailbox.requests.lock().set_aside -= self.cost;
        self.mailbox.changed.notify(usize::MAX);
    }
}

#[inline(always)]
fn check_order(previous: u64, seq_no: u64, count: u64) -> Result<(), SendError> {
    match seq_no > previous && seq_no <= u64::MAX - count {
        true => Ok(()),
        false => Err(SendError::OutOfOrder { seq_no, previous }),
    }
}

#[inline]
fn cost(records: &[NewRecord<'_>]) -> u64 {
    records.iter().map(|record| cost_of(record.size(), record.meta.len())).sum()
}

#[inline]
fn cost_of(size: usize, keys: usize) -> u64 {
    (size + RECORD_OVERHEAD + keys * KEY_OVERHEAD) as u64
}
