//! `ackline consumer`.

use std::process::ExitCode;

use anyhow::Context;

use super::connect::Connect;
use super::logging;
use crate::http::time::Place;
use crate::model::Name;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Move a consumer, in either direction. Its live stream ends
    Seek {
        #[command(flatten)]
        target: Target,
        /// start, end, the offset that it gets next, or a time as in `read --since`
        to: Place,
        #[command(flatten)]
        connect: Connect,
    },
    /// Delete a consumer, which frees the records that only it held
    Delete {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        connect: Connect,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The consumer
    name: Name,
    /// Its queue
    #[arg(long, value_name = "NAME", default_value_t)]
    queue: Name,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let (Action::Seek { target, connect, .. } | Action::Delete { target, connect }) = &args.action;
    let (Target { name, queue }, client) = (target, connect.client()?);
    let failed =
        |verb| format!("cannot {verb} consumer {name} of queue {queue} on {}", connect.agent);
    let outcome = connect.stack.block_on(async {
        anyhow::Ok(match args.action {
            Action::Seek { to: Place(to), .. } => {
                let moved = client.seek_consumer(queue, name, to).await;
                format!("is at offset {}", moved.with_context(|| failed("move"))?)
            }
            Action::Delete { .. } => {
                client.delete_consumer(queue, name).await.with_context(|| failed("delete"))?;
                "is deleted".into()
            }
        })
    })??;
    logging::say(format_args!("consumer {name} of queue {queue} {outcome}"));
    Ok(ExitCode::SUCCESS)
}
