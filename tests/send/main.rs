//! `ackline send`, run as an operator would against a real agent.
#![cfg(feature = "cli")]

#[path = "../support/process.rs"]
mod process;

mod addresses;
mod bench;
mod follow;
mod identity;
mod patterns;
mod resume;
mod rotation;
mod siblings;
mod state;
mod streams;
mod text;
