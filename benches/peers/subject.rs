//! An agent under test: a process with default settings, on one transport, of this build or the baseline.

use std::ops::Deref;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;

use ackline::{Client, Entry};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use crate::process::{AgentProcess, wait_until};
use crate::support::{Stack, per_second};
use crate::{Figures, ROUND};

/// This build with the default transport.
pub(crate) const OURS: &str = "h2";
pub(crate) const TONIC: &str = "tonic";
pub(crate) const BASELINE: &str = "baseline";
const COMMIT_EVERY: usize = 50_000;

pub(crate) struct Subject {
    pub(crate) name: &'static str,
    pub(crate) agent: AgentProcess,
    pub(crate) stack: Stack,
}

/// This build, and the baseline if there is one. They take turns to go first, since the first
/// shares the disk with the cleaning up after the part before.
pub(crate) fn builds() -> impl Iterator<Item = &'static str> {
    let baseline = std::env::var_os("ACKLINE_BASELINE").map(|_| BASELINE);
    let mut builds = Vec::from_iter([OURS].into_iter().chain(baseline));
    if ROUND.load(Relaxed).is_multiple_of(2) {
        builds.reverse();
    }
    builds.into_iter()
}

/// The builds, and this one on the other transport, each started when its turn comes.
pub(crate) fn subjects() -> impl Iterator<Item = Subject> {
    builds().chain([TONIC]).map(|name| Subject::start(name, ""))
}

pub(crate) fn succeed(command: &mut Command) {
    let output = command.stdout(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Subject {
    pub(crate) fn prepare(name: &'static str, config: &str) -> Self {
        let (transport, stack): (_, fn(_) -> _) =
            if name == TONIC { (TONIC, Stack::tonic) } else { (OURS, Stack::smol) };
        let mut agent = AgentProcess::prepare(&["--transport", transport], config);
        if name == BASELINE {
            agent.binary = std::env::var_os("ACKLINE_BASELINE").unwrap().into();
        }
        Self { name, stack: stack(agent.address.parse().unwrap()), agent }
    }

    pub(crate) fn start(name: &'static str, config: &str) -> Self {
        let mut subject = Self::prepare(name, config);
        subject.agent.restart();
        subject
    }

    /// A command on its transport.
    pub(crate) fn ackline(&self, args: &[&str]) -> Command {
        let mut command = self.agent.command(args);
        command.args(["--transport", if self.name == TONIC { TONIC } else { OURS }]);
        command
    }

    /// Notes the rate of `work`, and the agent's peak of memory so far.
    pub(crate) fn time(
        &self,
        figures: &mut Figures,
        what: &str,
        count: usize,
        work: impl FnOnce(),
    ) {
        self.note(figures, what, per_second(count, work));
    }

    pub(crate) fn note(&self, figures: &mut Figures, what: &str, rate: f64) {
        figures.add(self.name, what, rate);
        figures.add(self.name, &format!("{what} peak"), self.mebibytes("VmHWM"));
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.stack.transport.clone(), self.stack.clock.clone()).waiting()
    }

    /// The records in all its queues.
    pub(crate) fn count(&self) -> usize {
        let client = self.client();
        let status = self.stack.run(async move { client.status().await.unwrap() });
        status.queues.iter().map(|queue| queue.next_offset as usize).sum()
    }

    pub(crate) fn check_count(&self, count: usize) {
        assert_eq!(self.count(), count);
    }

    /// So that reading is timed alone, on what a queue mostly holds.
    pub(crate) fn wait_until_packed(&self) {
        wait_until("packing", || self.name == BASELINE || self.queue_files("seg").len() == 1);
    }

    pub(crate) fn consume(&self, name: &'static str, count: usize) -> BoxFuture<'static, ()> {
        let client = self.client();
        let consume = async move {
            let mut consumer = client.consumer("default", name).await.unwrap();
            for number in 1..=count {
                let Some(Entry::Record(record)) = consumer.try_next().await.unwrap() else {
                    panic!("no record")
                };
                std::hint::black_box(record.payload());
                if number % COMMIT_EVERY == 0 {
                    consumer.commit().await.unwrap();
                }
            }
            consumer.commit().await.unwrap();
        };
        consume.boxed()
    }

    pub(crate) fn mebibytes(&self, field: &str) -> f64 {
        self.running().status_field(field) as f64 / 1024.0
    }
}

impl Deref for Subject {
    type Target = AgentProcess;

    fn deref(&self) -> &AgentProcess {
        &self.agent
    }
}
