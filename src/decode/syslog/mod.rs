//! Syslog: the frames of a stream, and the messages of RFC 5424 and RFC 3164.

mod frames;
mod message;
#[cfg(test)]
mod tests;
mod time;

pub(crate) use frames::{Frame, Framer, Framing};
pub(crate) use message::Parser;
