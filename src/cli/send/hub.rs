//! What the reading threads share with the main one: new sessions, the terminal and a few flags.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::mpsc;
use futures::future::BoxFuture;
use indicatif::{ProgressBar, ProgressStyle};

use super::Args;
use crate::cli::connect::secret_from_environment;
use crate::cli::logging;
use crate::transport::Transport;
use crate::{
    Clock, Counters, NumberedSender, SendError, Sender, Session, SessionConfig, SessionState,
    Ticket,
};

/// Sessions are closed only when all is acknowledged, so this is a mere courtesy to the agent.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const SPINNER: &str = "{spinner} {msg}";
const BAR: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}";

pub(super) struct Hub {
    transport: Arc<dyn Transport>,
    pub(super) clock: Arc<dyn Clock>,
    config: SessionConfig,
    started: mpsc::UnboundedSender<Started>,
    /// It draws only on a terminal.
    pub(super) bar: ProgressBar,
    is_stopping: AtomicBool,
    is_agent_away: AtomicBool,
    has_failed: AtomicBool,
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
        args: &Args,
    ) -> anyhow::Result<(Arc<Self>, mpsc::UnboundedReceiver<Started>)> {
        let config = SessionConfig {
            queue: args.queue.clone(),
            meta: args.meta.iter().cloned().collect(),
            secret: secret_from_environment()?,
            ..SessionConfig::default()
        };
        let (started, sessions) = mpsc::unbounded();
        let hub = Self {
            transport: args.connect.transport()?,
            clock: args.connect.stack.clock(),
            config,
            started,
            bar: ProgressBar::no_length().with_style(style(SPINNER)),
            is_stopping: AtomicBool::new(false),
            is_agent_away: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
        };
        Ok((Arc::new(hub), sessions))
    }

    pub(super) fn plain_session(&self, file: Option<&Path>) -> Sender {
        let (sender, session) =
            Session::new(self.transport.clone(), self.clock.clone(), self.config_for(file));
        self.start(Probe::Plain(sender.clone()), session.boxed());
        sender
    }

    pub(super) fn numbered_session(&self, file: &Path, ticket: Ticket) -> NumberedSender {
        let (transport, config) = (self.transport.clone(), self.config_for(Some(file)));
        let (sender, session) = Session::with_ticket(transport, self.clock.clone(), config, ticket);
        self.start(Probe::Numbered(sender.clone()), session.boxed());
        sender
    }

    /// Turns the spinner into a bar.
    pub(super) fn expect_bytes(&self, total: u64) {
        self.bar.set_length(total);
        self.bar.set_style(style(BAR));
    }

    pub(super) fn say(&self, message: impl Display) {
        self.bar.suspend(|| logging::say(message));
    }

    pub(super) fn warn(&self, message: impl Display) {
        self.say(format_args!("warning: {message}"));
    }

    /// For an error that leaves the other inputs going, and shows in the exit status.
    pub(super) fn complain(&self, message: impl Display) {
        self.has_failed.store(true, Relaxed);
        self.say(format_args!("error: {message}"));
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

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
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
    pub(super) fn state(&self) -> SessionState {
        match self {
            Self::Plain(sender) => sender.state(),
            Self::Numbered(sender) => sender.state(),
        }
    }

    pub(super) fn counters(&self) -> Counters {
        match self {
            Self::Plain(sender) => sender.counters(),
            Self::Numbered(sender) => sender.counters(),
        }
    }

    /// Whether a file waits to hear where to resume.
    pub(super) fn awaits_position(&self) -> bool {
        matches!(self, Self::Numbered(sender) if sender.last_acknowledged().is_none())
    }
}

/// "1 line", "2 lines".
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
