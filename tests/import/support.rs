//! A v_queue installation, and ways to look at what became of it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use v_queue::consumer::Consumer;
use v_queue::queue::Queue;
use v_queue::record::{FormatVersion, Mode, MsgType};

use crate::process::{AgentProcess, Running, run};

pub(crate) struct Installation(TempDir);

pub(crate) fn lines(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("record {number:05}")).collect()
}

/// Each takes 1,000 bytes.
pub(crate) fn long_lines(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{number:01000}")).collect()
}

pub(crate) fn push(writer: &mut Queue, records: &[String]) {
    for record in records {
        writer.push(record.as_bytes(), MsgType::String).unwrap();
    }
}

pub(crate) fn agent() -> AgentProcess {
    AgentProcess::start(&[], "")
}

pub(crate) fn stored(agent: &AgentProcess, queue: &str) -> Vec<String> {
    agent.run(&["read", "--queue", queue], "").lines().map(Into::into).collect()
}

/// It commits them.
pub(crate) fn unread(agent: &AgentProcess, queue: &str, consumer: &str) -> Vec<String> {
    let text = agent.run(&["read", "--queue", queue, "--consumer", consumer], "");
    text.lines().map(Into::into).collect()
}

pub(crate) fn messages(agent: &AgentProcess, queue: &str) -> Vec<Value> {
    let text = agent.run(&["read", "--queue", queue, "--format", "json"], "");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub(crate) fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

impl Installation {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With one part of the queue `q`.
    pub(crate) fn with(records: &[String]) -> Self {
        let installation = Self::new();
        installation.add_part("q", records);
        installation
    }

    pub(crate) fn dir(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Each writer starts a part.
    pub(crate) fn writer(&self, queue: &str, format: FormatVersion) -> Queue {
        // A child that another test is starting may still hold the last writer's lock.
        let _ = fs::remove_file(self.path(&format!("{queue}_queue.lock")));
        Queue::new_with_format(self.dir(), queue, Mode::ReadWrite, format).unwrap()
    }

    pub(crate) fn add_part(&self, queue: &str, records: &[String]) {
        push(&mut self.writer(queue, FormatVersion::V2), records);
    }

    /// Adds a part whose later records are compressed, and returns its records.
    pub(crate) fn add_compressed_part(&self, queue: &str) -> Vec<String> {
        let mut writer = self.writer(queue, FormatVersion::V3);
        let dictionary = self.path(&format!("{queue}-{}/{queue}_dict", writer.id));
        let line = |n: usize| format!("user {n} {}", "has opened the same page again, ".repeat(6));
        let mut count = 0;
        while !dictionary.exists() {
            assert!(count < 20_000, "no dictionary was trained");
            push(&mut writer, &[line(count)]);
            count += 1;
        }
        let records: Vec<_> = (0..count + 50).map(line).collect();
        let before = writer.ff_queue.metadata().unwrap().len();
        push(&mut writer, &records[count..]);
        assert!(writer.ff_queue.metadata().unwrap().len() - before < 50 * 100, "not compressed");
        records
    }

    /// A new consumer starts at the current part.
    pub(crate) fn consume(&self, queue: &str, name: &str, count: usize) {
        let mut consumer = Consumer::new(self.dir(), name, queue).unwrap();
        for _ in 0..count {
            consumer.get_batch_size();
            assert!(consumer.pop_header());
            consumer.pop_body(&mut vec![0; consumer.record_len()]).unwrap();
        }
        assert!(consumer.commit());
    }

    pub(crate) fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        edit(&mut bytes);
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn command(&self, agent: &AgentProcess, flags: &[&str]) -> Command {
        let mut command = agent.command(&["import", self.dir()]);
        command.args(flags);
        command
    }

    pub(crate) fn import(&self, agent: &AgentProcess, flags: &[&str]) -> Output {
        run(&mut self.command(agent, flags), b"")
    }

    /// All that it prints goes to `import.log` in the agent's folder.
    pub(crate) fn spawn(&self, agent: &AgentProcess, flags: &[&str]) -> Running {
        let log = File::create(agent.path("import.log")).unwrap();
        Running::spawn(self.command(agent, flags).stdout(log.try_clone().unwrap()).stderr(log))
    }

    /// Every file with its content and its time of change.
    pub(crate) fn snapshot(&self) -> impl PartialEq + use<> {
        fn visit(path: &Path, all: &mut BTreeMap<PathBuf, (Vec<u8>, std::time::SystemTime)>) {
            let modified = fs::metadata(path).unwrap().modified().unwrap();
            all.insert(path.into(), (fs::read(path).unwrap_or_default(), modified));
            for entry in fs::read_dir(path).into_iter().flatten() {
                visit(&entry.unwrap().path(), all);
            }
        }
        let mut all = BTreeMap::new();
        visit(self.0.path(), &mut all);
        all
    }
}

pub(crate) fn import_log(agent: &AgentProcess) -> String {
    fs::read_to_string(agent.path("import.log")).unwrap()
}
