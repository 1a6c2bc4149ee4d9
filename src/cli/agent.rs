//! `ackline agent`.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_signal::{Signal, Signals};
use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::{FusedFuture, select, try_join, try_join_all};
use futures::stream::{SelectAll, select_all};
use futures::{FutureExt, StreamExt, select_biased};
use tracing::level_filters::LevelFilter;

use super::config::ConfigFile;
use super::connect::secret_from_environment;
use super::descriptors::raise_descriptor_limit;
use super::forward::Forwarders;
use super::runtime::Stack;
use super::{http, logging, memory, tls};
use crate::agent::{Access, Agent};
use crate::clock::sleep_for;
use crate::transports::{Address, ServerTls};

const DEFAULT_HTTP: ([u8; 4], u16) = ([127, 0, 0, 1], 9093);
/// v-queue-server loads this from its working directory, unless it is given another file.
const V_QUEUE_CONFIG: &str = "v-queue-server.toml";
/// For the HTTP API and the forwarders, after the agent has stopped.
const SIDE_JOB_GRACE: Duration = Duration::from_secs(2);
/// For the last answers to reach their sockets.
const LAST_WORDS: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(
    after_help = "Flags override the file. The shared secret is read from ACKLINE_SECRET, else from the file.\n\
                        SIGTERM stops the agent. SIGHUP reloads its certificates, and the file's credentials and forwarders."
)]
pub(super) struct Args {
    /// Where the queues are kept [default: ./ackline-data]
    #[arg(short, long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to listen for gRPC: host:port or unix:///path. May be repeated [default: 127.0.0.1:16400]
    #[arg(long, value_name = "ADDR")]
    grpc: Vec<Address>,
    /// Where to listen for HTTP [default: 127.0.0.1:9093]
    #[arg(short = 'b', long, visible_alias = "bind", value_name = "ADDR")]
    http: Option<Address>,
    /// A TOML file of settings
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which implementation speaks gRPC [default: h2]
    #[arg(long, value_name = "NAME", value_enum)]
    transport: Option<Stack>,
    /// off, error, warn, info, debug or trace [default: info]
    #[arg(short, long, value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    /// Let anyone who can reach the agent do anything, on any address
    #[arg(long)]
    no_auth: bool,
    #[command(flatten)]
    tls: tls::ServerOptions,
}

/// The flags and the file, merged.
struct Setup {
    args: Args,
    stack: Stack,
    grpc: Vec<Address>,
    http: Address,
    auth_is_off: bool,
    tls: Option<ServerTls>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Whoever replaces v-queue-server expects that file's passwords to apply.
    ensure!(
        args.config.is_some() || Path::new(V_QUEUE_CONFIG).symlink_metadata().is_err(),
        "{V_QUEUE_CONFIG} is in the working directory, and ackline reads no file unasked: pass \
         --config {V_QUEUE_CONFIG} to use its settings and users, or --config /dev/null to start \
         without them"
    );
    let file = args.load_file()?;
    logging::for_agent(
        args.log_level.or(file.log_level.map(|level| level.0)).unwrap_or(LevelFilter::INFO),
    );
    let grpc =
        [&args.grpc, &file.grpc_address.0].into_iter().find(|addresses| !addresses.is_empty());
    let http = args.http.clone().or(file.bind_address.clone().map(|address| address.0));
    let setup = Setup {
        stack: args.transport.or(file.transport).unwrap_or_default(),
        grpc: grpc.cloned().unwrap_or_else(|| vec![Address::default()]),
        http: http.unwrap_or_else(|| std::net::SocketAddr::from(DEFAULT_HTTP).into()),
        auth_is_off: args.turns_auth_off(&file),
        tls: args.tls.over(&file.tls)?.as_ref().map(ServerTls::load).transpose()?,
        args,
    };
    if setup.auth_is_off {
        tracing::warn!("authentication is off: anyone who can reach the agent may read and write");
    }
    // The usual 1,024 is too few for a thousand sessions. If it stays, accepting says so in time.
    raise_descriptor_limit(u64::MAX);
    setup.stack.block_on(setup.serve(file))?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn turns_auth_off(&self, file: &ConfigFile) -> bool {
        self.no_auth || file.auth_enabled == Some(false)
    }

    fn load_file(&self) -> anyhow::Result<ConfigFile> {
        Ok(self.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default())
    }
}

impl Setup {
    async fn serve(&self, file: ConfigFile) -> anyhow::Result<()> {
        // `select_all` polls it only at its own wake, which saves each request a system call.
        let mut signals = select_all([Signals::new([Signal::Term, Signal::Int, Signal::Hup])?]);
        let (mut config, clock) = (file.agent()?, self.stack.clock());
        config.data_directory = self.args.data_dir.clone().unwrap_or(config.data_directory);
        config.access = self.access(&file)?;
        let data_directory = config.data_directory.clone();
        let agent = Agent::open_on(memory::trimming_storage(), config, clock.clone()).await?;

        let (reloaded, successors) = mpsc::unbounded();
        let forwarding =
            Forwarders::new(&agent, &file.forward, self.stack)?.run(successors).map(Ok);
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
        let mut stopped = pin!(self.until_stopped(&agent, &mut signals, &reloaded).fuse());
        loop {
            select_biased! {
                () = stopped => break,
                ended = side_jobs => drop(ended?),
                ended = listening => drop(ended.context("a listener failed")?),
            }
        }
        let last_words = async {
            if !side_jobs.is_terminated() {
                select(side_jobs, pin!(sleep_for(&*clock, SIDE_JOB_GRACE))).await;
            }
            sleep_for(&*clock, LAST_WORDS).await;
        };
        select(listening, pin!(last_words)).await;
        Ok(())
    }

    async fn until_stopped(
        &self,
        agent: &Agent,
        signals: &mut SelectAll<Signals>,
        reloaded: &UnboundedSender<Forwarders>,
    ) {
        while let Some(Ok(Signal::Hup)) = signals.next().await {
            match self.reload(agent, reloaded) {
                Ok(()) => tracing::info!(
                    "certificates, credentials and forwarders are reloaded; other settings take a restart"
                ),
                Err(error) => tracing::error!("nothing is reloaded: {error:#}"),
            }
        }
        tracing::info!("stopping");
        agent.shutdown().await;
    }

    fn reload(&self, agent: &Agent, reloaded: &UnboundedSender<Forwarders>) -> anyhow::Result<()> {
        let file = self.args.load_file()?;
        ensure!(
            self.args.turns_auth_off(&file) == self.auth_is_off,
            "turning authentication on or off takes a restart"
        );
        let access = self.access(&file)?;
        ensure!(
            !access.is_open() || agent.access().is_open(),
            "removing the last credential takes a restart"
        );
        let files = self.args.tls.over(&file.tls)?;
        ensure!(files.is_some() == self.tls.is_some(), "turning TLS on or off takes a restart");
        let forwarders = Forwarders::new(agent, &file.forward, self.stack)?;
        if let Some((tls, files)) = self.tls.as_ref().zip(files) {
            tls.reload(&files)?;
        }
        agent.set_access(access);
        // Nobody takes them if the agent is stopping.
        drop(reloaded.unbounded_send(forwarders));
        Ok(())
    }

    /// An agent that asks for no credential must not be reachable from other machines.
    fn access(&self, file: &ConfigFile) -> anyhow::Result<Access> {
        if self.auth_is_off {
            return Ok(Access::default());
        }
        let access = file.access(secret_from_environment()?);
        ensure!(
            !access.is_open() || file.auth_enabled != Some(true),
            "auth_enabled is true, and no credential is set: set ACKLINE_SECRET, shared_secret_key or [users]"
        );
        for address in self.grpc.iter().chain([&self.http]).filter(|_| access.is_open()) {
            ensure!(
                address.is_local().with_context(|| format!("cannot resolve {address}"))?,
                "{address} can be reached from other machines, and no credential is set: set \
                 ACKLINE_SECRET, shared_secret_key or [users], or pass --no-auth"
            );
        }
        Ok(access)
    }
}
