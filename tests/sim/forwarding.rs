//! A second machine, to which the first forwards its queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ackline::agent::{Agent, AgentConfig};
use ackline::forward::{
    Delivery, Destination, Failure, ForwardConfig, Forwarder, Source, Standing, ToAgent,
};
use ackline::testing::ManualClock;
use ackline::{Entry, Name, SessionConfig};
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use crate::network::Network;
use crate::node::Node;
use crate::oracle::{Handled, Sightings, Stored};
use crate::run::Run;
use crate::world::World;

pub(crate) const CONSUMER: &str = "forwarder";
/// The ways in which the destination can misbehave, from 1.
pub(crate) const MISCHIEFS: u64 = 4;

/// The far agent, but for the one wrong answer that a fault orders.
struct Unruly {
    run: Arc<Run>,
    honest: ToAgent<Network, ManualClock>,
}

#[async_trait]
impl Destination for Unruly {
    fn describe(&self) -> String {
        self.honest.describe()
    }

    async fn open(&mut self, source: &Source) -> Result<Standing, Failure> {
        if self.run.mischief.compare_exchange(1, 0, Relaxed, Relaxed).is_ok() {
            self.honest.open(source).await?;
            return Ok(Standing { start: 1 << 40, has_lost: false });
        }
        self.honest.open(source).await
    }

    async fn deliver(&mut self, entries: &[Entry]) -> Result<Delivery, Failure> {
        match self.run.mischief.load(Relaxed) {
            0 => return self.honest.deliver(entries).await,
            1 => return Err(Failure::new("so that it is opened again")),
            // It goes on for as long as no time passes.
            2 => {
                let (run, later) = (self.run.clone(), self.run.world.pause(100));
                self.run.world.detach(later.map(move |()| run.mischief.store(0, Relaxed)));
                self.run.spins.fetch_add(1, Relaxed);
                assert!(self.run.spins.load(Relaxed) < 1000, "the forwarder spins");
                return Ok(Delivery::Stored(0));
            }
            _ => {}
        }
        match self.run.mischief.swap(0, Relaxed) {
            3 => Ok(Delivery::Stored(entries.len() + 1)),
            // This skips the panic hook, which would print.
            _ => std::panic::resume_unwind(Box::new("the destination panics")),
        }
    }

    fn checkpoint(&self) -> Vec<u8> {
        self.honest.checkpoint()
    }

    async fn idle(&mut self) -> Failure {
        self.honest.idle().await
    }

    fn close(&mut self) {
        self.honest.close();
    }
}

pub(crate) fn far_node(world: &World) -> Arc<Node> {
    let mut config = AgentConfig::default();
    config.queue.min_free_space = 0;
    Node::new(world, config)
}

pub(crate) fn forward(run: &Arc<Run>, agent: &Agent, far: &Node) -> BoxFuture<'static, ()> {
    let session = SessionConfig { max_batch_bytes: 6000, ..SessionConfig::default() };
    let honest = ToAgent::new("far", far.network.clone(), run.world.clock.clone(), session);
    let config = ForwardConfig::new(Name::default(), CONSUMER.parse().unwrap());
    Forwarder::new(agent, config, Unruly { run: run.clone(), honest }).run().boxed()
}

/// From where the forwarder began, the far side has each offset once and in order: as what others
/// saw there, or within a gap. After a restore of the near side, it has both histories.
pub(crate) fn judge(run: &Run, far: &Node, seen: &mut Sightings, end: u64) {
    assert!(run.spins.load(Relaxed) < 1000, "the forwarder has spun");
    let (_storage, _agent, queue) = far.autopsy();
    let entries: Vec<_> =
        queue.reader(None).up_to_present().try_collect().now_or_never().unwrap().unwrap();
    let (mut handled, mut next, mut sent) = (Handled::default(), None, BTreeSet::new());
    handled.start = run.has_restores.then_some(0);
    for entry in entries {
        let record = match &entry {
            Entry::Record(record) => record,
            Entry::Gap(gap) => gap.report().expect("the far side has a gap of its own"),
        };
        let offset = record.seq_no() - 1;
        assert!(sent.insert((record.session_id().to_owned(), offset)), "{offset} is there twice");
        let is_gap = record.meta_value("_gap_cause").is_some();
        let first = if is_gap {
            let first =
                record.meta_value("_gap").unwrap().split('-').next().unwrap().parse().unwrap();
            // What the far side lost, the near side may have deleted since.
            if !far.backup.was_restored() {
                seen.note_gap(first..=offset);
            }
            handled.note_gap(first..=offset);
            first
        } else {
            let stored = Stored::of(&entry).unwrap();
            if seen.restores == 0 {
                seen.note_stored(offset, stored.clone());
            }
            handled.note_stored(offset, stored);
            offset
        };
        // A gap that has grown since its first part was sent may name that part again.
        let is_in_order = next.is_none_or(|next| first == next || is_gap && first < next);
        assert!(is_in_order || seen.restores > 0, "{first} follows {next:?}");
        handled.start.get_or_insert(first);
        next = Some(offset + 1);
    }
    assert!(next.is_none_or(|next| next == end), "forwarding stopped at {next:?} of {end}");
    handled.judge("the forwarder", seen);
}
