//! The `[[input]]` tables of the agent's file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{self, Shared};
use serde::Deserialize;

use super::values::{Parsed, Paths};
use crate::agent::{Agent, OwnInputs, Task};
use crate::input::files::{self, Decoding, Encoding, FilesConfig, Format, Join};
use crate::input::{Observer, Target};
use crate::model::status::InputStatus;
use crate::model::{Name, printable};
use crate::runtime::transport::Listener;
use crate::runtime::{Backoff, Lock, sleep_for, timeout, unless};
use crate::transports::loopback;
use crate::wire::QUEUE_KEY;

/// How long a reload waits for the earlier inputs to let go of their files.
const HANDOVER: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InputTable {
    files: Paths,
    queue: Option<Parsed<Name>>,
    format: Option<Parsed<Format>>,
    #[serde(default)]
    join_traces: bool,
    record_start: Option<String>,
    encoding: Option<Parsed<Encoding>>,
    #[serde(default)]
    exclude: Paths,
    #[serde(default)]
    rotated: Paths,
    #[serde(default)]
    from_end: bool,
    #[serde(default)]
    meta: BTreeMap<String, String>,
}

/// The inputs that run. A reload leaves those alone whose tables are the same, since they may hold
/// deleted files open.
#[derive(Default)]
pub(super) struct Inputs(Vec<Input>);

struct Input {
    config: FilesConfig,
    task: Shared<Task>,
    /// Resolves when it has ended, with its threads.
    ended: oneshot::Receiver<()>,
}

/// Turns what an input says into the agent's log and status.
struct Reporter {
    status: Arc<Lock<InputStatus>>,
    queue: Name,
    _until_the_threads_end: oneshot::Sender<()>,
}

impl Inputs {
    /// Checks the tables, and starts nothing.
    pub(super) fn check(agent: &Agent, tables: &[InputTable]) -> anyhow::Result<Vec<FilesConfig>> {
        let config = |(index, table): (usize, &InputTable)| {
            table.config(agent).with_context(|| format!("[[input]] table {}", index + 1))
        };
        tables.iter().enumerate().map(config).collect()
    }

    pub(super) fn tasks(&mut self, agent: &Agent, mut configs: Vec<FilesConfig>) -> Vec<Task> {
        let replaced = self.0.extract_if(.., |input| !configs.contains(&input.config));
        let handover = future::join_all(replaced.map(|input| input.ended)).map(drop).shared();
        configs.retain(|config| self.0.iter().all(|input| input.config != *config));
        for config in configs {
            let ((running, ended), handover) = (oneshot::channel(), handover.clone());
            let reporter = Arc::new(Reporter::new(agent, &config, running));
            let (agent, own_config) = (agent.clone(), config.clone());
            let run = async move {
                timeout(&**agent.clock(), HANDOVER, handover).await;
                unless(agent.stopping(), follow(&agent, own_config, reporter)).await;
            };
            self.0.push(Input { config, task: run.boxed().shared(), ended });
        }
        self.0.iter().map(|input| input.task.clone().boxed()).collect()
    }
}

impl InputTable {
    fn config(&self, agent: &Agent) -> anyhow::Result<FilesConfig> {
        let Paths(files) = &self.files;
        ensure!(
            !files.is_empty() && !files.contains(&PathBuf::from("-")),
            "files is a list of paths or patterns, such as [\"/var/log/*.log\"]"
        );
        ensure!(
            !self.meta.contains_key(QUEUE_KEY),
            "the queue is chosen with `queue`, not in meta"
        );
        let join = match (&self.record_start, self.join_traces) {
            (Some(_), true) => anyhow::bail!("join_traces and record_start exclude each other"),
            (Some(regex), false) => Join::record_start(regex).context("record_start")?,
            (None, true) => Join::Traces,
            (None, false) => Join::Nothing,
        };
        let format = self.format.map(|it| it.0).unwrap_or_default();
        let config = FilesConfig {
            files: files.clone(),
            exclude: self.exclude.0.clone(),
            rotated: self.rotated.0.clone(),
            queue: self.queue.clone().map(|name| name.0),
            meta: self.meta.clone(),
            decoding: Decoding { format, join, encoding: self.encoding.map(|it| it.0) },
            follow: true,
            from_end: self.from_end,
            again: false,
            state_dir: Some(agent.input_state_dir()),
        };
        config.check()?;
        Ok(config)
    }
}

/// Starts over after any failure.
async fn follow(agent: &Agent, config: FilesConfig, reporter: Arc<Reporter>) {
    let ((transport, listener), clock) = (loopback::pair(), agent.clock());
    let (name, transport) = ("this process".into(), Arc::new(transport));
    let target = Target { name, transport, clock: clock.clone(), secret: None, timeout: None };
    let mut backoff = Backoff::standard(&**clock);
    let keep_sending = async {
        loop {
            let sent =
                files::send(config.clone(), target.clone(), reporter.clone(), future::pending());
            if let Err(error) = sent.await {
                reporter.error(format_args!("{error:#}"));
            }
            sleep_for(&**clock, backoff.next_delay()).await;
        }
    };
    unless::<()>(listener.serve(Arc::new(OwnInputs(agent.clone()))), keep_sending).await;
}

impl Reporter {
    fn new(agent: &Agent, config: &FilesConfig, running: oneshot::Sender<()>) -> Self {
        let queue = config.queue.clone().unwrap_or_default();
        let source = Vec::from_iter(config.files.iter().map(|it| it.to_string_lossy())).join(", ");
        let status = InputStatus { queue: queue.to_string(), source, ..InputStatus::default() };
        let status = Arc::new(Lock::new(status));
        agent.inputs().add(&status);
        Self { status, queue, _until_the_threads_end: running }
    }
}

impl Observer for Reporter {
    fn note(&self, text: fmt::Arguments<'_>) {
        tracing::info!(queue = %self.queue, "input: {}", printable(&text.to_string()));
    }

    fn warning(&self, text: fmt::Arguments<'_>) {
        tracing::warn!(queue = %self.queue, "input: {}", printable(&text.to_string()));
    }

    fn error(&self, text: fmt::Arguments<'_>) {
        let (text, mut status) = (text.to_string(), self.status.lock());
        status.errors += 1;
        // An input that cannot start fails in the same way each time.
        if status.last_error.replace(text.clone()).as_ref() != Some(&text) {
            tracing::error!(queue = %self.queue, "input: {}", printable(&text));
        }
    }

    fn loss(&self) {
        self.status.lock().losses += 1;
    }

    fn unparsed(&self, lines: u64) {
        self.status.lock().unparsed += lines;
    }

    fn following(&self, files: u64, unsent_bytes: u64, waiting: Vec<String>) {
        let mut status = self.status.lock();
        (status.files, status.unsent_bytes, status.waiting) = (files, unsent_bytes, waiting);
    }
}
