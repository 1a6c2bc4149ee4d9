//! Both transports against other people's gRPC and HTTP/2, and against peers that misbehave.
#![cfg(feature = "cli")]

mod awkward;
mod grpcio;
mod nginx;
#[path = "../support/process.rs"]
mod process;
mod relay;
mod support;
