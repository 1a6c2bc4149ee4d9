//! What an agent holds and what is stuck, from [`Agent::status`] or
//! [`Client::status`](crate::Client::status). With the feature `http` these types are `Serialize`.

mod wire;

use crate::Name;
use crate::agent::{Agent, ForwarderStats};
use crate::queue::{Condition, QueueError, QueueStats};

const MAX_LISTED_SESSIONS: usize = 100;

/// An agent at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct AgentStatus {
    /// The agent's release.
    pub version: String,
    /// Its queues, by name.
    pub queues: Vec<QueueStatus>,
    /// Its running forwarders.
    pub forwarders: Vec<ForwarderStatus>,
}

/// A queue. One that cannot be opened is `Failing`, with a warning and no figures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct QueueStatus {
    /// Its name.
    pub name: String,
    /// Whether it can store.
    pub state: QueueState,
    /// If it is stalled or 80% full: why, and who holds the space.
    pub warning: Option<String>,
    /// The offset of the oldest record that is kept.
    pub first_offset: u64,
    /// The offset that the next record will get.
    pub next_offset: u64,
    /// What it takes on disk.
    pub bytes: u64,
    /// Its size limit.
    pub max_bytes: u64,
    /// How many sessions have a call open.
    pub session_count: u64,
    /// The first 100 of them, by id.
    pub sessions: Vec<SessionStatus>,
    /// Its consumers, by name.
    pub consumers: Vec<ConsumerStatus>,
}

/// Whether a queue can store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
pub enum QueueState {
    /// It can.
    Ready,
    /// It is at its size limit, and producers wait.
    Full,
    /// The disk is down to `min_free_space`, and producers wait.
    DiskFull,
    /// It cannot be opened or written to.
    #[default]
    Failing,
}

/// A session with a call open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct SessionStatus {
    /// Its id, which is its client's text.
    pub id: String,
    /// Its highest stored number.
    pub last_seq_no: u64,
}

/// A named consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// Its name.
    pub name: String,
    /// The offset of its first entry that is not committed.
    pub position: u64,
    /// How many offsets it has not committed.
    pub lag: u64,
    /// `None` if it has never committed.
    pub seconds_since_commit: Option<u64>,
    /// Whether it keeps the oldest segment of a queue that is stalled, or 80% full, from going.
    pub holds_queue: bool,
}

/// A forwarder. Its counters start with the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ForwarderStatus {
    /// The queue that it reads.
    pub queue: String,
    /// The consumer that it reads as.
    pub consumer: String,
    /// Where it sends to.
    pub destination: String,
    /// That consumer's lag.
    pub lag: u64,
    /// Entries that the far side has acknowledged.
    pub forwarded: u64,
    /// Records put in the dead-letter queue.
    pub dead_lettered: u64,
    /// Failures.
    pub errors: u64,
    /// The last of them, which stays after it has passed.
    pub last_error: Option<String>,
    /// Whether that failure still stops it.
    pub paused: bool,
}

/// Each queue's figures, or why it cannot be opened.
pub(crate) type Figures = Vec<(Name, Result<QueueStats, QueueError>)>;

impl Agent {
    /// What it holds, and what is stuck. It waits for no disk: [`Self::measure_room`] does that.
    pub fn status(&self) -> AgentStatus {
        self.status_of(&self.figures())
    }

    pub(crate) fn figures(&self) -> Figures {
        let queues = self.queues().into_iter();
        queues.map(|(name, queue)| (name, queue.map(|queue| queue.stats()))).collect()
    }

    pub(crate) fn status_of(&self, figures: &Figures) -> AgentStatus {
        let queues: Vec<_> =
            figures.iter().map(|(name, stats)| QueueStatus::new(name, stats)).collect();
        let forwarders = self.forwarders().into_iter();
        let forwarders = forwarders.map(|stats| ForwarderStatus::new(stats, &queues)).collect();
        AgentStatus { version: env!("CARGO_PKG_VERSION").into(), queues, forwarders }
    }
}

impl QueueStatus {
    pub(crate) fn new(name: &Name, stats: &Result<QueueStats, QueueError>) -> Self {
        let name = name.to_string();
        let stats = match stats {
            Ok(stats) => stats,
            Err(error) => {
                return Self {
                    name,
                    warning: Some(format!("cannot be opened: {error}")),
                    ..Self::default()
                };
            }
        };
        let sessions = stats.sessions.iter().take(MAX_LISTED_SESSIONS).map(|session| {
            SessionStatus { id: session.id.clone(), last_seq_no: session.last_seq_no }
        });
        let consumers = stats.consumers.iter().map(|consumer| ConsumerStatus {
            name: consumer.name.to_string(),
            position: consumer.position,
            lag: consumer.lag,
            seconds_since_commit: consumer.since_commit.map(|time| time.as_secs()),
            holds_queue: consumer.holds_queue,
        });
        Self {
            name,
            state: match stats.condition {
                Condition::Ready => QueueState::Ready,
                Condition::Full => QueueState::Full,
                Condition::DiskFull => QueueState::DiskFull,
                Condition::Failing(_) | Condition::Closed => QueueState::Failing,
            },
            warning: stats.warning(),
            first_offset: stats.first_offset,
            next_offset: stats.next_offset,
            bytes: stats.bytes,
            max_bytes: stats.max_size,
            session_count: stats.sessions.len() as u64,
            sessions: sessions.collect(),
            consumers: consumers.collect(),
        }
    }
}

impl QueueState {
    /// The word that JSON output has for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Full => "full",
            Self::DiskFull => "disk-full",
            Self::Failing => "failing",
        }
    }
}

impl ForwarderStatus {
    fn new(stats: ForwarderStats, queues: &[QueueStatus]) -> Self {
        let (queue, consumer) = (stats.queue.to_string(), stats.consumer.to_string());
        // Until its consumer is made, it has the whole queue before it.
        let lag = queues.iter().find(|status| status.name == queue).map_or(0, |queue| {
            let own = queue.consumers.iter().find(|status| status.name == consumer);
            own.map_or(queue.next_offset - queue.first_offset, |own| own.lag)
        });
        let ForwarderStats {
            destination,
            forwarded,
            dead_lettered,
            errors,
            last_error,
            paused,
            ..
        } = stats;
        Self {
            queue,
            consumer,
            destination,
            lag,
            forwarded,
            dead_lettered,
            errors,
            last_error,
            paused,
        }
    }
}
