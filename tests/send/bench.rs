//! An agent, with log files in its scratch folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::process::{self, AgentProcess, Running, wait_until};

pub(crate) struct Bench {
    pub(crate) agent: AgentProcess,
}

impl Bench {
    pub(crate) fn new() -> Self {
        Self::with_config("")
    }

    pub(crate) fn with_config(config: &str) -> Self {
        Self { agent: AgentProcess::start(&[], config) }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.agent.path(name)
    }

    /// Keeps the inode of a file that is there.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        self.writer(name).write_all(content.as_ref()).unwrap();
    }

    pub(crate) fn writer(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(name)).unwrap()
    }

    pub(crate) fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub(crate) fn copy(&self, from: &str, to: &str) {
        self.write(to, fs::read(self.path(from)).unwrap());
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        self.agent.command(&[&["send"], args].concat())
    }

    /// The standard error of a `send` that must succeed.
    pub(crate) fn send(&self, args: &[&str]) -> String {
        let output = process::run(&mut self.command(args), b"");
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(process::succeeded(output), "");
        said
    }

    pub(crate) fn send_fails(&self, args: &[&str]) -> String {
        process::failed(process::run(&mut self.command(args), b""))
    }

    /// Its standard error goes to [`Self::said`].
    pub(crate) fn start(&self, args: &[&str]) -> Running {
        Running::spawn(self.command(args).stderr(self.writer("send.err")))
    }

    pub(crate) fn said(&self) -> String {
        fs::read_to_string(self.path("send.err")).unwrap()
    }

    pub(crate) fn wait_to_hear(&self, words: &str) {
        wait_until(words, || self.said().contains(words));
    }

    /// Nothing while there is no such queue.
    pub(crate) fn read(&self, args: &[&str]) -> Vec<u8> {
        self.agent.command(&[&["read"], args].concat()).output().unwrap().stdout
    }

    pub(crate) fn stored(&self) -> String {
        String::from_utf8(self.read(&[])).unwrap()
    }

    pub(crate) fn records(&self) -> Vec<Value> {
        let json = String::from_utf8(self.read(&["--format", "json"])).unwrap();
        json.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The payloads, with "gap" for a gap.
    pub(crate) fn values(&self) -> Vec<String> {
        self.records().iter().map(|it| it["value"].as_str().unwrap_or("gap").into()).collect()
    }

    /// Waits for as much as is expected, which it then must be.
    #[track_caller]
    pub(crate) fn expect(&self, expected: &str) {
        wait_until(expected, || self.stored().len() >= expected.len());
        assert_eq!(self.stored(), expected);
    }

    pub(crate) fn bookmarks(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("state/ackline/send/default")).into_iter().flatten();
        let paths = entries.map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "bookmark")).collect()
    }

    pub(crate) fn wipe_agent(&mut self) {
        self.agent.kill();
        fs::remove_dir_all(self.path("data")).unwrap();
        self.agent.restart();
    }
}

pub(crate) fn numbered(label: &str, count: usize) -> String {
    (0..count).map(|number| format!("{label} {number:08}\n")).collect()
}

/// Lets the file system's coarse clock move on.
pub(crate) fn next_file_time(bench: &Bench) {
    let touch = || {
        bench.write("clock", "x");
        bench.path("clock").metadata().unwrap().modified().unwrap()
    };
    let before = touch();
    wait_until("the file clock to tick", || touch() > before);
}

#[track_caller]
pub(crate) fn assert_says(said: &str, words: &str) {
    assert!(said.contains(words), "{words:?} is not in {said:?}");
}
