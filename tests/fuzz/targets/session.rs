//! The requests of a session: `Initialize`, batches and their metadata columns. The call must end,
//! and whatever the agent has stored must read back whole, and the same after a power cut.
#![no_main]

use ackline::Entry;
use ackline::agent::AgentConfig;
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::transport::Transport;
use ackline_fuzz::{describe, messages, now};
use futures::executor::LocalPool;
use futures::task::SpawnExt;
use futures::{FutureExt, StreamExt, stream};

const SESSION: &str = "/NUnifiedAgentProto.UnifiedAgentService/Session";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut pool, clock) = (LocalPool::new(), ManualClock::default());
    let (agent, serving) = MemoryAgent::start(&clock, AgentConfig::default()).unwrap();
    pool.spawner().spawn(serving).unwrap();
    let (transport, requests) = (agent.transport(), stream::iter(messages(input)).boxed());
    let call =
        async move { transport.call(SESSION, requests).await.unwrap().messages.count().await };
    let call = pool.spawner().spawn_with_handle(call).unwrap();
    pool.run_until_stalled();
    assert!(call.now_or_never().is_some(), "the call hangs");

    let before = stored(&agent);
    agent.restart().unwrap();
    assert_eq!(stored(&agent), before);
});

fn stored(agent: &MemoryAgent) -> Vec<String> {
    let queues = agent.agent().queues().into_iter();
    let all = queues.flat_map(|(_, queue)| {
        let entries = queue.as_ref().unwrap().reader(None).up_to_present();
        now(entries.collect::<Vec<_>>())
    });
    all.map(|entry| match entry.expect("the queue cannot be read") {
        Entry::Record(record) => describe(&record),
        Entry::Gap(gap) => panic!("the agent accepted what it cannot serve: {gap}"),
    })
    .collect()
}
