//! `ackline verify`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use crate::model::Name;
use crate::queue::{Finding, QueueError, Storage, verify};

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. The exit status is 1 if anything is damaged, missing or cannot be read.\n\
                        An agent starts on damaged files as they are, and serves what is lost as gaps."
)]
pub(super) struct Args {
    /// An agent's data directory, or the directory of one queue
    dir: PathBuf,
}

pub(super) fn run(Args { dir }: Args) -> anyhow::Result<ExitCode> {
    let storage = Storage::default();
    let subdirs = storage
        .list(&dir)?
        .into_iter()
        .filter(|entry| entry.len.is_none() && Name::new(&entry.name).is_ok());
    let dirs: Vec<_> =
        [dir.clone()].into_iter().chain(subdirs.map(|entry| dir.join(entry.name))).collect();
    let (mut out, mut queues, mut is_whole) = (stdout().lock(), 0, true);
    for dir in dirs {
        let report = match verify(&storage, &dir) {
            Ok(report) if report.segments == 0 && report.findings.is_empty() => continue,
            Ok(report) => report,
            Err(error @ QueueError::Locked(_)) => {
                return Err(error).context("stop the agent first");
            }
            Err(error) => {
                (queues, is_whole) = (queues + 1, false);
                writeln!(out, "{error}")?;
                continue;
            }
        };
        report.findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
        let is_damaged = report.findings.iter().any(Finding::is_damage);
        let may_be_policy = |it: &Finding| !it.is_damage() || matches!(it, Finding::Gone { .. });
        let verdict = match is_damaged {
            false => "ok",
            true if report.findings.iter().all(may_be_policy) => "INCOMPLETE",
            true => "DAMAGED",
        };
        writeln!(
            out,
            "{}: {verdict}, {} records in {} segments",
            dir.display(),
            report.records,
            report.segments
        )?;
        (queues, is_whole) = (queues + 1, is_whole && !is_damaged);
    }
    ensure!(queues > 0, "{} holds no queue", dir.display());
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
