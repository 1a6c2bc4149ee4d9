//! Forwarding: to an agent in memory, and from the binary to a real JetStream cluster.
#![cfg(feature = "cli")]

#[path = "../support/process.rs"]
mod process;

mod changes;
mod cluster;
mod fleet;
mod jetstream;
mod leaf;
mod leaf_link;
mod logins;
mod outside;
mod steps;
mod tables;
mod to_agent;
