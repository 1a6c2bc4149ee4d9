//! Reading and operating the queues of an agent over any transport.

mod client;
mod control;
mod operate;
mod stream;

pub use client::Client;
