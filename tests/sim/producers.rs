//! Applications that send records, each in one of the ways that there are.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ackline::agent::Agent;
use ackline::{Counters, Name, NewRecord, NumberedSender, Sender, Session, SessionConfig, Ticket};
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
}

#[derive(Clone)]
pub(crate) struct Producer {
    run: Arc<Run>,
    kind: Kind,
    first_source: Source,
}

impl Producer {
    pub(crate) fn new(run: &Arc<Run>, kind: Kind) -> Self {
        Self { run: run.clone(), kind, first_source: run.oracle.lock().unwrap().new_source() }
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
        match self.kind {
            Kind::Plain { version, fixed_id } => {
                let session_id = fixed_id.then(|| format!("app-{}", self.first_source));
                let config = SessionConfig { max_protocol_version: version, session_id, ..config };
                let (sender, session) = Session::new(network, clock, config);
                let _session = world.spawn(session);
                let source = run.oracle.lock().unwrap().new_source();
                self.feed_all(source, 0, Either::Left(&sender)).await;
                sender.close(Duration::MAX).await.unwrap();
                check_counters(sender.counters());
            }
            Kind::Ticket { resumes } => {
                let ticket: Ticket =
                    format!("ticket1:{:032x}:{:032x}", self.first_source, 7).parse().unwrap();
                let (sender, session) = Session::with_ticket(network, clock, config, ticket);
                let _session = world.spawn(session);
                if resumes {
                    // An application may also start over without asking.
                    let stored =
                        if world.percent(70) { sender.last_seq_no().await.unwrap() } else { 0 };
                    self.feed_all(self.first_source, stored / STRIDE, Either::Right((&sender, 0)))
                        .await;
                } else {
                    let last = sender.last_seq_no().await.unwrap();
                    let source = run.oracle.lock().unwrap().new_source();
                    self.feed_all(source, 0, Either::Right((&sender, last))).await;
                }
                sender.close(Duration::MAX).await.unwrap();
                check_counters(sender.counters());
            }
        }
        run.finished_producers.fetch_add(1, Relaxed);
    }

    async fn feed_all(
        &self,
        source: Source,
        first: u64,
        sender: Either<&Sender, (&NumberedSender, u64)>,
    ) {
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
                Either::Left(sender) => sender.feed(as_record(&record)).await.unwrap(),
                Either::Right((sender, base)) => {
                    sender.feed(base + STRIDE * (number + 1), as_record(&record)).await.unwrap()
                }
            };
            if world.percent(20) {
                (&mut receipt).await.unwrap();
            }
            let run = run.clone();
            world.detach(async move {
                if receipt.await.is_ok() {
                    run.acknowledged(source, number + 1);
                }
            });
            if is_last {
                return;
            }
        }
    }
}

/// A named producer in the agent's own process, as behind the HTTP API. It retries whole requests.
pub(crate) async fn push(run: Arc<Run>, source: Source, agent: Agent) {
    loop {
        let first = run.oracle.lock().unwrap().promise(source).acknowledged;
        if first >= run.quota {
            return;
        }
        let (first, end) =
            (first.saturating_sub(run.world.pick(..2)), first + run.world.pick(1..4));
        run.offered(source, end);
        let records: Vec<_> = (first..end).map(|number| expected(source, number)).collect();
        let records: Vec<_> = records.iter().map(as_record).collect();
        if let Ok(queue) = agent.create_queue(&Name::default()).await {
            match queue.append_as("pusher", first + 1, records).await {
                Ok(_) => run.acknowledged(source, end),
                Err(error) => assert!(
                    error.is_transient() || matches!(error, ackline::queue::QueueError::Closed),
                    "{error}"
                ),
            }
        }
        run.world.pause(run.pace_ms).await;
    }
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
