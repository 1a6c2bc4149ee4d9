//! The real agent on a fake disk, behind a link that a test controls.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use super::{ManualClock, MemoryDisk};
use crate::agent::{Agent, AgentConfig, AgentError};
use crate::model::{Entry, Name, Record, Status};
use crate::queue::{QueueError, Storage};
use crate::runtime::Lock;
use crate::runtime::transport::{Incoming, Listener, Reply, Service};
use crate::transports::loopback::{self, LoopbackTransport};
use crate::wire::SESSION_PATH;

/// An agent for tests, over loopback. It shows what it stored, and can cut its links, hold back
/// its acks and lose power. Clones share it.
#[derive(Clone)]
pub struct MemoryAgent {
    link: Arc<Link>,
    transport: LoopbackTransport,
    clock: ManualClock,
    disk: MemoryDisk,
    config: AgentConfig,
}

struct Link(Arc<Lock<Controls>>);

struct Controls {
    agent: Agent,
    cuts: u64,
    reachable: bool,
    holding_acks: bool,
    calls: Vec<Waker>,
}

impl MemoryAgent {
    /// An agent on an empty disk, and the future that serves its calls, for the test to spawn.
    pub fn start(
        clock: &ManualClock,
        config: AgentConfig,
    ) -> Result<(Self, BoxFuture<'static, ()>), AgentError> {
        let disk = MemoryDisk::default();
        let agent = open(clock, &disk, &config)?;
        let controls =
            Controls { agent, cuts: 0, reachable: true, holding_acks: false, calls: Vec::new() };
        let link = Arc::new(Link(Arc::new(Lock::new(controls))));
        let (transport, listener) = loopback::pair();
        let serving = listener.serve(link.clone()).map(drop).boxed();
        Ok((Self { link, transport, clock: clock.clone(), disk, config }, serving))
    }

    /// A transport that reaches it.
    pub fn transport(&self) -> LoopbackTransport {
        self.transport.clone()
    }

    /// The agent that is running now.
    pub fn agent(&self) -> Agent {
        self.link.0.lock().agent.clone()
    }

    /// Its disk, to fill or damage.
    pub fn disk(&self) -> &MemoryDisk {
        &self.disk
    }

    /// The records that a queue can serve: none, if there is no such queue.
    pub fn stored(&self, queue: &str) -> Vec<Record> {
        let is_wanted = |name: &Name| name.as_str() == queue;
        let found = self.agent().queues().into_iter().find(|(name, _)| is_wanted(name));
        let Some((_, Ok(queue))) = found else { return Vec::new() };
        let entries = queue.reader(None).up_to_present().collect::<Vec<_>>().now_or_never();
        let record =
            |entry| if let Ok(Entry::Record(record)) = entry { Some(record) } else { None };
        entries.into_iter().flatten().filter_map(record).collect()
    }

    /// Breaks every open call. Acks that were held back are lost.
    pub fn cut(&self) {
        self.change(|controls| controls.cuts += 1);
    }

    /// While it is not reachable, new calls fail. Making it so also cuts the open ones.
    pub fn set_reachable(&self, reachable: bool) {
        self.change(|controls| {
            controls.cuts += u64::from(!reachable);
            controls.reachable = reachable;
        });
    }

    /// While this is on, records are stored, and sessions hear nothing after `Initialized`.
    pub fn hold_acks(&self, hold: bool) {
        self.change(|controls| controls.holding_acks = hold);
    }

    /// Cuts the power, and starts the agent again on what its disk has kept.
    pub fn restart(&self) -> Result<(), AgentError> {
        self.disk.lose_power();
        let agent = open(&self.clock, &self.disk, &self.config)?;
        self.change(|controls| (controls.agent, controls.cuts) = (agent, controls.cuts + 1));
        Ok(())
    }

    /// Starts the agent again on a [`MemoryDisk::snapshot`], as after the restore of a backup.
    pub fn restore(&self, snapshot: &MemoryDisk) -> Result<(), AgentError> {
        self.disk.restore(snapshot);
        self.restart()
    }

    fn change(&self, edit: impl FnOnce(&mut Controls)) {
        let mut controls = self.link.0.lock();
        edit(&mut controls);
        let calls = std::mem::take(&mut controls.calls);
        drop(controls);
        calls.into_iter().for_each(Waker::wake);
    }
}

/// The manual clock runs disk jobs on the spot, so there is nothing to wait for.
fn open(clock: &ManualClock, disk: &MemoryDisk, config: &AgentConfig) -> Result<Agent, AgentError> {
    let storage = Storage::new(disk.mount(), clock.clone(), clock.clone());
    let opened = Agent::open_on(storage, config.clone(), clock.clone()).now_or_never();
    opened.unwrap_or(Err(QueueError::Closed.into()))
}

impl Service for Link {
    fn call(&self, path: &str, requests: Incoming) -> Reply {
        let controls = self.0.lock();
        let (mut reply, cuts) = (controls.agent.call(path, requests), controls.cuts);
        let (shared, is_session) = (self.0.clone(), path == SESSION_PATH);
        let (mut waiting, mut has_ended, mut is_first) = (VecDeque::new(), false, true);
        let messages = stream::poll_fn(move |cx| {
            let mut controls = shared.lock();
            if controls.cuts != cuts || !controls.reachable {
                return Poll::Ready(Some(Err(Status::unavailable("the link is cut"))));
            }
            if !controls.calls.iter().any(|waker| waker.will_wake(cx.waker())) {
                controls.calls.push(cx.waker().clone());
            }
            let holding = controls.holding_acks && is_session && !is_first;
            drop(controls);
            while (holding || waiting.is_empty())
                && !has_ended
                && let Poll::Ready(item) = reply.messages.poll_next_unpin(cx)
            {
                has_ended = !matches!(item, Some(Ok(_)));
                waiting.push_back(item);
            }
            let next = if holding { None } else { waiting.pop_front() };
            is_first &= next.is_none();
            next.map_or(Poll::Pending, Poll::Ready)
        });
        Reply { max_request_size: reply.max_request_size, messages: messages.boxed() }
    }
}

crate::model::opaque_debug!(MemoryAgent);
