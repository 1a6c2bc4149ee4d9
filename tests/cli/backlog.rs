//! A queue with records to read, and how far its consumer has come.

use std::io::Read;

use serde_json::Value;

use crate::process::AgentProcess;

/// An agent, and the lines that it holds. They fill buffers by their full size.
pub(crate) fn filled(count: usize, width: usize) -> (AgentProcess, String) {
    let agent = AgentProcess::start(&[], "compress = false");
    let lines: String = (0..count).map(|number| format!("{number:0width$}\n")).collect();
    agent.run(&["send"], &lines);
    (agent, lines)
}

pub(crate) fn rest_of(pipe: Option<impl Read>) -> String {
    std::io::read_to_string(pipe.unwrap()).unwrap()
}

/// Where the only consumer stands, or 0 before it is made.
pub(crate) fn position(agent: &AgentProcess) -> u64 {
    let status: Value = agent.run(&["status", "--json"], "").parse().unwrap();
    status["queues"][0]["consumers"][0]["position"].as_u64().unwrap_or(0)
}
