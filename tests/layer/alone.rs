//! Runs a test in a process of its own, for what a process has only once: its global subscriber,
//! its panic hook, its standard error, and threads that a `fork` would catch holding a lock.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs::File;
use std::process::{Command, Stdio};

use crate::process::Running;

const VARIABLE: &str = "ACKLINE_TEST_ALONE";

/// Runs `body` as the only test of a new process, and returns that process's standard error.
/// In that process it does not return.
pub(crate) fn alone(body: impl FnOnce()) -> String {
    let mut command = command_for(body);
    let stderr = tempfile::NamedTempFile::new().unwrap();
    command.stderr(File::create(stderr.path()).unwrap());
    let status = Running::spawn(&mut command).wait();
    let stderr = std::fs::read_to_string(stderr.path()).unwrap();
    assert_eq!(status.code(), Some(RAN_TO_ITS_END), "{status}: {stderr}");
    stderr
}

/// Unlike 0, it cannot come from a harness that found no such test.
pub(crate) const RAN_TO_ITS_END: i32 = 42;

/// The command that runs `body`, which must be a closure written in the test function itself.
pub(crate) fn command_for(body: impl FnOnce()) -> Command {
    if std::env::var_os(VARIABLE).is_some() {
        body();
        std::process::exit(RAN_TO_ITS_END);
    }
    let path = std::any::type_name_of_val(&body).trim_end_matches("::{{closure}}");
    let (_binary, test) = path.split_once("::").unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(VARIABLE, "1");
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}
