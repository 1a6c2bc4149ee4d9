//! A second machine, to which the first forwards its queue.

use std::sync::Arc;

use ackline::agent::{Agent, AgentConfig};
use ackline::forward::{ForwardConfig, Forwarder, ToAgent};
use ackline::{Entry, Name, SessionConfig};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use crate::node::Node;
use crate::oracle::Sightings;
use crate::world::World;

pub(crate) const CONSUMER: &str = "forwarder";

pub(crate) fn far_node(world: &World) -> Arc<Node> {
    let mut config = AgentConfig::default();
    config.queue.min_free_space = 0;
    Node::new(world, config)
}

pub(crate) fn forward(world: &World, agent: &Agent, far: &Node) -> BoxFuture<'static, ()> {
    let session = SessionConfig { max_batch_bytes: 6000, ..SessionConfig::default() };
    let destination = ToAgent::new("far", far.network.clone(), world.clock.clone(), session);
    let config = ForwardConfig::new(Name::default(), CONSUMER.parse().unwrap());
    Forwarder::new(agent, config, destination).run().boxed()
}

/// From where the forwarder began, the far side has each offset once and in order: as the record
/// that others saw there, or within a gap.
pub(crate) fn judge(far: &Node, seen: &mut Sightings, end: u64) {
    let (_storage, _agent, queue) = far.autopsy();
    let entries: Vec<_> =
        queue.reader(None).up_to_present().try_collect().now_or_never().unwrap().unwrap();
    let mut next = None;
    for entry in entries {
        let Entry::Record(record) = entry else { panic!("the far side has a gap of its own") };
        let offset = record.seq_no() - 1;
        let first = match record.meta_value("_gap") {
            Some(range) => {
                let first = range.split('-').next().unwrap().parse().unwrap();
                seen.note_gap(first..=offset);
                first
            }
            None => {
                assert!(record.meta_value("_origin_session").is_some());
                seen.note_record(offset, &record);
                offset
            }
        };
        // A gap that has grown since its first part was sent may name that part again.
        let is_gap = record.meta_value("_gap").is_some();
        assert!(
            next.is_none_or(|next| first == next || is_gap && first < next),
            "{first} follows {next:?}"
        );
        next = Some(offset + 1);
    }
    assert!(next.is_none_or(|next| next == end), "forwarding stopped at {next:?} of {end}");
}
