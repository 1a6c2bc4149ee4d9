//! One `Session` call: admit it, hand its batches to the queue, and acknowledge them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, Stream};
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::admission::Applicant;
use super::call::{check_size, small_request};
use super::{Agent, AgentError, Permission};
use crate::clock::Alarm;
use crate::queue::{Producer, QueueError, Room};
use crate::sync::Lock;
use crate::transport::{Code, Inbound, Incoming, Status};
use crate::wire::ua::{self, response::Response};
use crate::wire::{self, Request};

/// While the client waits, the last ack is repeated this often to keep its watchdog quiet.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A message that gets no further for this many heartbeats loses the memory that it holds.
const MAX_STALLED_BEATS: u32 = 30;
/// How long a client may leave a response unread while it holds room.
const MAX_UNHEARD: Duration = Duration::from_secs(5);
/// After this many steps the call lets others run.
const STEPS_PER_POLL: usize = 96;

/// ```text
/// Between ─► Reserving ─► Receiving ─► Between ... ─► Finishing ─► Done
/// ```
enum Step {
    Between,
    /// Nothing is read meanwhile, so flow control holds the client back.
    Reserving(BoxFuture<'static, Room>, Option<Bytes>),
    Receiving {
        room: Room,
        stalled_beats: u32,
    },
    /// The call ends with this status, or `OK`, after its last ack.
    Finishing(Option<Status>),
    Done,
}

struct Intake {
    agent: Agent,
    requests: Incoming,
    producer: Producer,
    step: Step,
    stopping: BoxFuture<'static, ()>,
    alarm: Alarm,
    next_beat: Option<Instant>,
    /// When it last gave a response while it held room, if it has not been polled since.
    unheard_since: Option<Instant>,
    check_booked: bool,
}

/// A transport stops polling a call whose client reads no responses. Room that the call holds then
/// would be lost to all others, so a timer from outside takes it away.
struct Served(Arc<Lock<Intake>>);

pub(super) fn serve(agent: Agent, requests: Incoming) -> impl Stream<Item = Result<Bytes, Status>> {
    let calls = agent.calls().clone();
    async move {
        let (intake, reply) = calls.unless_stopping(admit(agent, requests)).await?;
        Ok(stream::iter([Ok(respond(Response::Initialized(reply)))])
            .chain(Served(Arc::new(Lock::new(intake)))))
    }
    .inspect_err(|status: &Status| tracing::debug!(%status, "a session was not admitted"))
    .try_flatten_stream()
}

async fn admit(agent: Agent, mut requests: Incoming) -> Result<(Intake, ua::Initialized), Status> {
    let first = small_request(&mut requests, agent.max_message_size()).await?;
    let first = first.ok_or_else(|| Status::invalid("the call ended before Initialize"))?;
    let hello =
        Request::parse(&first).and_then(Request::into_initialize).map_err(Status::invalid)?;
    agent.access().check(&hello.shared_secret_key, Permission::Write)?;

    let mut random = [0; 48];
    agent.clock().fill_random(&mut random);
    let Applicant { queue, origin, claim } =
        Applicant::new(hello, agent.config().max_protocol_version, random)?;
    let queue = agent.create_queue(&queue).await?;
    let (producer, reply) = queue.attach(origin, |standing| claim.judge(standing)).await??;
    let (stopping, alarm) = (agent.stopping().boxed(), Alarm::new(agent.clock()));
    Ok((
        Intake {
            agent,
            requests,
            producer,
            step: Step::Between,
            stopping,
            alarm,
            next_beat: None,
            unheard_since: None,
            check_booked: false,
        },
        reply,
    ))
}

impl Stream for Served {
    type Item = Result<Bytes, Status>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut intake = self.0.lock();
        let response = intake.poll_response(cx);
        let holds_room = matches!(intake.step, Step::Reserving(..) | Step::Receiving { .. });
        intake.unheard_since =
            (response.is_ready() && holds_room).then(|| intake.agent.clock().now());
        self.book_check(&mut intake);
        response
    }
}

impl Served {
    fn book_check(&self, intake: &mut Intake) {
        if intake.unheard_since.is_some() && !std::mem::replace(&mut intake.check_booked, true) {
            let call = Arc::downgrade(&self.0);
            let check = move || call.upgrade().into_iter().for_each(|call| Self(call).check());
            intake.agent.storage().run_after(MAX_UNHEARD, Box::new(check));
        }
    }

    fn check(self) {
        let mut intake = self.0.lock();
        let now = intake.agent.clock().now();
        if intake.unheard_since.take_if(|since| now - *since >= MAX_UNHEARD).is_some() {
            intake.step =
                Step::Finishing(Some(Status::unavailable("the responses were left unread")));
            intake.requests = stream::empty().boxed();
        }
        intake.check_booked = false;
        self.book_check(&mut intake);
    }
}

impl Intake {
    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Status>>> {
        if matches!(self.step, Step::Done) {
            return Poll::Ready(None);
        }
        self.take_in(cx);
        let end = match (self.producer.poll_ack(cx), &self.step) {
            (Poll::Ready(Ok(seq_no)), _) => return Poll::Ready(Some(Ok(self.ack(seq_no)))),
            (Poll::Ready(Err(QueueError::TakenOver)), _) => {
                Some(Status::new(Code::AlreadyExists, "a newer call has taken the session over"))
            }
            (Poll::Ready(Err(error)), _) => Some(error.into()),
            (Poll::Pending, Step::Finishing(end)) if !self.producer.owes_ack() => end.clone(),
            (Poll::Pending, _) => return self.poll_heartbeat(cx).map(|ack| Some(Ok(ack))),
        };
        self.step = Step::Done;
        Poll::Ready(end.map(Err))
    }

    fn take_in(&mut self, cx: &mut Context<'_>) {
        if !matches!(self.step, Step::Finishing(_)) && self.stopping.poll_unpin(cx).is_ready() {
            self.step = Step::Finishing(Some(AgentError::Stopping.into()));
        }
        for _ in 0..STEPS_PER_POLL {
            match self.poll_step(cx) {
                Poll::Pending => return,
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(status)) => self.step = Step::Finishing(Some(status)),
            }
        }
        cx.waker().wake_by_ref();
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        let inbound = match &mut self.step {
            Step::Finishing(_) | Step::Done => return Poll::Pending,
            Step::Between | Step::Receiving { .. } => {
                ready!(self.requests.poll_next_unpin(cx)).transpose()?
            }
            Step::Reserving(room, message) => {
                let room = ready!(room.poll_unpin(cx));
                let message = message.take();
                self.step = Step::Receiving { room, stalled_beats: 0 };
                let Some(message) = message else { return Poll::Ready(Ok(())) };
                Some(Inbound::Message(message))
            }
        };
        self.step = match (std::mem::replace(&mut self.step, Step::Between), inbound) {
            (_, None) => Step::Finishing(None),
            (Step::Receiving { room, .. }, Some(Inbound::Arriving(_))) => {
                Step::Receiving { room, stalled_beats: 0 }
            }
            (Step::Receiving { room, .. }, Some(Inbound::Message(message))) => {
                match Request::parse(&message).map_err(Status::invalid)? {
                    Request::Data(batch) => self.producer.submit(batch, room),
                    Request::Initialize(_) => Err(Status::invalid("a second Initialize"))?,
                }
                Step::Between
            }
            (_, Some(inbound)) => {
                check_size(inbound.message_len(), self.agent.max_message_size())?;
                let room = self.producer.reserve(inbound.message_len()).boxed();
                Step::Reserving(
                    room,
                    if let Inbound::Message(whole) = inbound { Some(whole) } else { None },
                )
            }
        };
        Poll::Ready(Ok(()))
    }

    fn poll_heartbeat(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        if matches!(self.step, Step::Between) && !self.producer.owes_ack() {
            return Poll::Pending;
        }
        let due = *self.next_beat.get_or_insert_with(|| self.agent.clock().now() + HEARTBEAT);
        ready!(self.alarm.poll_until(due, cx));
        if let Step::Receiving { room, stalled_beats } = &mut self.step {
            room.step_aside();
            *stalled_beats += 1;
            if *stalled_beats > MAX_STALLED_BEATS {
                self.step = Step::Finishing(Some(Status::unavailable("a request stopped halfway")));
            }
        }
        Poll::Ready(self.ack(self.producer.last_seq_no()))
    }

    fn ack(&mut self, seq_no: u64) -> Bytes {
        self.next_beat = None;
        respond(Response::Ack(ua::Ack { seq_no }))
    }
}

fn respond(response: Response) -> Bytes {
    wire::encode(&ua::Response { response: Some(response) })
}
