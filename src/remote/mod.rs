//! Reading the queues of an agent over any transport.

mod client;
mod control;
mod stream;

pub use client::Client;
