//! Applications that send records, each in one of the ways that there are.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ackline::agent::Agent;
use ackline::queue::QueueError;
use ackline::{
    Checkpoint, Counters, Name, NewRecord, NumberedSender, SendError, Sender, Session,
    SessionConfig, Ticket,
};
use futures::future::Either;

use crate::oracle::{Expected, Source, expected};
use crate::run::Run;

/// Numbers that an application gives have gaps.
const STRIDE: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// After a crash it sends new records, under the same id if it has a fixed one.
    Plain { version: u32, fixed_id: bool },
    /// After a crash it goes on with the same records, or gives the next numbers to new ones.
    Ticket { resumes: bool },
    /// It keeps its records and a checkpoint, and sends again what the agent has lost.
    Outbox,
}

#[derive(Clone)]
pub(crate) struct Producer {
    run: Arc<Run>,
    kind: Kind,
    first_source: Source,
    checkpoint: Arc<Mutex<Checkpoint>>,
}

impl Producer {
    pub(crate) fn new(run: &Arc<Run>, kind: Kind) -> Self {
        Self {
            run: run.clone(),
            kind,
            first_source: run.oracle.lock().unwrap().new_source(),
            checkpoint: Arc::default(),
        }
    }

    /// One life of the process, which ends with a record sent after the faults have stopped.
    pub(crate) async fn live(self) {
        let (run, world) = (&self.run, &self.run.world);
        let config = SessionConfig {
            max_batch_bytes: world.choose(&[1, 2000, 6000]),
            byte_budget: world.choose(&[4000, 64_000]),
            ..SessionConfig::default()
        };
        let (network, clock) = (run.node.network.clone(), world.clock.clone());
        let ticket: Ticket =
            format!("ticket1:{:032x}:{:032x}", self.first_source, 7).parse().unwrap();
        match self.kind {
            Kind::Outbox => {
                run.oracle.lock().unwrap().promise(self.first_source).resends = true;
                while let Err(error) = self.empty_outbox(&config, &ticket).await {
                    assert!(run.node.backup.was_restored(), "a false alarm: {error}");
                }
            }
            Kind::Plain { version, fixed_id } => {
                let session_id = fixed_id.then(|| format!("app-{}", self.first_source));
                let source = run.oracle.lock().unwrap().new_source();
                let mut config =
                    SessionConfig { max_protocol_version: version, session_id, ..config };
                config.meta.insert("_source".into(), source.to_string());
                let (sender, session) = Session::new(network, clock, config);
                let _session = world.spawn(session);
                self.feed_all(source, 0, Either::Left(&sender)).await.unwrap();
                sender.close(Duration::MAX).await.unwrap();
                check_counters(sender.counters());
            }
            Kind::Ticket { resumes } => {
                let (sender, session) = Session::with_ticket(network, clock, config, ticket);
                let _session = world.spawn(session);
                if resumes {
                    // An application may also start over without asking.
                    let stored =
                        if world.percent(70) { sender.last_seq_no().await.unwrap() } else { 0 };
                    self.feed_all(self.first_source, stored / STRIDE, Either::Right((&sender, 0)))
                        .await
                        .unwrap();
                } else {
                    let last = sender.last_seq_no().await.unwrap();
                    let source = run.oracle.lock().unwrap().new_source();
                    self.feed_all(source, 0, Either::Right((&sender, last))).await.unwrap();
                }
                sender.close(Duration::MAX).await.unwrap();
                check_counters(sender.counters());
            }
        }
        run.finished_producers.fetch_add(1, Relaxed);
    }

    async fn empty_outbox(&self, config: &SessionConfig, ticket: &Ticket) -> Result<(), SendError> {
        let (network, world) = (self.run.node.network.clone(), &self.run.world);
        let checkpoint = *self.checkpoint.lock().unwrap();
        let (sender, session) = Session::resume(
            network,
            world.clock.clone(),
            config.clone(),
            ticket.clone(),
            checkpoint,
        );
        let _session = world.spawn(session);
        let first = sender.last_seq_no().await? / STRIDE;
        self.feed_all(self.first_source, first, Either::Right((&sender, 0))).await?;
        sender.close(Duration::MAX).await
    }

    async fn feed_all(
        &self,
        source: Source,
        first: u64,
        sender: Either<&Sender, (&NumberedSender, u64)>,
    ) -> Result<(), SendError> {
        let (run, world) = (&self.run, &self.run.world);
        for number in first.. {
            let is_last = number >= run.quota;
            if is_last {
                world.until(|| run.healed.load(Relaxed)).await;
            } else if world.percent(40) {
                world.pause(run.pace_ms).await;
            }
            run.offered(source, number + 1);
            let record = expected(source, number);
            let mut receipt = match sender {
                Either::Left(sender) => sender.feed(as_record(&record)).await?,
                Either::Right((sender, base)) => {
                    *self.checkpoint.lock().unwrap() = sender.checkpoint().unwrap_or_default();
                    sender.feed(base + STRIDE * (number + 1), as_record(&record)).await?
                }
            };
            if world.percent(20) {
                (&mut receipt).await?;
            }
            let run = run.clone();
            world.detach(async move {
                if receipt.await.is_ok() {
                    run.acknowledged(source, number + 1);
                }
            });
            if is_last {
                break;
            }
        }
        Ok(())
    }
}

/// A named producer behind the HTTP API. It retries whole requests, and goes back when it is told to.
pub(crate) async fn push_numbered(run: Arc<Run>) {
    let (source, mut next) = (run.oracle.lock().unwrap().new_source(), 0u64);
    run.oracle.lock().unwrap().promise(source).resends = true;
    loop {
        if next >= run.quota {
            run.world.until(|| run.healed.load(Relaxed)).await;
        }
        let (first, end) = (next.saturating_sub(run.world.pick(..2)), next + run.world.pick(1..4));
        let was_healed = run.healed.load(Relaxed);
        run.offered(source, end);
        let request = move |agent: Agent| async move {
            let records: Vec<_> = (first..end).map(|number| expected(source, number)).collect();
            let records: Vec<_> = records.iter().map(as_record).collect();
            Some(
                agent
                    .create_queue(&Name::default())
                    .await
                    .ok()?
                    .append_as("pusher", first + 1, records)
                    .await,
            )
        };
        match run.node.request(request).await.flatten() {
            Some(Ok(_)) => {
                next = end;
                run.acknowledged(source, end);
                // Nothing that it has had acknowledged can be taken after this one.
                if was_healed
                    && end >= run.oracle.lock().unwrap().promise(source).acknowledged.max(run.quota)
                {
                    break;
                }
            }
            Some(Err(QueueError::NumberTooHigh { expected })) if run.node.backup.was_restored() => {
                next = expected - 1
            }
            Some(Err(error)) => {
                assert!(error.is_transient() || matches!(error, QueueError::Closed), "{error}")
            }
            None => {}
        }
        run.world.pause(run.pace_ms).await;
    }
    run.finished_producers.fetch_add(1, Relaxed);
}

/// Requests without numbers, each of which is tried once.
pub(crate) async fn push_atomic(run: Arc<Run>) {
    for _ in 0..run.quota.div_ceil(5) {
        let (source, count) = (run.oracle.lock().unwrap().new_source(), run.world.pick(2..16));
        run.oracle.lock().unwrap().promise(source).is_atomic = true;
        run.offered(source, count);
        // The few operations of one append are seldom hit by a crash that comes at any time.
        if run.is_random && !run.healed.load(Relaxed) && run.world.percent(25) {
            run.node.disk.kill_after(Some(run.world.pick(..6)));
        }
        let request = move |agent: Agent| async move {
            let records: Vec<_> = (0..count).map(|number| expected(source, number)).collect();
            let records: Vec<_> = records.iter().map(as_record).collect();
            agent.create_queue(&Name::default()).await.ok()?.append_atomic(&records).await.ok()
        };
        if run.node.request(request).await.flatten().is_some() {
            run.acknowledged(source, count);
        }
        run.world.pause(run.pace_ms * 5).await;
    }
    run.finished_producers.fetch_add(1, Relaxed);
}

fn as_record(record: &Expected) -> NewRecord<'_> {
    NewRecord::new(&record.payload).with_timestamp(record.timestamp).with_meta(record.meta)
}

fn check_counters(counters: Counters) {
    assert_eq!(counters.received, counters.acknowledged);
    assert_eq!(
        [counters.dropped, counters.in_flight, counters.on_the_wire],
        [Default::default(); 3]
    );
}
