//! The agent's TOML file, and the agent that it describes.

mod file;
mod forward;
mod http;
mod input;
mod input_table;
mod server;
mod stack;
mod tls;
mod values;

pub(crate) use server::{Overrides, Request, Server};
pub(crate) use stack::Stack;
pub(crate) use tls::{ClientOptions, ServerOptions};
