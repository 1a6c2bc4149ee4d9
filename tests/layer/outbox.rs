//! The outbox example, killed again and again.

#[allow(dead_code, reason = "the test has its own main")]
#[path = "../../docs/examples/outbox.rs"]
mod example;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::alone::{RAN_TO_ITS_END, command_for};
use crate::process::{AgentProcess, Running};
use crate::stored;

const KILLS: u64 = 8;
const ROWS_PER_KILL: u64 = 5000;

#[test]
fn each_row_arrives_once_however_often_the_application_is_killed() {
    let mut command = command_for(|| {
        let address = std::env::var("AGENT").unwrap().parse().unwrap();
        smol::block_on(example::ship(Path::new("."), address)).unwrap();
    });
    let mut agent = AgentProcess::start(&[], "");
    command.current_dir(agent.dir.path()).env("AGENT", &agent.address);
    let mut rows = File::create(agent.path("rows")).unwrap();
    let mut add = |ids: std::ops::Range<u64>| {
        rows.write_all(ids.map(|id| format!("row {id}\n")).collect::<String>().as_bytes()).unwrap();
    };

    for round in 0..KILLS {
        add(round * ROWS_PER_KILL..(round + 1) * ROWS_PER_KILL);
        let before = fs::read(agent.path("state")).ok();
        let mut application = Running::spawn(&mut command);
        // The first ack is noted while later rows are on their way.
        while fs::read(agent.path("state")).ok() == before {
            if application.0.try_wait().unwrap().is_some() {
                break;
            }
            std::thread::yield_now();
        }
        drop(application);
        if round == KILLS / 2 {
            agent.restart();
        }
    }
    assert!(!stored::records(&agent, "outbox").is_empty());

    // The worst crash, for certain: every ack since the ticket was made is lost.
    let state = fs::read_to_string(agent.path("state")).unwrap();
    fs::write(
        agent.path("state"),
        format!("{} checkpoint1:0:0:0", state.split(' ').next().unwrap()),
    )
    .unwrap();
    assert_eq!(Running::spawn(&mut command).wait().code(), Some(RAN_TO_ITS_END));
    let records = stored::records(&agent, "outbox");
    assert_eq!(records.len() as u64, KILLS * ROWS_PER_KILL);
    for (id, record) in records.iter().enumerate() {
        assert_eq!(record.payload(), format!("row {id}").as_bytes());
    }

    // An agent that was wiped gets all of it again.
    agent.kill();
    fs::remove_dir_all(agent.path("data")).unwrap();
    agent.restart();
    add(0..1);
    assert_eq!(Running::spawn(&mut command).wait().code(), Some(RAN_TO_ITS_END));
    assert!(
        agent.run(&["read", "--queue", "outbox"], "")
            == fs::read_to_string(agent.path("rows")).unwrap()
    );
}
