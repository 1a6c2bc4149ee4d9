//! `ackline import`, on directories that the `v_queue` crate writes.
#![cfg(feature = "cli")]

mod bad_input;
mod moving;
#[path = "../support/process.rs"]
mod process;
mod reruns;
mod support;
