//! `ackline agent`.

use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::{Either, select, try_join_all};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;

use super::config::ConfigFile;
use super::connect::secret_from_environment;
use super::logging;
use super::runtime::{Stack, stop_signal};
use crate::agent::{Agent, AgentConfig};
use crate::clock::sleep_for;
use crate::transports::Address;

/// For the last answers to reach their sockets.
const LAST_WORDS: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(
    after_help = "Flags override the file. The shared secret is read from ACKLINE_SECRET, else from the file."
)]
pub(super) struct Args {
    /// Where the queues are kept [default: ./ackline-data]
    #[arg(short, long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to listen for gRPC: host:port or unix:///path. May be repeated [default: 127.0.0.1:16400]
    #[arg(long, value_name = "ADDR")]
    grpc: Vec<Address>,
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
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = args.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default();
    logging::for_agent(
        args.log_level.or(file.log_level.map(|level| level.0)).unwrap_or(LevelFilter::INFO),
    );
    let mut config = file.agent()?;
    config.data_directory = args.data_dir.unwrap_or(config.data_directory);
    let given = [args.grpc, file.grpc_address.0.clone()]
        .into_iter()
        .find(|addresses| !addresses.is_empty());
    let addresses = given.unwrap_or_else(|| vec![Address::default()]);
    if args.no_auth || file.auth_enabled == Some(false) {
        tracing::warn!("authentication is off: anyone who can reach the agent may read and write");
    } else {
        config.access = file.access(secret_from_environment()?)?;
        if config.access.is_open() {
            addresses.iter().try_for_each(ensure_local)?;
        }
    }
    raise_descriptor_limit();
    let stack = args.transport.or(file.transport).unwrap_or_default();
    stack.block_on(serve(stack, config, &addresses))?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(stack: Stack, config: AgentConfig, addresses: &[Address]) -> anyhow::Result<()> {
    let (stop, data_directory) = (stop_signal()?, config.data_directory.clone());
    let agent = Agent::open(config, stack.clock()).await?;
    let mut listeners = Vec::new();
    for address in addresses {
        let (address, serve) =
            stack.bind(address).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(%address, ?data_directory, "listening for gRPC");
        listeners.push(serve(Arc::new(agent.clone())));
    }
    let shutdown = async {
        stop.await;
        tracing::info!("stopping");
        agent.shutdown().await;
        sleep_for(&*stack.clock(), LAST_WORDS).await;
    };
    if let Either::Left((ended, _)) = select(try_join_all(listeners), pin!(shutdown)).await {
        ended.context("a listener failed")?;
    }
    Ok(())
}

fn ensure_local(address: &Address) -> anyhow::Result<()> {
    ensure!(
        address.is_local().with_context(|| format!("cannot resolve {address}"))?,
        "{address} can be reached from other machines, and no credential is set: set ACKLINE_SECRET, \
         shared_secret_key or [users], or pass --no-auth"
    );
    Ok(())
}

/// The usual 1,024 is too few for a thousand sessions. If this fails, accepting says so in time.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
