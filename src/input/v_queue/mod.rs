//! Carries the queues of a v_queue directory over to an agent, with their consumers' positions.
//! `docs/migrating.md` describes it.

// It keeps no state of its own: see `place`. `layout`, `frames`, `part` and `items` read v_queue's
// files. For each queue, `transfer` has `resume` skip what the target holds, sends the rest, and
// has `positions` move the consumers.

mod config;
mod frames;
mod items;
mod layout;
mod part;
mod place;
mod plan;
mod positions;
mod report;
mod resume;
mod run;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, select_biased};

use self::layout::QueueFiles;
use self::report::Report;
use self::run::Run;
use self::transfer::Transfer;
use super::{InputError, Observer, Target};
use crate::model::Name;
use crate::runtime::raise_descriptor_limit;

pub use self::config::ImportConfig;

/// Each queue takes a connection, and each of its consumers two. Following needs all at once.
const MAX_QUEUES_AT_ONCE: usize = 8;
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Imports until all is on the agent's disk. When it follows, it makes a last round once `finish`
/// resolves. Returns how many things it has told `observer` that it could not carry over.
///
/// It raises the process's limit on open files. It is safe to cancel, and to run again.
pub async fn import(
    config: &ImportConfig,
    target: Target,
    observer: Arc<dyn Observer>,
    finish: impl Future<Output = ()>,
) -> Result<u64, InputError> {
    raise_descriptor_limit(MAX_DESCRIPTORS);
    config.list().map_err(InputError)?;
    let run = Run::new(config, target);
    let mut finish = pin!(finish.fuse());
    let (mut started, mut names) = (BTreeSet::new(), BTreeSet::new());
    let (mut transfers, mut problems) = (FuturesUnordered::new(), 0);
    loop {
        let free = if config.follow { usize::MAX } else { MAX_QUEUES_AT_ONCE - transfers.len() };
        let listing = run.listing().map_err(InputError)?;
        let wanted = listing.values().filter(|files| config.wants(files));
        for files in wanted.filter(|files| started.insert(files.name.clone())).take(free) {
            let name = config.new_name(&files.name, &mut names);
            transfers.push(import_queue(
                &run,
                files.clone(),
                name,
                Report::new(&files.name, observer.clone()),
            ));
        }
        if transfers.is_empty() {
            return Ok(problems);
        }
        select_biased! {
            () = finish => run.is_following.set(false),
            more = transfers.select_next_some() => problems += more,
            () = run.tick().fuse() => {}
        }
    }
}

/// Reads as [`import`] would for an agent with this `max_message_size`, and tells `observer` the
/// sizes and all that could not be carried over. Returns how many such things there are. It blocks.
pub fn dry_run(
    config: &ImportConfig,
    max_message_size: usize,
    observer: &Arc<dyn Observer>,
) -> Result<u64, InputError> {
    let mut names = BTreeSet::new();
    let check = |files: &QueueFiles| {
        let report = Report::new(&files.name, observer.clone());
        let named = config.new_name(&files.name, &mut names).map(drop);
        let printed = plan::print(config, max_message_size, files, &report);
        for error in [named, printed].into_iter().filter_map(Result::err) {
            report.problem(format_args!("{error:#}"));
        }
        report.problems()
    };
    Ok(config
        .list()
        .map_err(InputError)?
        .values()
        .filter(|files| config.wants(files))
        .map(check)
        .sum())
}

/// Returns the number of problems. One queue's failure leaves the others going.
async fn import_queue(
    run: &Run<'_>,
    files: QueueFiles,
    name: anyhow::Result<Name>,
    report: Report,
) -> u64 {
    let transfer = async { Transfer::new(run, files, name?, &report).run().await };
    if let Err(error) = transfer.await {
        report.problem(format_args!("stopped: {error:#}"));
    }
    report.problems()
}
