//! A NATS JetStream stream as the destination.
//!
//! JetStream judges each message alone, so a failure can leave any part of a burst in the stream.
//! One burst is in flight at a time, and each of its messages says where the burst began. After a
//! failure or a restart, the newest of them shows which few messages to read back, and only what is
//! missing is sent again. `Nats-Msg-Id` covers those that are still on their way meanwhile.

mod burst;
mod checkpoint;
mod config;
mod connection;
mod headers;
mod leaf;
mod message;
mod stream;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use self::burst::{Outcome, Publisher};
use self::checkpoint::Checkpoint;
use self::connection::Connection;
use self::leaf::Holdoff;
use self::message::{Envelope, Found, Key, Resume};
use self::stream::Stream;
use super::{Delivery, Destination, Failure, Source, Standing};
use crate::model::Entry;

pub use async_nats::ConnectOptions;

pub use self::config::{InvalidNatsConfig, NatsConfig};

/// A burst that takes longer is a sign of a busy cluster or a slow link.
const SLOW_BURST: Duration = Duration::from_secs(2);
/// For this long after the limits are looked up again, a record above them is a dead letter.
const LIMITS_STAY_FRESH: Duration = Duration::from_secs(1);

/// Forwards to the stream that captures a subject. It works on any executor, as its connection has
/// a thread and a tokio runtime of its own.
pub struct ToNats {
    config: NatsConfig,
    open: Option<Publishing>,
    /// What was acknowledged beyond a message that failed. A work queue may have deleted it by the
    /// time that the stream is read back.
    ahead: BTreeSet<Key>,
    /// The stream sequence and the entry of the last ack, by which to notice a loss.
    last_acked: Option<(u64, Key)>,
    /// Where the last burst began, and when the stream that it went to was made.
    last_resume: Option<(Resume, String)>,
    /// Delays reads after one has dropped a leaf node's link. Its key is the node's `max_payload`.
    reads: Holdoff,
    /// Delays a burst that has dropped that link. Its key is the burst's first offset.
    bursts: Holdoff,
}

/// How to learn what the stream has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// The usual way, which takes the fewest permissions.
    WholeMessages,
    /// Through a consumer, which the user or the stream may not allow.
    HeadersOnly,
    /// Whole messages, but none from before the last burst, which may be the large one.
    LastBurstOnly,
}

/// A connection, and what the stream was found to have.
struct Opened {
    connection: Connection,
    publisher: Arc<Publisher>,
    found: Vec<Found>,
    has_lost: bool,
}

struct Publishing {
    connection: Connection,
    publisher: Arc<Publisher>,
    source: Source,
    limits_checked: Option<Instant>,
    has_warned_of_purge: bool,
    /// What the stream has of the entries still to be delivered.
    held: BTreeSet<Key>,
    /// The stream has no message at or below this sequence for any entry still to be delivered.
    since: u64,
    newest_sequence: u64,
    /// It starts at one, so that nothing overtakes a record that keeps failing.
    window: usize,
    /// A failure to return once the records acknowledged before it have been settled.
    failure: Option<Failure>,
}

impl ToNats {
    /// It connects when the forwarder runs.
    pub fn new(config: NatsConfig) -> Self {
        Self {
            config,
            open: None,
            ahead: BTreeSet::new(),
            last_acked: None,
            last_resume: None,
            reads: Holdoff::default(),
            bursts: Holdoff::default(),
        }
    }

    /// After a read has dropped a leaf node's link, it looks for a way around the large message.
    async fn connect(&mut self, source: &Source) -> Result<Opened, Failure> {
        let (mut connected, mut reading) =
            (find_stream(&self.config, source).await?, Reading::WholeMessages);
        if self.reads.has_dropped() {
            match self.read_back(connected, source, Reading::HeadersOnly).await {
                Ok(opened) => return Ok(opened),
                Err(error) => tracing::debug!(%error, "cannot read headers through a consumer"),
            }
            // A refused permission ends its connection.
            (connected, reading) =
                (find_stream(&self.config, source).await?, Reading::LastBurstOnly);
        }
        let max_payload = connected.0.client.max_payload() as u64;
        self.reads.check(max_payload)?;
        let opened = self.read_back(connected, source, reading).await;
        match &opened {
            Ok(_) => self.reads = Holdoff::default(),
            Err(failure) if *failure == leaf::dropped_read() => {
                self.reads.record(max_payload, failure.clone())
            }
            Err(_) => {}
        }
        opened
    }

    async fn read_back(
        &mut self,
        (connection, mut stream): (Connection, Stream),
        source: &Source,
        reading: Reading,
    ) -> Result<Opened, Failure> {
        let (subject, envelope) = (self.config.subject_of(source), Envelope::new(source));
        let (is_in_doubt, mut last_acked, mut since) =
            (source.is_in_doubt(), self.last_acked, None);
        stream.reads_headers_only = reading == Reading::HeadersOnly;
        if stream.is_beyond_leaf && !is_in_doubt {
            // The stream ends just where it did, which is not worth risking the link to confirm.
            last_acked.take_if(|(sequence, _)| *sequence + 1 == stream.sequences.end);
        }
        if reading == Reading::LastBurstOnly {
            // A loss still shows if the sequence is free again, which takes no read.
            last_acked = last_acked.filter(|(sequence, _)| !stream.sequences.contains(sequence));
            // `last_resume` does not apply to a recreated stream, or after a seek back.
            since = (self.last_resume.as_ref())
                .filter(|(resume, created)| {
                    *created == stream.created && resume.floor <= source.position()
                })
                .map(|(resume, _)| resume.since)
                .filter(|&since| since < stream.sequences.end);
        }
        let (publisher, found, has_lost) = connection
            .run(async move {
                let has_lost = stream.has_lost(last_acked, &envelope).await?;
                let found = match since.filter(|_| is_in_doubt && !has_lost) {
                    Some(since) => stream.newer_than(since, &envelope).await?,
                    None => stream.last_burst(&envelope, is_in_doubt || has_lost).await?,
                };
                let publisher = Publisher::new(subject, envelope, stream).await?;
                Ok((Arc::new(publisher), found, has_lost))
            })
            .await?;
        Ok(Opened { connection, publisher, found, has_lost })
    }
}

crate::model::opaque_debug!(ToNats);

impl Publishing {
    /// Nobody tells a connection that a limit was raised, so this asks on a new one.
    async fn check_limits(&mut self, config: &NatsConfig) -> Result<(), Failure> {
        if self.limits_checked.is_some_and(|checked| checked.elapsed() < LIMITS_STAY_FRESH) {
            return Ok(());
        }
        let (_connection, fresh) = find_stream(config, &self.source).await?;
        if !self.publisher.has_limits_of(&fresh) {
            return Err(Failure::new("NATS has changed its size limit"));
        }
        self.limits_checked = Some(Instant::now());
        Ok(())
    }
}

#[async_trait]
impl Destination for ToNats {
    fn describe(&self) -> String {
        self.config.describe()
    }

    async fn open(&mut self, source: &Source) -> Result<Standing, Failure> {
        if let (None, Some(stored)) = (self.last_acked, Checkpoint::parse(source.checkpoint())) {
            (self.last_acked, self.last_resume) = (Some(stored.acked), Some(stored.resume));
        }
        let Opened { connection, publisher, found, has_lost } = self.connect(source).await?;
        let newest_sequence = publisher.stream().sequences.end - 1;
        if has_lost {
            self.ahead.clear();
        }

        let floor = found.iter().map(|message| message.resume.floor).max().unwrap_or(0);
        let since = found.first().map_or(newest_sequence, |newest| newest.resume.since);
        self.ahead = self.ahead.split_off(&Key::lowest_at(floor));
        let held = found.iter().map(|message| message.key).chain(self.ahead.clone()).collect();
        self.open = Some(Publishing {
            connection,
            publisher,
            source: source.clone(),
            limits_checked: None,
            has_warned_of_purge: false,
            held,
            since,
            newest_sequence,
            window: 1,
            failure: None,
        });
        Ok(Standing { start: floor, has_lost })
    }

    fn checkpoint(&self) -> Vec<u8> {
        let known = self.last_acked.zip(self.last_resume.clone());
        known.map_or_else(Vec::new, |(acked, resume)| Checkpoint { acked, resume }.to_bytes())
    }

    async fn deliver(&mut self, entries: &[Entry]) -> Result<Delivery, Failure> {
        let open = self.open.as_mut().ok_or_else(not_connected)?;
        open.failure.take().map_or(Ok(()), Err)?;
        let Some(floor) = entries.first().map(|entry| Key::of(entry).first()) else {
            return Ok(Delivery::Stored(0));
        };
        self.ahead = self.ahead.split_off(&Key::lowest_at(floor));
        open.held = open.held.split_off(&Key::lowest_at(floor));
        let known = entries.iter().take_while(|entry| open.held.contains(&Key::of(entry))).count();
        if known > 0 {
            return Ok(Delivery::Stored(known));
        }
        if open.held.is_empty() {
            open.since = open.newest_sequence;
        }

        self.bursts.check(floor)?;
        let is_missing = |entry: &&Entry| !open.held.contains(&Key::of(entry));
        let burst = entries.iter().take(open.window).take_while(is_missing).cloned().collect();
        let (publisher, resume) = (open.publisher.clone(), Resume { floor, since: open.since });
        self.last_resume = Some((resume, publisher.stream().created.clone()));
        let started = Instant::now();
        let Outcome { sequences, failure, rejection, repeats_deleted, has_dropped_link } =
            open.connection.run(publisher.publish(burst, resume, open.connection.lost())).await?;
        if has_dropped_link && let Some(failure) = &failure {
            self.bursts.record(floor, failure.clone());
        }
        if repeats_deleted && !std::mem::replace(&mut open.has_warned_of_purge, true) {
            open.source.warn(
                "the stream drops records as duplicates of messages that it has deleted. To \
                 refill a purged stream, seek back once its duplicate window has passed",
            );
        }

        let stored = sequences.iter().take_while(|sequence| sequence.is_some()).count();
        let ahead = entries.iter().zip(&sequences).skip(stored).filter(|(_, ack)| ack.is_some());
        self.ahead.extend(ahead.map(|(entry, _)| Key::of(entry)));
        let acked = sequences
            .iter()
            .zip(entries)
            .filter_map(|(ack, entry)| Some(((*ack)?, Key::of(entry))));
        if let Some(newest) = acked.max() {
            (open.newest_sequence, self.last_acked) = (newest.0, Some(newest));
        }
        if started.elapsed() > SLOW_BURST {
            open.window = open.window.div_ceil(2);
        } else if stored == open.window {
            open.window = (open.window * 2).min(self.config.in_flight);
        }
        match (stored, rejection, failure) {
            (0, Some(reason), _) => {
                open.check_limits(&self.config).await.map(|()| Delivery::Rejected(reason))
            }
            (0, None, Some(failure)) => Err(failure),
            (_, _, failure) => {
                open.failure = failure;
                Ok(Delivery::Stored(stored))
            }
        }
    }

    async fn idle(&mut self) -> Failure {
        match &self.open {
            Some(open) => open.connection.lost().await,
            None => not_connected(),
        }
    }

    fn close(&mut self) {
        self.open = None;
    }
}

/// Opens a new connection, and finds the stream that captures the subject.
async fn find_stream(
    config: &NatsConfig,
    source: &Source,
) -> Result<(Connection, Stream), Failure> {
    let connection = Connection::open(config).await?;
    let (client, api, subject) =
        (connection.client.clone(), config.api_prefix(), config.subject_of(source));
    let stream = connection.run(async move { Stream::find(client, &api, &subject).await }).await?;
    Ok((connection, stream))
}

fn not_connected() -> Failure {
    Failure::new("the connection to NATS is closed")
}
