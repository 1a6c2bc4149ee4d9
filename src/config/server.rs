//! Runs the agent that a file describes, with its listeners, inputs and forwarders.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::{FusedFuture, select, try_join, try_join_all};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, select_biased};
use tracing::level_filters::LevelFilter;

use super::file::ConfigFile;
use super::forward::forwarders;
use super::input::{Checked, Inputs};
use super::{ServerOptions, Stack, http};
use crate::agent::{Access, Agent, Task, supervise};
use crate::model::Secret;
use crate::queue::Storage;
use crate::runtime::{raise_descriptor_limit, sleep_for, timeout};
use crate::transports::{Address, ServerTls};

const DEFAULT_HTTP: ([u8; 4], u16) = ([127, 0, 0, 1], 9093);
/// v-queue-server loads this from its working directory, unless it is given another file.
const V_QUEUE_CONFIG: &str = "v-queue-server.toml";
/// For the HTTP API and the forwarders, after the agent has stopped.
const SIDE_JOB_GRACE: Duration = Duration::from_secs(2);
/// For the last answers to reach their sockets.
const LAST_WORDS: Duration = Duration::from_millis(50);

/// Settings that come before the file's.
pub(crate) struct Overrides {
    pub(crate) config: Option<PathBuf>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) grpc: Vec<Address>,
    pub(crate) http: Vec<Address>,
    pub(crate) transport: Option<Stack>,
    pub(crate) secret: Option<Secret>,
    pub(crate) no_auth: bool,
    pub(crate) tls: ServerOptions,
}

/// What an operator can ask of a running server.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    Reload,
    Stop,
}

/// The overrides and the file, merged.
pub(crate) struct Server {
    overrides: Overrides,
    file: ConfigFile,
    stack: Stack,
    grpc: Vec<Address>,
    http: Vec<Address>,
    auth_is_off: bool,
    tls: Option<ServerTls>,
}

/// Replaces the forwarders and inputs that run.
struct Successor {
    inputs: Inputs,
    sets: UnboundedSender<Vec<Task>>,
}

impl Successor {
    fn start(&mut self, agent: &Agent, mut tasks: Vec<Task>, inputs: Vec<Checked>) {
        tasks.extend(self.inputs.tasks(agent, inputs));
        // Nobody takes them if the agent is stopping.
        drop(self.sets.unbounded_send(tasks));
    }
}

impl Overrides {
    fn turns_auth_off(&self, file: &ConfigFile) -> bool {
        self.no_auth || file.auth_enabled == Some(false)
    }

    fn load_file(&self) -> anyhow::Result<ConfigFile> {
        Ok(self.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default())
    }
}

impl Server {
    /// `start_logging` gets the file's level before there is anything to log.
    pub(crate) fn load(
        overrides: Overrides,
        start_logging: impl FnOnce(Option<LevelFilter>),
    ) -> anyhow::Result<Self> {
        // Whoever replaces v-queue-server expects that file's passwords to apply.
        ensure!(
            overrides.config.is_some() || Path::new(V_QUEUE_CONFIG).symlink_metadata().is_err(),
            "{V_QUEUE_CONFIG} is in the working directory, and ackline reads no file unasked: pass \
             --config {V_QUEUE_CONFIG} to use its settings and users, or --config /dev/null to start \
             without them"
        );
        let file = overrides.load_file()?;
        start_logging(file.log_level.map(|level| level.0));
        let choose = |given: [&Vec<Address>; 2], default: Address| {
            given
                .into_iter()
                .find(|addresses| !addresses.is_empty())
                .cloned()
                .unwrap_or(vec![default])
        };
        Ok(Self {
            stack: overrides.transport.or(file.transport).unwrap_or_default(),
            grpc: choose([&overrides.grpc, &file.grpc_address.0], Address::default()),
            http: choose(
                [&overrides.http, &file.bind_address.0],
                std::net::SocketAddr::from(DEFAULT_HTTP).into(),
            ),
            auth_is_off: overrides.turns_auth_off(&file),
            tls: overrides.tls.over(&file.tls)?.as_ref().map(ServerTls::load).transpose()?,
            overrides,
            file,
        })
    }

    /// Serves until it is asked to stop. This blocks.
    pub(crate) fn run(
        &self,
        storage: Storage,
        requests: impl Stream<Item = Request> + Unpin,
    ) -> anyhow::Result<()> {
        if self.auth_is_off {
            tracing::warn!(
                "authentication is off: anyone who can reach the agent may read and write"
            );
        }
        // The usual 1,024 is too few for a thousand sessions. If it stays, accepting says so in time.
        raise_descriptor_limit(u64::MAX);
        self.stack.block_on(self.serve(storage, requests))?
    }

    async fn serve(
        &self,
        storage: Storage,
        requests: impl Stream<Item = Request> + Unpin,
    ) -> anyhow::Result<()> {
        let (file, stack) = (&self.file, self.stack);
        let (mut config, clock) = (file.agent()?, self.stack.clock());
        config.data_directory = self.overrides.data_dir.clone().unwrap_or(config.data_directory);
        config.access = self.access(file)?;
        let data_directory = config.data_directory.clone();
        let agent = Agent::open_on(storage, config, clock.clone()).await?;

        let (reloaded, successors) = mpsc::unbounded();
        let mut successor = Successor { inputs: Inputs::new(self.tls.clone()), sets: reloaded };
        let asks_for_certificates = self.tls.as_ref().map(ServerTls::asks_for_certificates);
        let inputs = successor.inputs.check(&agent, &file.input, asks_for_certificates)?;
        successor.start(&agent, forwarders(&agent, &file.forward, stack)?, inputs);
        let sets = successors.take_until(agent.stopping());
        let forwarding =
            supervise(sets, clock.clone(), move |tasks| stack.block_on(tasks)).err_into();
        let api = http::start(&agent, &self.http, self.tls.clone(), self.auth_is_off)?;
        let mut listeners = Vec::new();
        for address in &self.grpc {
            let bound = self.stack.bind(address, self.tls.clone());
            let (address, serve) = bound.with_context(|| format!("cannot listen on {address}"))?;
            tracing::info!(%address, ?data_directory, "listening for gRPC");
            listeners.push(serve(Arc::new(agent.clone())));
        }

        let mut side_jobs = pin!(try_join(api, forwarding).fuse());
        let mut listening = pin!(try_join_all(listeners).fuse());
        let mut stopped = pin!(self.until_stopped(&agent, requests, &mut successor).fuse());
        loop {
            select_biased! {
                () = stopped => break,
                ended = side_jobs => drop(ended?),
                ended = listening => drop(ended.context("a listener failed")?),
            }
        }
        let last_words = async {
            if !side_jobs.is_terminated() {
                timeout(&*clock, SIDE_JOB_GRACE, side_jobs).await;
            }
            sleep_for(&*clock, LAST_WORDS).await;
        };
        select(listening, pin!(last_words)).await;
        Ok(())
    }

    async fn until_stopped(
        &self,
        agent: &Agent,
        mut requests: impl Stream<Item = Request> + Unpin,
        successor: &mut Successor,
    ) {
        while let Some(Request::Reload) = requests.next().await {
            match self.reload(agent, successor) {
                Ok(()) => tracing::info!(
                    "inputs, certificates, credentials and forwarders are reloaded; other settings take a restart"
                ),
                Err(error) => tracing::error!("nothing is reloaded: {error:#}"),
            }
        }
        tracing::info!("stopping");
        agent.shutdown().await;
    }

    fn reload(&self, agent: &Agent, successor: &mut Successor) -> anyhow::Result<()> {
        let file = self.overrides.load_file()?;
        ensure!(
            self.overrides.turns_auth_off(&file) == self.auth_is_off,
            "turning authentication on or off takes a restart"
        );
        let access = self.access(&file)?;
        ensure!(
            !access.is_open() || agent.access().is_open(),
            "removing the last credential takes a restart"
        );
        let files = self.overrides.tls.over(&file.tls)?;
        ensure!(files.is_some() == self.tls.is_some(), "turning TLS on or off takes a restart");
        let forwarders = forwarders(agent, &file.forward, self.stack)?;
        let asks_for_certificates = files.as_ref().map(|files| files.client_ca.is_some());
        let inputs = successor.inputs.check(agent, &file.input, asks_for_certificates)?;
        if let Some((tls, files)) = self.tls.as_ref().zip(files) {
            tls.reload(&files)?;
        }
        agent.set_access(access);
        successor.start(agent, forwarders, inputs);
        Ok(())
    }

    /// An agent that asks for no credential must not be reachable from other machines.
    fn access(&self, file: &ConfigFile) -> anyhow::Result<Access> {
        if self.auth_is_off {
            return Ok(Access::default());
        }
        let access = file.access(self.overrides.secret.clone());
        ensure!(
            !access.is_open() || file.auth_enabled != Some(true),
            "auth_enabled is true, and no credential is set: set ACKLINE_SECRET, shared_secret_key or [users]"
        );
        for address in self.grpc.iter().chain(&self.http).filter(|_| access.is_open()) {
            ensure!(
                address.is_local().with_context(|| format!("cannot resolve {address}"))?,
                "{address} can be reached from other machines, and no credential is set: set \
                 ACKLINE_SECRET, shared_secret_key or [users], or pass --no-auth"
            );
        }
        Ok(access)
    }
}
