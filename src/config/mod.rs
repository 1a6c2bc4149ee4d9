//! The agent's TOML file, and the agent that it describes.

mod file;
mod forward;
mod http;
mod input;
mod input_table;
mod lines;
mod notify;
mod plan;
mod server;
mod stack;
mod tls;
mod users;
mod values;

pub(crate) use plan::Overrides;
pub(crate) use server::{Request, Server};
pub(crate) use stack::{Connections, Stack};
pub(crate) use tls::{ClientOptions, ServerOptions};
