//! `ackline send`, run as an operator would against a real agent.
#![cfg(feature = "cli")]

#[path = "../support/process.rs"]
mod process;
#[path = "../support/proxy.rs"]
mod proxy;

mod addresses;
mod bench;
mod containers;
mod follow;
mod identity;
mod input;
mod logrotate;
mod many;
mod patterns;
mod resume;
mod rotation;
mod siblings;
mod state;
mod streams;
mod text;
