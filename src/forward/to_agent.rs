//! Another agent as the destination: a session with a ticket, whose numbers are offsets plus one.
//! Each era of the queue has a ticket of its own.

use std::fmt::Write;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};

use super::{Delivery, Destination, Failure, Source, Standing};
use crate::sync::Lock;
use crate::transport::{Reply, Requests, Status, Transport};
use crate::wire::{GAP_CAUSE_KEY, GAP_KEY, MAX_MESSAGE_BYTES};
use crate::{
    Checkpoint, Clock, Entry, NewRecord, NumberedSender, Record, SendError, Session, SessionConfig,
    SessionState,
};

/// The identities of the forwarders that a record has passed, oldest first, with commas between.
const PATH_KEY: &str = "_forwarded_by";
const SESSION_KEY: &str = "_origin_session";
const SEQ_NO_KEY: &str = "_origin_seq_no";
/// What a gRPC server takes unless it says otherwise.
const STOCK_REQUEST_LIMIT: usize = 4 << 20;
/// More than the encoding adds to a request of one record, and to each of its keys.
const FRAMING: usize = 64;
const LIMIT_CHANGED: &str = "the agent has changed its size limit";

/// Forwards to an agent, ours or any that speaks the protocol.
pub struct ToAgent<T, C> {
    name: String,
    transport: Arc<T>,
    clock: Arc<C>,
    config: SessionConfig,
    link: Option<Link>,
    /// After the last entry that the far agent has acknowledged. As numbers follow offsets, it
    /// serves the ticket of any era.
    checkpoint: Checkpoint,
}

struct Link {
    /// An offset of the era that it is for.
    offset: u64,
    outlet: Outlet,
    driver: Driver,
}

/// Turns entries into the session's records.
struct Outlet {
    sender: NumberedSender,
    identity: String,
    limit: Arc<Lock<Limit>>,
}

/// The session runs only while the forwarder waits for it.
struct Driver {
    session: Fuse<BoxFuture<'static, ()>>,
    source: Source,
    reported: (SessionState, u64),
}

/// A session skips a record that is too large and sends the next, which would take the far side
/// past a record that is nowhere yet. So this learns the limit first, and holds the session to it.
struct Measuring<T> {
    transport: Arc<T>,
    limit: Arc<Lock<Limit>>,
}

#[derive(Clone, Copy, Default)]
struct Limit {
    bytes: Option<usize>,
    has_changed: bool,
}

impl<T: Transport, C: Clock> ToAgent<T, C> {
    /// `name` is for people: an address, say. Unless `config` names a queue, records go to the one
    /// of the same name. Only the far agent limits a record's size, whatever `config` says.
    pub fn new(name: impl Into<String>, transport: T, clock: C, config: SessionConfig) -> Self {
        let (transport, clock) = (Arc::new(transport), Arc::new(clock));
        let config = SessionConfig { max_record_bytes: usize::MAX, ..config };
        Self {
            name: name.into(),
            transport,
            clock,
            config,
            link: None,
            checkpoint: Checkpoint::default(),
        }
    }

    /// A checkpoint says nothing of another queue, so it is stored after this.
    fn label(&self) -> String {
        self.config.queue.as_ref().map_or_else(String::new, |queue| format!("{queue}/"))
    }

    fn link(&mut self) -> Result<&mut Link, Failure> {
        self.link.as_mut().ok_or_else(|| Failure::new(SendError::Closed))
    }

    /// Turns to the session of the era that has `offset`, and gives its last number.
    async fn turn_to(&mut self, offset: u64, source: &Source) -> Result<u64, Failure> {
        self.link.take_if(|link| source.identity_at(link.offset) != source.identity_at(offset));
        if self.link.is_none() {
            self.link = Some(self.connect(offset, source)?);
        }
        let Link { outlet, driver, .. } = self.link()?;
        driver.drive(outlet, outlet.sender.last_seq_no()).await
    }

    fn connect(&self, offset: u64, source: &Source) -> Result<Link, Failure> {
        let (mut config, identity) = (self.config.clone(), source.identity());
        config.queue.get_or_insert_with(|| source.queue().clone());
        config.meta.insert(PATH_KEY.into(), identity.clone());
        let limit = Arc::<Lock<Limit>>::default();
        let transport = Measuring { transport: self.transport.clone(), limit: limit.clone() };
        let ticket = source.ticket_at(offset).map_err(Failure::new)?;
        let (sender, session) =
            Session::resume(transport, self.clock.clone(), config, ticket, self.checkpoint);
        let (session, reported) = (session.boxed().fuse(), Default::default());
        let driver = Driver { session, source: source.clone(), reported };
        Ok(Link { offset, outlet: Outlet { sender, identity, limit }, driver })
    }

    /// Notes that the far agent has all before `end`, as of its last word on the present link.
    fn reached(&mut self, end: u64) -> Result<(), Failure> {
        let point = self.link()?.outlet.sender.checkpoint().unwrap_or_default().point;
        self.checkpoint = Checkpoint { seq_no: end, point };
        Ok(())
    }

    /// Moves the checkpoint to the newest entry that the far agent has, if that is later. Entries
    /// go in order, so the newest era that it knows tells. It asks down to the era of `floor`.
    async fn find_far_end(&mut self, floor: u64, source: &Source) -> Result<(), Failure> {
        let eras = &source.eras.all()[source.eras.index_at(floor.saturating_sub(1))..];
        let (known, mut era_end) = (self.checkpoint.seq_no, u64::MAX);
        for era in eras.iter().rev() {
            // In the queue that this is a copy of, the era may have gone on.
            match self.turn_to(era.first_offset, source).await?.min(era_end) {
                end if end > known => return self.reached(end),
                _ => era_end = era.first_offset,
            }
        }
        Ok(())
    }
}

#[async_trait]
impl<T: Transport, C: Clock> Destination for ToAgent<T, C> {
    fn describe(&self) -> String {
        self.name.clone()
    }

    async fn open(&mut self, source: &Source) -> Result<Standing, Failure> {
        let stored = str::from_utf8(source.checkpoint()).ok();
        let stored = stored.and_then(|text| text.strip_prefix(&self.label())?.parse().ok());
        let stored: Checkpoint = stored.unwrap_or_default();
        // An agent that gives no points cannot tell a loss from a session that has expired.
        self.checkpoint = if stored.point.end > 0 { stored } else { Checkpoint::default() };
        self.link = None;
        let acknowledged = self.checkpoint.seq_no;
        let has_lost =
            acknowledged > 0 && self.turn_to(acknowledged - 1, source).await? < acknowledged;
        if has_lost {
            (self.checkpoint, self.link) = (Checkpoint::default(), None);
        } else if acknowledged > 0 {
            self.reached(acknowledged)?;
        }
        self.find_far_end(if has_lost { 0 } else { source.position }, source).await?;
        let start = self.checkpoint.seq_no;
        if start < stored.seq_no && !has_lost {
            source.warn(
                "the far agent reports less than it acknowledged, and cannot say why. If it was \
                 wiped or restored, seek the consumer back",
            );
        }
        self.turn_to(if has_lost { start } else { start.max(source.position) }, source).await?;
        Ok(Standing { start, has_lost })
    }

    fn checkpoint(&self) -> Vec<u8> {
        format!("{}{}", self.label(), self.checkpoint).into()
    }

    async fn deliver(&mut self, entries: &[Entry]) -> Result<Delivery, Failure> {
        let Some(first) = entries.first().map(Entry::offset) else {
            return Ok(Delivery::Stored(0));
        };
        let source = self.link()?.driver.source.clone();
        if self.turn_to(first, &source).await? < self.checkpoint.seq_no {
            return Err(Failure::new(SendError::Diverged));
        }
        let is_of_era =
            |entry: &Entry| source.identity_at(entry.offset()) == source.identity_at(first);
        let Link { outlet, driver, .. } = self.link()?;
        let entries = &entries[..entries.partition_point(is_of_era)];
        let delivery = driver.drive(outlet, outlet.send(entries)).await?;
        if let Delivery::Stored(count @ 1..) = delivery {
            self.reached(entries[count - 1].offset() + 1)?;
        }
        Ok(delivery)
    }

    async fn idle(&mut self) -> Failure {
        let Err(failure) = match self.link() {
            Ok(Link { outlet, driver, .. }) => {
                driver.drive::<std::convert::Infallible>(outlet, pending()).await
            }
            Err(failure) => Err(failure),
        };
        failure
    }

    fn close(&mut self) {
        self.link = None;
    }
}

impl Outlet {
    async fn send(&self, entries: &[Entry]) -> Result<Delivery, SendError> {
        let limit = self.limit.lock().bytes.unwrap_or(STOCK_REQUEST_LIMIT);
        let (mut seq_no, mut fed) = (String::new(), 0);
        for entry in entries {
            let (path, range);
            let mut meta = Vec::with_capacity(8);
            let record = match (entry.stored(), entry) {
                (Some(record), _) => {
                    meta.extend(record.meta());
                    match record.meta_value(PATH_KEY) {
                        Some(passed) if passed.contains(&self.identity) && fed > 0 => break,
                        Some(passed) if passed.contains(&self.identity) => {
                            let reason = "it has been through this forwarder: there is a loop";
                            return Ok(Delivery::Rejected(reason.into()));
                        }
                        Some(passed) => {
                            path = format!("{passed},{}", self.identity);
                            meta.retain(|label| label.0 != PATH_KEY);
                            meta.push((PATH_KEY, &path));
                        }
                        None => meta.extend(origin(record, &mut seq_no)),
                    }
                    NewRecord::new(record.payload()).with_timestamp(record.timestamp())
                }
                (None, entry) => {
                    if let Entry::Gap(gap) = entry {
                        range = format!("{}-{}", gap.from, gap.to);
                        meta.extend([(GAP_KEY, &*range), (GAP_CAUSE_KEY, gap.cause.as_str())]);
                    }
                    NewRecord::new("")
                }
            };
            let (record, number) = (record.with_meta(&meta), entry.offset() + 1);
            let surely_fits = meta.len() <= NewRecord::MAX_KEYS
                && record.size() + FRAMING * (1 + meta.len()) <= limit.min(MAX_MESSAGE_BYTES);
            if surely_fits {
                self.sender.feed(number, record).await?;
                fed += 1;
            } else if fed == 0 {
                return self.send_alone(number, record).await;
            } else {
                break;
            }
        }
        self.sender.flush().await.map(|()| Delivery::Stored(fed))
    }

    async fn send_alone(&self, number: u64, record: NewRecord<'_>) -> Result<Delivery, SendError> {
        match self.sender.send(number, record).await {
            Err(error @ (SendError::TooLarge { .. } | SendError::TooManyKeys(_))) => {
                Ok(Delivery::Rejected(error.to_string()))
            }
            outcome => outcome.map(|()| Delivery::Stored(1)),
        }
    }
}

impl Driver {
    async fn drive<T>(
        &mut self,
        outlet: &Outlet,
        work: impl Future<Output = Result<T, SendError>>,
    ) -> Result<T, Failure> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let _ = self.session.poll_unpin(cx);
            if outlet.limit.lock().has_changed {
                return Poll::Ready(Err(Failure::new(LIMIT_CHANGED)));
            }
            if let Poll::Ready(outcome) = work.as_mut().poll(cx) {
                return Poll::Ready(outcome.map_err(Failure::new));
            }
            if self.session.is_terminated() {
                let ended = outlet.sender.ending().unwrap_or(SendError::Closed);
                return Poll::Ready(Err(Failure::new(ended)));
            }
            self.report(&outlet.sender);
            Poll::Pending
        })
        .await
    }

    fn report(&mut self, sender: &NumberedSender) {
        let now = (sender.state(), sender.counters().errors);
        match &now.0 {
            SessionState::Stalled(stall) if now != self.reported => {
                self.source.report_paused(&Failure::new(stall));
            }
            SessionState::Connected if matches!(self.reported.0, SessionState::Stalled(_)) => {
                self.source.report_resumed();
            }
            _ => {}
        }
        self.reported = now;
    }
}

#[async_trait]
impl<T: Transport> Transport for Measuring<T> {
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        let reply = self.transport.call(path, requests).await?;
        let bytes = reply.max_request_size.unwrap_or(STOCK_REQUEST_LIMIT);
        let mut limit = self.limit.lock();
        limit.has_changed |= *limit.bytes.get_or_insert(bytes) != bytes;
        if limit.has_changed { Err(Status::unavailable(LIMIT_CHANGED)) } else { Ok(reply) }
    }
}

fn origin<'a>(record: &'a Record, seq_no: &'a mut String) -> [(&'a str, &'a str); 2] {
    seq_no.clear();
    let _ = write!(seq_no, "{}", record.seq_no());
    [(SESSION_KEY, record.session_id()), (SEQ_NO_KEY, seq_no)]
}
