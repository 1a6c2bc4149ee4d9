//! One `Session` call: admit it, hand its batches to the queue, and acknowledge them.

use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, Stream};
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::admission::Applicant;
use super::call::{check_size, small_request};
use super::unread::{Responses, Watched};
use super::{Agent, AgentError, Permission};
use crate::model::{Code, Status};
use crate::queue::{Producer, ProducerName, QueueError, Reservation};
use crate::runtime::Alarm;
use crate::runtime::transport::{Inbound, Incoming};
use crate::wire::ua::response::Response;
use crate::wire::{self, CheckedBatch, Compressed, Request, ua};

/// While the client waits, the last ack is repeated this often to keep its watchdog quiet.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A message that gets no further for this many heartbeats loses the memory that it holds.
const MAX_STALLED_BEATS: u32 = 30;
/// After this many steps, or batches of this size, the call lets others run.
const STEPS_PER_POLL: usize = 96;
const BYTES_PER_POLL: usize = 2 << 20;

/// ```text
/// Between ─► Reserving ─► Receiving ─► Between ... ─► Finishing ─► Done
/// ```
enum Step {
    Between,
    /// Nothing is read meanwhile, so flow control holds the client back.
    Reserving(BoxFuture<'static, Reservation>, Option<Bytes>),
    Receiving {
        reservation: Reservation,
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
    name: ProducerName,
    step: Step,
    stopping: BoxFuture<'static, ()>,
    alarm: Alarm,
    next_beat: Option<Instant>,
    /// In the present poll.
    parsed_bytes: usize,
    /// The client has asked for points in the queue's history.
    wants_points: bool,
    /// The agent chose the id, so the client is not expected back after a clean close.
    is_anonymous: bool,
}

/// Where a session comes from.
#[derive(Clone, Copy)]
pub(super) enum Client {
    /// One of the agent's own inputs, which needs no credential.
    #[cfg(feature = "cli")]
    OwnInput,
    Peer {
        address: Option<SocketAddr>,
        is_local: bool,
    },
}

/// A credential is checked when it arrives, since a reload may come between the start of the call
/// and that.
pub(super) fn serve(
    agent: Agent,
    client: Client,
    requests: Incoming,
) -> impl Stream<Item = Result<Bytes, Status>> {
    let calls = agent.calls().clone();
    async move {
        let (intake, reply) = calls.unless_stopping(admit(agent, client, requests)).await?;
        let agent = intake.agent.clone();
        let acks = Watched::new(agent.storage(), agent.clock(), intake);
        Ok(stream::iter([Ok(respond(Response::Initialized(reply)))]).chain(acks))
    }
    .inspect_err(|status: &Status| tracing::debug!(%status, "a session was not admitted"))
    .try_flatten_stream()
}

async fn admit(
    agent: Agent,
    client: Client,
    mut requests: Incoming,
) -> Result<(Intake, ua::Initialized), Status> {
    let first = small_request(&mut requests, agent.max_message_size()).await?;
    let first = first.ok_or_else(|| Status::invalid("the call ended before Initialize"))?;
    let hello =
        Request::parse(&first).and_then(Request::into_initialize).map_err(Status::invalid)?;
    let caller = match client {
        #[cfg(feature = "cli")]
        Client::OwnInput => None,
        Client::Peer { address, .. } => {
            Some(agent.admit(&hello.shared_secret_key, Permission::Write, address)?)
        }
    };

    let (seen, is_anonymous) = (hello.seen, hello.session_id.is_empty());
    let mut random = [0; 48];
    agent.clock().fill_random(&mut random);
    let Applicant { queue, origin, claim } =
        Applicant::new(hello, agent.config().max_protocol_version, random)?;
    caller.iter().try_for_each(|caller| caller.check(Permission::Write, &queue))?;
    let meta = origin.meta.iter().map(|label| (&*label.key, &*label.value));
    let name = ProducerName::new(meta, caller.and_then(|caller| caller.peer));
    let queue = agent.create_queue(&queue).await?;
    let (producer, mut reply) = queue.attach(origin, |facts| claim.judge(facts)).await??;
    reply.end = seen.map(|_| queue.point_at(u64::MAX));
    // A client on this machine would take a core from the agent, which compresses if its disk is slow.
    let is_local = matches!(client, Client::Peer { is_local: true, .. });
    reply.accepts_compressed = seen.is_some() && queue.compresses() && !is_local;
    reply.diverged = seen.is_some_and(|seen| !queue.includes(seen));
    let (stopping, alarm) = (agent.stopping().boxed(), Alarm::new(agent.clock()));
    Ok((
        Intake {
            agent,
            requests,
            producer,
            name,
            step: Step::Between,
            stopping,
            alarm,
            next_beat: None,
            parsed_bytes: 0,
            wants_points: seen.is_some(),
            is_anonymous,
        },
        reply,
    ))
}

impl Responses for Intake {
    const CHECK_INTERVAL: Duration = Duration::from_secs(5);

    fn holds_resources(&self) -> bool {
        matches!(self.step, Step::Reserving(..) | Step::Receiving { .. })
    }

    fn while_unread(&mut self, _: Duration) {
        self.step = Step::Finishing(Some(Status::unavailable("the responses were left unread")));
        self.requests = stream::empty().boxed();
    }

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
        if end.is_none() && self.is_anonymous {
            self.producer.finish();
        }
        self.step = Step::Done;
        Poll::Ready(end.map(Err))
    }
}

impl Intake {
    fn take_in(&mut self, cx: &mut Context<'_>) {
        if !matches!(self.step, Step::Finishing(_)) && self.stopping.poll_unpin(cx).is_ready() {
            self.step = Step::Finishing(Some(AgentError::Stopping.into()));
        }
        self.parsed_bytes = 0;
        for _ in 0..STEPS_PER_POLL {
            match self.poll_step(cx) {
                Poll::Pending => return,
                Poll::Ready(Ok(())) if self.parsed_bytes >= BYTES_PER_POLL => break,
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
            Step::Reserving(reservation, message) => {
                let reservation = ready!(reservation.poll_unpin(cx));
                let message = message.take();
                self.step = Step::Receiving { reservation, stalled_beats: 0 };
                let Some(message) = message else { return Poll::Ready(Ok(())) };
                Some(Inbound::Message(message))
            }
        };
        self.step = match (std::mem::replace(&mut self.step, Step::Between), inbound) {
            (_, None) => Step::Finishing(None),
            (Step::Receiving { reservation, .. }, Some(Inbound::Arriving(_))) => {
                Step::Receiving { reservation, stalled_beats: 0 }
            }
            (Step::Receiving { reservation, .. }, Some(Inbound::Message(message))) => {
                match Request::parse(&message).map_err(Status::invalid)? {
                    Request::Data(batch) => self.submit(batch, reservation)?,
                    Request::Initialize(_) => Err(Status::invalid("a second Initialize"))?,
                }
                Step::Between
            }
            (_, Some(inbound)) => {
                check_size(inbound.message_len(), self.agent.max_message_size())?;
                let reservation = self.producer.reserve(inbound.message_len()).boxed();
                Step::Reserving(
                    reservation,
                    if let Inbound::Message(whole) = inbound { Some(whole) } else { None },
                )
            }
        };
        Poll::Ready(Ok(()))
    }

    fn submit(&mut self, batch: Compressed, reservation: Reservation) -> Result<(), Status> {
        if !batch.is_plain() && !self.producer.queue().compresses() {
            return Err(Status::invalid("this queue takes no compressed batches"));
        }
        check_size(batch.len as usize, self.agent.max_message_size())?;
        self.parsed_bytes += batch.len as usize;
        let batch =
            CheckedBatch::new(batch, &self.agent.storage().pool).map_err(Status::invalid)?;
        self.producer.queue().note_producer(&self.name, batch.count.into());
        self.producer.submit(batch, reservation);
        Ok(())
    }

    fn poll_heartbeat(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        if matches!(self.step, Step::Between) && !self.producer.owes_ack() {
            return Poll::Pending;
        }
        let due = *self.next_beat.get_or_insert_with(|| self.agent.clock().now() + HEARTBEAT);
        ready!(self.alarm.poll_until(due, cx));
        if let Step::Receiving { reservation, stalled_beats } = &mut self.step {
            reservation.move_to_slow_budget();
            *stalled_beats += 1;
            if *stalled_beats > MAX_STALLED_BEATS {
                self.step = Step::Finishing(Some(Status::unavailable("a request stopped halfway")));
            }
        }
        Poll::Ready(self.ack(self.producer.last_seq_no()))
    }

    fn ack(&mut self, seq_no: u64) -> Bytes {
        self.next_beat = None;
        let end = self.wants_points.then(|| self.producer.queue().point_at(u64::MAX));
        let placed =
            Some(self.producer.take_placed()).filter(|_| self.wants_points).unwrap_or_default();
        respond(Response::Ack(ua::Ack { seq_no, end, placed }))
    }
}

fn respond(response: Response) -> Bytes {
    wire::encode(&ua::Response { response: Some(response) })
}
