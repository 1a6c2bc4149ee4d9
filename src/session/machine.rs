//! The client's half of the protocol, with no I/O: inputs are `handle_*`, outputs are `poll_*`,
//! and the time is an argument.

use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;

use super::identity::Identity;
use super::outbox::{Chunk, Outbox, Oversized};
use super::timers::{Timer, Timers};
use super::watchdog::Watchdog;
use super::{Checkpoint, Counters, SendError, SessionConfig, SessionState, Stall, Ticket};
use crate::model::{Code, GAP_KEY, Status};
use crate::runtime::{Backoff, Pool, after};
use crate::wire::ua::response::Response;
use crate::wire::{self, Point, ua};

/// What a gRPC server takes unless it says otherwise.
const STOCK_REQUEST_LIMIT: usize = 4 << 20;
/// More than the encoding adds to the detail of a loss report.
const REPORT_FRAMING: usize = 64;
const LOST_UNDER_ANOTHER_ID: &str = "the agent acknowledged records of this session under an earlier id, and was then restored or replaced without them";
const MIN_BATCH_BYTES: usize = 1 << 10;
/// h2 closes a connection on which many tiny frames lie unread, as they do at a full agent. With
/// this many batches unacknowledged, the next one waits until it is full.
const MAX_PARTIAL_BATCHES: usize = 1024;
/// Numbering from above this could overflow within a session's life.
const MAX_FIRST_SEQ_NO: u64 = u64::MAX - (1 << 50);

/// ```text
/// Due ─► Opening ─► Streaming ─► HalfClosed ─► Ended
///  ▲        │           │            │
///  └──── Waiting ◄──────┴────────────┘   (the call fails, or is dropped)
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    Due,
    Opening,
    Streaming { since: Instant },
    HalfClosed,
    Waiting,
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Drained,
    GaveUp(Status),
    TicketConflict,
    /// Ended with this error, which handles get as it is.
    Failed(SendError),
}

pub(super) enum Transmit {
    Request(Bytes),
    HalfClose,
}

/// Where the numbers stand under the id that the agent last gave.
#[derive(Clone, Copy)]
struct Numbering {
    acked: u64,
    highest_sent: u64,
    /// A point in the queue's history. Every acknowledged record lies before it.
    point: Point,
    /// Every ack so far came under an earlier id, so only `point` can reveal a loss.
    is_inherited: bool,
}

/// The report of acknowledged records that the agent has lost. It takes the last of their numbers,
/// so it comes before all that is unacknowledged, and is stored once.
struct Report {
    detail: String,
    is_sent: bool,
}

pub(super) struct Machine {
    phase: Phase,
    identity: Identity,
    /// `None` until the first `Initialized`. It outlasts the id, whose records can still be lost.
    numbering: Option<Numbering>,
    /// Set if the application can send acknowledged records again.
    resumed: Option<Checkpoint>,
    report: Option<Report>,
    /// The last call failed before the agent had accepted it.
    has_failed_to_open: bool,
    outbox: Outbox,
    timers: Timers,
    watchdog: Watchdog,
    backoff: Backoff,
    state: SessionState,
    counters: Counters,
    closing: bool,
    send_delay_over: bool,
    agent_limit: Option<usize>,
    stop_at_oversized: bool,
    may_compress: bool,
    /// Whether the present call takes compressed batches.
    compresses: bool,
    batch_bytes: usize,
    max_send_delay: Duration,
    max_reconnect_delay: Duration,
}

impl Machine {
    pub(super) fn new(
        config: &SessionConfig,
        ticket: Option<Ticket>,
        resumed: Option<Checkpoint>,
        pool: Pool,
        seed: u64,
    ) -> Self {
        Self {
            phase: Phase::Due,
            identity: Identity::new(config, ticket),
            numbering: None,
            resumed,
            report: None,
            has_failed_to_open: false,
            outbox: Outbox::new(pool),
            timers: Timers::default(),
            watchdog: Watchdog::new(config.inactivity_timeout),
            backoff: Backoff::new(config.min_reconnect_delay, config.max_reconnect_delay, seed),
            state: SessionState::Connecting,
            counters: Counters::default(),
            closing: false,
            send_delay_over: false,
            agent_limit: None,
            stop_at_oversized: config.stop_at_oversized,
            may_compress: config.compress,
            compresses: false,
            batch_bytes: config.max_batch_bytes,
            max_send_delay: config.max_send_delay,
            max_reconnect_delay: config.max_reconnect_delay,
        }
    }

    /// The first request of a new call, if one is due.
    pub(super) fn poll_connect(&mut self, now: Instant) -> Option<Bytes> {
        (self.phase == Phase::Due).then(|| {
            self.phase = Phase::Opening;
            self.counters.calls_made += 1;
            self.watch(now);
            self.identity.initialize(self.checkpoint().or(self.resumed).unwrap_or_default().point)
        })
    }

    /// To be called when the call has room for a message.
    pub(super) fn poll_transmit(&mut self, now: Instant) -> Option<Transmit> {
        let (Phase::Streaming { .. }, Some(numbering)) = (&self.phase, &mut self.numbering) else {
            return None;
        };
        let limit = self.agent_limit.unwrap_or(STOCK_REQUEST_LIMIT);
        if let Some(report) = self.report.as_mut().filter(|report| !report.is_sent) {
            report.is_sent = true;
            return Some(Transmit::Request(report.encode(numbering.acked, limit)));
        }
        let batch = loop {
            match self.outbox.next_batch(self.watchdog.batch_bytes(self.batch_bytes), limit) {
                Ok(batch) => break batch,
                Err(Oversized { seq_no, size, limit, .. }) if self.stop_at_oversized => {
                    if self.outbox.on_the_wire.records == 0 && self.report.is_none() {
                        self.end(Ending::Failed(SendError::Oversized { seq_no, size, limit }));
                    }
                    return None;
                }
                Err(oversized) => self.outbox.reject(oversized),
            }
        };
        // Records that can never fit have no ack to wait for.
        self.outbox.acknowledge(numbering.acked);
        let transmit = match batch {
            Some(batch) => {
                numbering.highest_sent = numbering.highest_sent.max(batch.last_seq_no);
                self.counters.batches += 1;
                Transmit::Request(match self.compresses {
                    true => wire::compress_request(batch.request),
                    false => batch.request,
                })
            }
            None if self.closing => {
                self.phase = Phase::HalfClosed;
                Transmit::HalfClose
            }
            None => return None,
        };
        if !self.watchdog.is_waiting() {
            self.watch(now);
        }
        Some(transmit)
    }

    /// Whether a batch that is not full should go now. If not yet, the send delay is running.
    pub(super) fn poll_partial_batch(&mut self, now: Instant, urgent: bool) -> bool {
        let due = urgent || self.send_delay_over || self.outbox.on_the_wire.records == 0;
        if !due {
            self.timers.set_no_later(Timer::SendDelay, after(now, self.max_send_delay));
        }
        let is_next = !self.outbox.has_unsent() && self.outbox.chunks() < MAX_PARTIAL_BATCHES;
        due && is_next && matches!(self.phase, Phase::Streaming { .. })
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next_deadline()
    }

    pub(super) fn handle_chunk(&mut self, chunk: Chunk) {
        self.timers.stop(Timer::SendDelay);
        self.send_delay_over = false;
        self.outbox.push(chunk);
        // With a ticket, an application may feed what the agent has stored already.
        if let Some(numbering) = self.numbering {
            self.outbox.acknowledge(numbering.acked);
        }
    }

    /// No chunk follows this.
    pub(super) fn handle_close(&mut self, deadline: Option<Instant>) {
        self.closing = true;
        if let Some(deadline) = deadline {
            self.timers.set_no_later(Timer::ForcedClose, deadline);
        }
        let between_calls = matches!(self.phase, Phase::Due | Phase::Opening | Phase::Waiting);
        if between_calls && self.is_drained() {
            self.end(Ending::Drained);
        }
    }

    pub(super) fn handle_headers(&mut self, max_request_size: Option<usize>) {
        self.agent_limit = max_request_size;
    }

    pub(super) fn handle_response(&mut self, now: Instant, message: Bytes) {
        let opening = self.phase == Phase::Opening;
        match ua::Response::decode(message).map(|message| message.response) {
            Ok(Some(Response::Initialized(reply))) if opening => self.initialized(now, reply),
            Ok(Some(Response::Ack(ack))) if !opening => self.acked(now, ack),
            Ok(Some(_)) => self.broke_protocol(now, "sent a response out of order"),
            Ok(None) => {}
            Err(_) => self.broke_protocol(now, "sent a response that cannot be decoded"),
        }
    }

    /// `None` is the status `OK`.
    pub(super) fn handle_call_end(&mut self, now: Instant, status: Option<Status>) {
        if self.closing && self.is_drained() {
            return self.end(Ending::Drained);
        }
        let status = status.unwrap_or_else(|| Status::unavailable("the agent ended the call"));
        let opening = self.phase == Phase::Opening;
        match status.code() {
            Code::AlreadyExists if opening || !self.identity.has_ticket() => {
                return self.conflict(now, status);
            }
            // The server's limit is below the stock one, and it does not say what it is.
            Code::ResourceExhausted if !opening && self.agent_limit.is_none() => {
                self.batch_bytes = (self.batch_bytes / 2).max(MIN_BATCH_BYTES);
            }
            _ => {}
        }
        self.retry(now, status);
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Reconnect => self.phase = Phase::Due,
                Timer::SendDelay => self.send_delay_over = true,
                Timer::ForcedClose => self.end(Ending::GaveUp(self.obstacle())),
                Timer::Watchdog => self.went_silent(now),
            }
        }
    }

    /// Once this is false, the driver drops the call.
    pub(super) fn has_call(&self) -> bool {
        matches!(self.phase, Phase::Opening | Phase::Streaming { .. } | Phase::HalfClosed)
    }

    pub(super) fn ending(&self) -> Option<&Ending> {
        if let Phase::Ended(ending) = &self.phase { Some(ending) } else { None }
    }

    pub(super) fn state(&self) -> &SessionState {
        &self.state
    }

    pub(super) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(super) fn session_id(&self) -> &str {
        self.identity.id()
    }

    pub(super) fn checkpoint(&self) -> Option<Checkpoint> {
        self.numbering.map(|Numbering { acked, point, .. }| Checkpoint { seq_no: acked, point })
    }

    /// The largest request that the agent takes, while it has the session.
    pub(super) fn request_limit(&self) -> Option<usize> {
        let is_admitted = matches!(self.phase, Phase::Streaming { .. });
        is_admitted.then_some(self.agent_limit.unwrap_or(STOCK_REQUEST_LIMIT))
    }

    /// Why the agent could not be reached, or did not accept the last call.
    pub(super) fn failed_opening(&self) -> Option<&Stall> {
        match &self.state {
            SessionState::Stalled(stall) if self.has_failed_to_open => Some(stall),
            _ => None,
        }
    }

    /// Without `received` and `in_flight`, which the mailbox knows.
    pub(super) fn counters(&self) -> Counters {
        let Outbox { acknowledged, dropped, on_the_wire, .. } = self.outbox;
        Counters { acknowledged, dropped, on_the_wire, ..self.counters }
    }

    fn initialized(&mut self, now: Instant, reply: ua::Initialized) {
        self.counters.calls_diverged += u64::from(reply.diverged);
        let last = reply.last_seq_no;
        let same_id = reply.session_id == self.identity.id();
        let stranger = || Status::new(Code::AlreadyExists, "another producer writes under this id");
        let after =
            |acked, point| Numbering { acked, highest_sent: acked, point, is_inherited: false };
        let fresh = after(last, reply.end.unwrap_or_default());
        let (mut report, mut agent_cannot_tell) = (None, false);
        let mut numbering = match self.numbering.filter(|_| same_id) {
            Some(known) if last > known.highest_sent => return self.conflict(now, stranger()),
            Some(known) if last >= known.acked => {
                Numbering { highest_sent: known.highest_sent, ..fresh }
            }
            Some(_) if reply.diverged && self.resumed.is_some() => {
                return self.end(Ending::Failed(SendError::Diverged));
            }
            Some(known) => {
                let pending = self.report.as_ref().filter(|_| last + 1 == known.acked);
                report = reply.diverged.then(|| match pending {
                    Some(report) => report.detail.clone(),
                    None => format!(
                        "the agent acknowledged seq_no {} to {} of this session, and was then restored or replaced without them",
                        last + 1, known.acked
                    ),
                });
                agent_cannot_tell = !reply.diverged;
                if reply.end.is_none() {
                    tracing::warn!(
                        "the agent reports less than it acknowledged, and cannot say whether it lost records"
                    );
                }
                known
            }
            None if self.identity.has_ticket() && same_id => match self.resumed {
                // The agent has forgotten the session, and still has its records.
                Some(Checkpoint { seq_no, point }) if last < seq_no && !reply.diverged => {
                    after(seq_no, point)
                }
                _ => fresh,
            },
            None if self.identity.has_ticket() || last > MAX_FIRST_SEQ_NO => {
                return self.conflict(now, stranger());
            }
            None => {
                self.outbox.renumber_after(last);
                agent_cannot_tell = true;
                fresh
            }
        };
        let is_inherited = |known: &Numbering| match same_id {
            true => known.is_inherited && last == known.acked,
            false => self.outbox.acknowledged.records > 0,
        };
        match self.numbering.filter(is_inherited) {
            Some(Numbering { point, .. }) if reply.diverged => {
                report = Some(LOST_UNDER_ANOTHER_ID.to_owned());
                numbering = after(last + 1, point);
                self.outbox.renumber_after(last + 1);
            }
            Some(Numbering { point, .. }) => {
                numbering = Numbering { point, is_inherited: true, ..numbering };
            }
            None => {}
        }
        self.counters.losses += u64::from(report.is_some() && self.report.is_none());
        self.numbering = Some(numbering);
        self.report = report.map(|detail| Report { detail, is_sent: false });
        self.compresses = self.may_compress && reply.accepts_compressed;
        self.identity.adopt(reply);
        if self.outbox.acknowledge(numbering.acked) {
            self.backoff.reset();
        }
        if agent_cannot_tell {
            self.counters.in_doubt += self.outbox.take_doubtful();
        }
        self.counters.calls_initialized += 1;
        self.has_failed_to_open = false;
        self.phase = Phase::Streaming { since: now };
        self.state = SessionState::Connected;
        self.watch(now);
    }

    fn acked(&mut self, now: Instant, ua::Ack { seq_no, end, placed }: ua::Ack) {
        let Some(numbering) = self.numbering.as_mut().filter(|known| seq_no <= known.highest_sent)
        else {
            return self.broke_protocol(now, "acknowledged a record that was never sent");
        };
        if seq_no >= numbering.acked {
            numbering.is_inherited &= seq_no == numbering.acked;
            numbering.acked = seq_no;
            if !numbering.is_inherited {
                numbering.point = end.unwrap_or_default();
            }
            self.report = None;
        }
        placed.into_iter().for_each(|placed| self.outbox.place(placed));
        if self.outbox.acknowledge(seq_no) {
            self.backoff.reset();
            self.watchdog.saw_ack(now);
            self.state = SessionState::Connected;
        } else if self.outbox.on_the_wire.records > 0 {
            self.state = SessionState::Stalled(Stall::HeldBack);
        }
        self.watch(now);
    }

    fn went_silent(&mut self, now: Instant) {
        self.watchdog.ran_out(self.outbox.on_the_wire.bytes);
        if self.identity.is_legacy() {
            return self.watch(now);
        }
        self.counters.calls_closed_by_inactivity += 1;
        let silence = Status::new(Code::DeadlineExceeded, "the agent does not answer");
        self.handle_call_end(now, Some(silence));
    }

    fn broke_protocol(&mut self, now: Instant, how: &str) {
        self.retry(now, Status::new(Code::Internal, format_args!("the agent {how}")));
    }

    fn conflict(&mut self, now: Instant, status: Status) {
        if self.identity.has_ticket() {
            self.counters.errors += 1;
            return self.end(Ending::TicketConflict);
        }
        self.identity.forget();
        self.retry(now, status);
    }

    fn retry(&mut self, now: Instant, status: Status) {
        // A proxy that closes idle calls must not slow the next record down.
        if matches!(self.phase, Phase::Streaming { since } if now - since >= self.max_reconnect_delay)
        {
            self.backoff.reset();
        }
        self.state = SessionState::Stalled(if status.is_refusal() {
            self.backoff.slow_down();
            Stall::Refused(status)
        } else {
            Stall::Disconnected(status)
        });
        self.counters.errors += 1;
        self.has_failed_to_open = self.phase == Phase::Opening;
        self.outbox.rewind();
        self.phase = Phase::Waiting;
        self.timers.set(Timer::Reconnect, now, self.backoff.next_delay());
        self.watch(now);
    }

    fn end(&mut self, ending: Ending) {
        self.outbox.rewind();
        self.timers = Timers::default();
        self.phase = Phase::Ended(ending);
    }

    /// Restarts the watchdog if a response is owed, and stops it if none is.
    fn watch(&mut self, now: Instant) {
        let is_owed = self.outbox.on_the_wire.records > 0 || self.report.is_some();
        let idle = matches!(self.phase, Phase::Streaming { .. }) && !is_owed;
        if self.has_call() && !idle {
            self.timers.set(Timer::Watchdog, now, self.watchdog.wait(now));
        } else {
            self.watchdog.rest();
            self.timers.stop(Timer::Watchdog);
        }
    }

    fn is_drained(&self) -> bool {
        self.outbox.is_empty() && self.report.is_none()
    }

    fn obstacle(&self) -> Status {
        match &self.state {
            SessionState::Stalled(Stall::Disconnected(status) | Stall::Refused(status)) => {
                status.clone()
            }
            SessionState::Stalled(stall) => Status::new(Code::DeadlineExceeded, stall),
            _ => Status::new(Code::DeadlineExceeded, "the agent did not answer in time"),
        }
    }
}

impl Report {
    /// The report's timestamp is left to the agent.
    fn encode(&self, last_lost: u64, limit: usize) -> Bytes {
        let mut detail = self.detail.clone();
        detail.truncate(limit.saturating_sub(REPORT_FRAMING));
        let meta = vec![ua::MessageMetaItem {
            key: GAP_KEY.into(),
            value: vec![detail],
            ..Default::default()
        }];
        let batch = ua::DataBatch {
            seq_no: vec![last_lost],
            timestamp: Vec::new(),
            payload: vec![Bytes::new()],
            meta,
        };
        wire::encode(&ua::Request { request: Some(ua::request::Request::DataBatch(batch)) })
    }
}
