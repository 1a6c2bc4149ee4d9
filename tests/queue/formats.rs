//! Files that a release has written open in every later one. A fixture is never written again.

use std::path::Path;

use ackline::agent::AgentConfig;
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::{Session, SessionConfig};
use futures::executor::LocalPool;
use futures::task::SpawnExt;

use crate::bench::{consume, now};

const TICKET: &str = "ticket1:000000000000000000000000000000aa:000000000000000000000000000000bb";

/// It has two segments, a session of each kind, a named producer, a batch that is partly a
/// duplicate, a consumer and a deleted one.
#[test]
fn format_1_opens_whole() {
    let (mut pool, clock) = (LocalPool::new(), ManualClock::default());
    let (agent, serving) = MemoryAgent::start(&clock, AgentConfig::default()).unwrap();
    pool.spawner().spawn(serving).unwrap();
    for file in
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/queue/format-1").read_dir().unwrap()
    {
        let (file, dir) = (file.unwrap(), Path::new("ackline-data/default"));
        agent.disk().edit(&dir.join(file.file_name()), |bytes| {
            *bytes = std::fs::read(file.path()).unwrap()
        });
    }
    agent.restart().unwrap();

    let records = agent.stored("default");
    let summary: Vec<_> = records
        .iter()
        .map(|it| (it.offset(), it.payload().trim_ascii_end(), it.session_id(), it.seq_no()))
        .collect();
    let bound = &TICKET[8..40];
    let expected: [(u64, &[u8], &str, u64); 5] = [
        (0, b"bound", bound, 7),
        (1, b"legacy", "old", 1),
        (2, b"one", "p", 1),
        (3, b"\xff\0", "p", 2),
        (4, b"plain", "", 1),
    ];
    assert_eq!(summary, expected);
    assert_eq!(
        (records[0].timestamp(), records[0].meta().collect::<Vec<_>>()),
        (42, vec![("k", "v"), ("host", "h")])
    );

    let queue = now(agent.agent().queue(&Default::default())).unwrap();
    assert_eq!((queue.stats().consumers.len(), consume(&queue, "c").len()), (1, 3));
    assert_eq!(now(queue.append_as("p", 2, ["again"])).unwrap().duplicates, 1);
    let (sender, session) = Session::with_ticket(
        agent.transport(),
        clock,
        SessionConfig::default(),
        TICKET.parse().unwrap(),
    );
    pool.spawner().spawn(session).unwrap();
    assert_eq!(pool.run_until(sender.last_seq_no()), Ok(7));
}
