//! The future that joins the machine to a transport and a clock.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::machine::{Ending, Machine, Transmit};
use super::mailbox::Mailbox;
use super::{Checkpoint, Counters, NumberedSender, Sender, SessionConfig, SessionState, Ticket};
use crate::model::{Code, Status};
use crate::runtime::transport::{Reply, Transport};
use crate::runtime::{Alarm, Clock, Pool, ProcessLocal, random_u64};
use crate::wire::SESSION_PATH;

/// Where warnings about outages are logged, so that a program with its own can filter them out.
pub(crate) const OUTAGE_TARGET: &str = "ackline::session::outage";
/// After this many steps the session lets other tasks run.
const STEPS_PER_POLL: usize = 64;

/// One producer's session with an agent: a future that owns all protocol state, and ends when the
/// session is closed. Spawn it on any executor, and use it through its [`Sender`].
///
/// Dropping it cancels the call, and fails all who wait.
#[must_use = "a session sends nothing unless it is spawned or awaited"]
pub struct Session<T: Transport, C: Clock>(ProcessLocal<Box<Driver<T, C>>>);

struct Driver<T, C> {
    transport: Arc<T>,
    clock: Arc<C>,
    mailbox: Arc<Mailbox>,
    machine: Machine,
    alarm: Alarm,
    call: Option<Call>,
    logged_state: SessionState,
    logged: Counters,
    /// An outage has been logged, and no call has been accepted since.
    is_outage_logged: bool,
}

struct Call {
    /// `None` after the half-close.
    requests: Option<mpsc::Sender<Bytes>>,
    responses: Responses,
}

enum Responses {
    Awaited(BoxFuture<'static, Result<Reply, Status>>),
    Open(BoxStream<'static, Result<Bytes, Status>>),
}

impl<T: Transport, C: Clock> Session<T, C> {
    /// A session that numbers its records itself. It connects when it is first polled.
    pub fn new(transport: T, clock: C, config: SessionConfig) -> (Sender, Self) {
        Self::start(transport, clock, config, None, None)
    }

    /// A session that an application can resume after its own restart, by numbering its records.
    /// It keeps the ticket's id for good, whatever `config.session_id` is.
    ///
    /// If the agent loses acknowledged records, as by a restore, the session reports them as a gap
    /// and goes on. An application that can send them again uses [`Self::resume`].
    pub fn with_ticket(
        transport: T,
        clock: C,
        config: SessionConfig,
        ticket: Ticket,
    ) -> (NumberedSender, Self) {
        let (sender, session) = Self::start(transport, clock, config, Some(ticket), None);
        (NumberedSender(sender), session)
    }

    /// As [`Self::with_ticket`], for an application that keeps its records after their ack.
    ///
    /// `last_seq_no` then says exactly where to go on: after `checkpoint` if the agent has only
    /// forgotten the session, and further back if it has lost records. If it loses some while the
    /// session runs, that ends with [`SendError::Diverged`](super::SendError::Diverged).
    pub fn resume(
        transport: T,
        clock: C,
        config: SessionConfig,
        ticket: Ticket,
        checkpoint: Checkpoint,
    ) -> (NumberedSender, Self) {
        let (sender, session) =
            Self::start(transport, clock, config, Some(ticket), Some(checkpoint));
        (NumberedSender(sender), session)
    }

    fn start(
        transport: T,
        clock: C,
        mut config: SessionConfig,
        ticket: Option<Ticket>,
        resumed: Option<Checkpoint>,
    ) -> (Sender, Self) {
        let (clock, pool) = (Arc::new(clock), Pool::default());
        config.compress &= !transport.is_local();
        let mailbox = Mailbox::new(&config, clock.clone(), pool.clone());
        let driver = Driver {
            transport: Arc::new(transport),
            machine: Machine::new(&config, ticket, resumed, pool, random_u64(&clock)),
            alarm: Alarm::new(&clock),
            clock,
            mailbox: mailbox.clone(),
            call: None,
            logged_state: SessionState::Connecting,
            logged: Counters::default(),
            is_outage_logged: false,
        };
        (Sender::new(mailbox), Self(ProcessLocal::new(Box::new(driver))))
    }
}

impl<T: Transport, C: Clock> Future for Session<T, C> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.get_mut().map_or(Poll::Ready(()), |driver| driver.poll(cx))
    }
}

impl<T: Transport, C: Clock> Driver<T, C> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.mailbox.register_driver(cx.waker());
        for _ in 0..STEPS_PER_POLL {
            if let Some(ending) = self.machine.ending() {
                self.call = None;
                end(&self.mailbox, ending.clone());
                return Poll::Ready(());
            }
            let progressed = self.step(cx);
            self.mailbox.publish(&self.machine);
            self.log_changes();
            if !progressed && self.machine.ending().is_none() {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Says whether anything happened. Responses go before timeouts, so that a process that was
    /// suspended does not take a waiting answer for silence.
    fn step(&mut self, cx: &mut Context<'_>) -> bool {
        let now = self.clock.now();
        let transmitted = self.transmit(now, cx);
        let received = self.machine.has_call() && self.receive(now, cx);
        let deadline = self.machine.poll_timeout();
        let timed_out = deadline.is_some_and(|at| self.alarm.poll_until(at, cx).is_ready());
        if timed_out {
            self.machine.handle_timeout(self.clock.now());
        }
        if !self.machine.has_call() {
            self.call = None;
        }
        transmitted || received || timed_out
    }

    fn transmit(&mut self, now: Instant, cx: &mut Context<'_>) -> bool {
        let requests = self.call.as_mut().and_then(|call| call.requests.as_mut());
        let has_room = requests.is_some_and(|to| matches!(to.poll_ready(cx), Poll::Ready(Ok(()))));
        self.mailbox.deliver(&mut self.machine, now, has_room);
        if let Some(hello) = self.machine.poll_connect(now) {
            self.call = Some(self.open(hello));
            return true;
        }
        let Some(call) = self.call.as_mut().filter(|_| has_room) else { return false };
        match (self.machine.poll_transmit(now), &mut call.requests) {
            // If the call is broken, its responses say how.
            (Some(Transmit::Request(request)), Some(requests)) => {
                drop(requests.start_send(request))
            }
            (Some(_), requests) => *requests = None,
            (None, _) => return false,
        }
        true
    }

    fn open(&self, hello: Bytes) -> Call {
        let (requests, rest) = mpsc::channel(0);
        let transport = self.transport.clone();
        let all = stream::iter([hello]).chain(rest).boxed();
        let reply = async move { transport.call(SESSION_PATH, all).await };
        Call { requests: Some(requests), responses: Responses::Awaited(reply.boxed()) }
    }

    fn receive(&mut self, now: Instant, cx: &mut Context<'_>) -> bool {
        let Some(Call { responses, .. }) = &mut self.call else { return false };
        match responses {
            Responses::Awaited(reply) => match reply.poll_unpin(cx) {
                Poll::Pending => return false,
                Poll::Ready(Err(status)) => self.machine.handle_call_end(now, Some(status)),
                Poll::Ready(Ok(reply)) => {
                    self.machine.handle_headers(reply.max_request_size);
                    *responses = Responses::Open(reply.messages);
                }
            },
            Responses::Open(messages) => match messages.poll_next_unpin(cx) {
                Poll::Pending => return false,
                Poll::Ready(Some(Ok(message))) => self.machine.handle_response(now, message),
                Poll::Ready(end) => self.machine.handle_call_end(now, end.and_then(Result::err)),
            },
        }
        true
    }

    fn log_changes(&mut self) {
        if self.logged_state != *self.machine.state() {
            self.logged_state = self.machine.state().clone();
            tracing::debug!(state = ?self.logged_state, "the session's state changed");
        }
        let (now, before) = (self.machine.counters(), self.logged);
        self.logged = now;
        // A call that was accepted and then ends is no outage yet: proxies close idle ones.
        match self.machine.failed_opening() {
            Some(stall) if !std::mem::replace(&mut self.is_outage_logged, true) => {
                tracing::warn!(target: OUTAGE_TARGET, "records wait, and the session keeps trying: {stall}");
            }
            None if now.calls_initialized > before.calls_initialized
                && std::mem::take(&mut self.is_outage_logged) =>
            {
                tracing::info!(target: OUTAGE_TARGET, "the session is connected");
            }
            _ => {}
        }
        if now.losses > before.losses {
            tracing::warn!(
                "the agent has lost records that it had acknowledged; its consumers get a gap"
            );
        }
        let records = now.in_doubt - before.in_doubt;
        if records > 0 {
            tracing::warn!(
                records,
                "records are in doubt: they are sent again, and may be stored twice"
            );
        }
    }
}

impl<T, C> Drop for Driver<T, C> {
    fn drop(&mut self) {
        end(&self.mailbox, Ending::GaveUp(Status::new(Code::Cancelled, "its future was dropped")));
    }
}

fn end(mailbox: &Mailbox, ending: Ending) {
    let records = mailbox.end(ending);
    if records > 0 {
        tracing::warn!(target: OUTAGE_TARGET, records, "the session ended with records unconfirmed");
    }
}

crate::model::opaque_debug!(Session<T: Transport, C: Clock>);
