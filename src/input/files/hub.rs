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
use crate::decode::{Decoder, MAX_LINE_BYTES};
use crate::input::stall::Sample;
use crate::input::{Observer, Target};
use crate::session::{NumberedSender, SendError, Sender, Session, SessionConfig, Ticket};

pub(super) const READ_BYTES: usize = 256 << 10;
/// Sessions are closed only when all is acknowledged, so this is a mere courtesy to the agent.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Hub {
    pub(super) target: Target,
    pub(super) observer: Arc<dyn Observer>,
    config: SessionConfig,
    started: mpsc::UnboundedSender<Started>,
    is_stopping: AtomicBool,
    is_agent_away: AtomicBool,
    errors: AtomicU64,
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
        files: &FilesConfig,
        target: Target,
        observer: Arc<dyn Observer>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Started>) {
        let (queue, meta, secret) =
            (files.queue.clone(), files.meta.clone(), target.secret.clone());
        let config = SessionConfig { queue, meta, secret, ..SessionConfig::default() };
        let ((started, sessions), (is_stopping, is_agent_away, errors)) =
            (mpsc::unbounded(), Default::default());
        (
            Arc::new(Self {
                target,
                observer,
                config,
                started,
                is_stopping,
                is_agent_away,
                errors,
            }),
            sessions,
        )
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

    pub(super) fn numbered_session(&self, file: &Path, ticket: Ticket) -> NumberedSender {
        let (transport, config) = (self.target.transport.clone(), self.config_for(Some(file)));
        let (sender, session) =
            Session::with_ticket(transport, self.target.clock.clone(), config, ticket);
        self.start(Probe::Numbered(sender.clone()), session.boxed());
        sender
    }

    pub(super) fn say(&self, message: impl Display) {
        self.observer.note(format_args!("{message}"));
    }

    pub(super) fn warn(&self, message: impl Display) {
        self.say(format_args!("warning: {message}"));
    }

    /// For an error that leaves the other inputs going.
    pub(super) fn complain(&self, message: impl Display) {
        self.errors.fetch_add(1, Relaxed);
        self.say(format_args!("error: {message}"));
    }

    pub(super) fn warn_of_long_line(&self, name: impl Display, decoder: &mut Decoder) {
        if decoder.take_has_cut_line() {
            self.warn(format_args!(
                "{name}: a line above {MAX_LINE_BYTES} bytes is sent in pieces, \
                 all but the last marked _partial=true"
            ));
        }
    }

    /// Lines that are too large for the agent fail alone.
    pub(super) fn excuse_rejected(
        &self,
        name: impl Display,
        flushed: Result<(), SendError>,
    ) -> Result<(), SendError> {
        let Err(error @ SendError::Rejected { .. }) = flushed else { return flushed };
        self.complain(format_args!("{name}: {error}; see its max_message_size"));
        Ok(())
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
        let mut config = self.config.clone();
        if let Some(file) = file {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            config.meta.entry("_host".into()).or_insert(host);
            config.meta.entry("_file".into()).or_insert(file.to_string_lossy().into_owned());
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
