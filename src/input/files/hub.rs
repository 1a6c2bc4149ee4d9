//! What the reading threads share with the main one: new sessions, the observer and a few flags.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::mpsc;
use futures::future::BoxFuture;

use super::FilesConfig;
use crate::decode::{Decoder, MAX_LINE_BYTES, Oddities};
use crate::input::stall::{Sample, counted};
use crate::input::{Observer, Target};
use crate::runtime::Clock;
use crate::session::{
    Checkpoint, NumberedSender, SendError, Sender, Session, SessionConfig, Ticket,
};

pub(super) const READ_BYTES: usize = 256 << 10;
/// Sessions are closed only when all is acknowledged, so this is a mere courtesy to the agent.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Hub {
    pub(super) target: Target,
    pub(super) observer: Arc<dyn Observer>,
    pub(super) config: FilesConfig,
    /// For the reading threads.
    pub(super) clock: Arc<dyn Clock>,
    started: mpsc::UnboundedSender<Started>,
    is_stopping: AtomicBool,
    is_agent_away: AtomicBool,
    errors: AtomicU64,
    unparsed: AtomicU64,
}

/// A session for the main thread to run.
pub(super) struct Started {
    pub(super) probe: Probe,
    pub(super) session: BoxFuture<'static, ()>,
}

/// A handle that is used only to see how its session does.
pub(super) enum Probe {
    Plain(Sender),
    Numbered(NumberedSender),
}

impl Hub {
    pub(super) fn new(
        config: FilesConfig,
        target: Target,
        observer: Arc<dyn Observer>,
        clock: Arc<dyn Clock>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Started>) {
        let (started, sessions) = mpsc::unbounded();
        let (is_stopping, is_agent_away, errors, unparsed) = Default::default();
        let hub = Self {
            target,
            observer,
            config,
            clock,
            started,
            is_stopping,
            is_agent_away,
            errors,
            unparsed,
        };
        (Arc::new(hub), sessions)
    }

    pub(super) fn plain_session(&self, file: Option<&Path>) -> Sender {
        let (sender, session) = Session::new(
            self.target.transport.clone(),
            self.target.clock.clone(),
            self.config_for(file),
        );
        self.start(Probe::Plain(sender.clone()), session.boxed());
        sender
    }

    pub(super) fn numbered_session(
        &self,
        file: &Path,
        ticket: Ticket,
        checkpoint: Checkpoint,
    ) -> NumberedSender {
        let (transport, config) = (self.target.transport.clone(), self.config_for(Some(file)));
        let (sender, session) =
            Session::resume(transport, self.target.clock.clone(), config, ticket, checkpoint);
        self.start(Probe::Numbered(sender.clone()), session.boxed());
        sender
    }

    pub(super) fn new_ticket(&self) -> Ticket {
        let mut bytes = [[0; 16]; 2];
        self.clock.fill_random(bytes.as_flattened_mut());
        Ticket::new(u128::from_le_bytes(bytes[0]), u128::from_le_bytes(bytes[1]))
    }

    pub(super) fn say(&self, message: impl Display) {
        self.observer.note(format_args!("{message}"));
    }

    pub(super) fn warn(&self, message: impl Display) {
        self.observer.warning(format_args!("{message}"));
    }

    /// For an error that leaves the other inputs going.
    pub(super) fn complain(&self, message: impl Display) {
        self.errors.fetch_add(1, Relaxed);
        self.observer.error(format_args!("{message}"));
    }

    /// For a loss that is on its way to the queue as a gap.
    pub(super) fn complain_of_loss(&self, detail: &str) {
        self.observer.loss();
        self.complain(detail);
    }

    pub(super) fn note_oddities(&self, name: impl Display, decoder: &mut Decoder) {
        let Oddities { has_cut_line, starts_with_nuls, unparsed } = decoder.take_oddities();
        if has_cut_line {
            self.warn(format_args!(
                "{name}: a line above {MAX_LINE_BYTES} bytes is sent in pieces, \
                 all but the last marked _partial=true"
            ));
        }
        if starts_with_nuls {
            self.warn(format_args!(
                "{name}: its first line has NULs. If it is UTF-16, say so: --encoding utf-16le"
            ));
        }
        if unparsed > 0 {
            self.observer.unparsed(unparsed);
            if self.unparsed.fetch_add(unparsed, Relaxed) == 0 {
                self.warn(format_args!(
                    "{name}: a line is not in the given format. Such lines are sent as they are"
                ));
            }
        }
    }

    pub(super) fn sum_up(&self) {
        if let count @ 1.. = self.unparsed.load(Relaxed) {
            self.say(format_args!("{} did not parse", counted(count, "line")));
        }
    }

    pub(super) fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub(super) fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub(super) fn set_agent_away(&self, is_away: bool) {
        self.is_agent_away.store(is_away, Relaxed);
    }

    pub(super) fn is_agent_away(&self) -> bool {
        self.is_agent_away.load(Relaxed)
    }

    fn config_for(&self, file: Option<&Path>) -> SessionConfig {
        let FilesConfig { queue, meta, decoding, .. } = &self.config;
        let (queue, meta, secret) = (queue.clone(), meta.clone(), self.target.secret.clone());
        let mut config = SessionConfig { queue, meta, secret, ..SessionConfig::default() };
        if let Some(file) = file {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let own = [("_host", host), ("_file", file.to_string_lossy().into_owned())];
            for (key, value) in own.into_iter().chain(decoding.meta_of(file)) {
                config.meta.entry(key.into()).or_insert(value);
            }
        }
        config
    }

    fn start(&self, probe: Probe, session: BoxFuture<'static, ()>) {
        // Once the main thread has given up the session is dropped, which its handle reports.
        let _ = self.started.unbounded_send(Started { probe, session });
    }
}

impl Probe {
    pub(super) fn sample(&self) -> Sample {
        let (state, counters, awaits_position) = match self {
            Self::Plain(sender) => (sender.state(), sender.counters(), false),
            Self::Numbered(it) => (it.state(), it.counters(), it.last_acknowledged().is_none()),
        };
        Sample { state, counters, awaits_position }
    }
}

/// Lines that are too large for the agent fail alone. Returns words for those, if there were any.
pub(super) fn rejected(
    name: impl Display,
    flushed: Result<(), SendError>,
) -> Result<Option<String>, SendError> {
    match flushed {
        Err(error @ SendError::Rejected { .. }) => {
            Ok(Some(format!("{name}: {error}; see its max_message_size")))
        }
        flushed => flushed.map(|()| None),
    }
}
