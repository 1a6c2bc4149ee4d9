//! Imports one queue: its records, and then its consumers' positions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::channel::mpsc;
use futures::future::{self, try_join};
use futures::{FutureExt, StreamExt, select_biased};

use super::items::Items;
use super::layout::QueueFiles;
use super::part::Payload;
use super::place::{self, Place};
use super::positions::Carrier;
use super::report::Report;
use super::resume;
use super::run::Run;
use crate::input::RecordSink;
use crate::input::stall::{Sample, StallWatcher};
use crate::model::{Name, NewRecord};
use crate::session::{NumberedSender, SendError, Session, SessionConfig, SessionState};
use crate::wire::MAX_MESSAGE_BYTES;

/// For each session. It is small because several queues are imported at once.
const BYTE_BUDGET: usize = 4 << 20;

pub(super) struct Transfer<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) report: &'a Report,
    pub(super) target: Name,
    files: RefCell<QueueFiles>,
}

impl<'a> Transfer<'a> {
    pub(super) fn new(
        run: &'a Run<'a>,
        files: QueueFiles,
        target: Name,
        report: &'a Report,
    ) -> Self {
        Self { run, report, target, files: files.into() }
    }

    pub(super) fn files(&self) -> std::cell::Ref<'_, QueueFiles> {
        self.files.borrow()
    }

    /// Cancelling it is as safe as killing the process.
    pub(super) async fn run(&self) -> anyhow::Result<()> {
        let config = SessionConfig {
            queue: Some(self.target.clone()),
            secret: self.run.target.secret.clone(),
            max_record_bytes: MAX_MESSAGE_BYTES,
            stop_at_oversized: true,
            byte_budget: BYTE_BUDGET,
            ..SessionConfig::default()
        };
        let (transport, clock) = (self.run.target.transport.clone(), self.run.target.clock.clone());
        let (sender, session) =
            Session::resume(transport, clock, config, place::ticket(), Default::default());
        select_biased! {
            never = session.then(|()| future::pending()).fuse() => never,
            done = self.import(&sender).fuse() => done,
            hopeless = self.until_hopeless(&sender).fuse() => hopeless.map(drop),
        }
    }

    async fn import(&self, sender: &NumberedSender) -> anyhow::Result<()> {
        // First, as it makes the queue and ends the call of an import that was killed.
        let remembered = Place::from_seq_no(sender.last_seq_no().await?);
        let max_message_size = sender.max_request_size().await?;
        let target = self.run.client.reader(&self.target, None).await?;
        let queue_id = target.queue_id();
        let mut source = Items::new(self.list_again()?, max_message_size, self.report);
        source.files().check_order()?;
        let queues = self.run.client.status().await?.queues;
        let drops = queues.iter().any(|it| it.name == self.target.as_str() && it.has_drop_rules);
        let is_trusted = self.run.config.trust;
        resume::skip_imported(&mut source, target, remembered, drops, is_trusted, self.report)
            .await?;

        let ((opened, carriers), end) = (mpsc::unbounded::<Carrier>(), Cell::new(None));
        let carrying = carriers.map(|carrier| carrier.run(self, &end)).buffer_unordered(usize::MAX);
        let sending = async {
            let stopped_at = self.send_all(&mut source, sender, opened).await?;
            sender.flush().await?;
            let target = self.run.client.reader(&self.target, None).await?;
            ensure!(target.queue_id() == queue_id, "the target was replaced meanwhile; run again");
            end.set(Some(target.end_at_open()));
            Ok(stopped_at)
        };
        let (stopped_at, carried) = try_join(sending, carrying.collect::<Vec<_>>().map(Ok)).await?;

        let records = sender.counters().acknowledged.records;
        let positions = self.ask_positions().await?;
        let mut consumers: Vec<_> =
            carried.iter().map(|consumer| consumer.summarize(&positions, self.report)).collect();
        consumers.sort();
        consumers.insert(0, format!("{}: {records} new records", self.target));
        self.report.print(consumers.join("\n"))?;
        sender.close(Duration::from_secs(1)).await?;
        stopped_at.map_or(Ok(()), Err)
    }

    /// Returns why it stopped early, if what was sent until then is still to be settled.
    async fn send_all(
        &self,
        source: &mut Items<'_>,
        sender: &NumberedSender,
        opened: mpsc::UnboundedSender<Carrier>,
    ) -> anyhow::Result<Option<anyhow::Error>> {
        let known = self.ask_positions().await?;
        let (mut seen, mut names, mut sink) = (BTreeSet::new(), BTreeSet::new(), sender.clone());
        loop {
            let is_last_round = !self.run.is_following.get();
            source.refresh(self.list_again()?)?;
            // Before any record, since those that the others have committed may be deleted.
            let consumers = source.files().consumers.clone();
            for old_name in consumers.iter().filter(|&name| seen.insert(name.clone())) {
                match self.run.config.new_name(old_name, &mut names) {
                    Ok(name) => {
                        let position = known.get(name.as_str()).copied();
                        let carrier = Carrier::open(self, old_name, name, position).await?;
                        drop(opened.unbounded_send(carrier));
                    }
                    Err(error) => self.report.problem(format_args!("a consumer: {error}")),
                }
            }
            while let Some(item) = source.next()? {
                match item.content {
                    Ok(payload) => feed(&mut sink, item.place, payload).await?,
                    Err(fault) if fault.can_be_mended() && !self.run.config.keep_going => {
                        let advice = "mend that and run again, or leave it out with --keep-going";
                        return Ok(Some(anyhow!("{}: {fault}; {advice}", item.place)));
                    }
                    Err(fault) => self.report.left_out(item.place, fault),
                }
                self.report.progress(item.end - item.place.position);
            }
            if is_last_round {
                source.report_tail();
                source.note_missing_parts();
                return Ok(None);
            }
            // It also tells of records that an agent with a lowered limit has refused.
            sender.flush().await?;
            self.run.tick().await;
        }
    }

    fn list_again(&self) -> anyhow::Result<QueueFiles> {
        let name = self.files().name.clone();
        let files = self.run.listing()?.get(&name).cloned().context("its files are gone")?;
        self.files.replace(files.clone());
        Ok(files)
    }

    /// Asks the agent for the positions of the target queue's consumers.
    async fn ask_positions(&self) -> anyhow::Result<BTreeMap<String, u64>> {
        let status = loop {
            match self.run.client.status().await {
                Err(error) if error.is_transient() => self.run.tick().await,
                status => break status?,
            }
        };
        let own = status.queues.into_iter().filter(|queue| queue.name == self.target.as_str());
        let consumers = own.flat_map(|queue| queue.consumers);
        Ok(consumers.map(|consumer| (consumer.name, consumer.position)).collect())
    }

    async fn until_hopeless(&self, sender: &NumberedSender) -> anyhow::Result<Infallible> {
        let mut watcher = StallWatcher::new(&self.run.target, "record");
        loop {
            self.run.tick().await;
            let (state, counters) = (sender.state(), sender.counters());
            match sender.ending() {
                Some(SendError::TicketConflict { .. }) => {
                    bail!("another import writes to the target")
                }
                Some(error @ SendError::Diverged) => bail!("{error}; run again"),
                // Whoever feeds or flushes next is told of any other end.
                _ => {}
            }
            // Positions are carried over too, so it always waits for an agent that is away.
            let awaits_position = state != SessionState::Connected;
            let news = watcher.look([Sample { state, counters, awaits_position }])?;
            news.into_iter().for_each(|news| self.report.note(news));
        }
    }
}

async fn feed(sink: &mut impl RecordSink, place: Place, payload: Payload) -> anyhow::Result<()> {
    let (part, position) = (place.part.to_string(), place.position.to_string());
    let meta = [("_v_queue_part", &*part), ("_v_queue_position", &*position), ("_type", "object")];
    let meta = if payload.is_object { &meta[..] } else { &meta[..2] };
    sink.feed(place.seq_no()?, NewRecord::from(payload.bytes).with_meta(meta)).await?;
    Ok(())
}
