//! Deploying across a network: TLS, reloading, the systemd units and completions.
#![cfg(feature = "cli")]

mod commands;
mod expiry;
mod files;
mod http;
mod pki;
#[path = "../support/process.rs"]
mod process;
mod rejections;
mod reload;
mod shell;
mod syslog;
mod units;
mod working;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
