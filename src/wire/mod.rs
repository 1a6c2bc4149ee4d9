//! Encoding and decoding of messages. Batches are handled by hand, because generated code
//! allocates for every record; all else is generated from `proto/`.

mod batch;
mod builder;
mod columns;
mod fields;
mod page;
mod status;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use batch::{Batch, Request};
pub(crate) use builder::{BatchBuilder, DraftRow};
pub(crate) use generated::ackline::{storage as stored, v1};
pub(crate) use generated::n_unified_agent_proto::{self as ua, Point};
pub(crate) use page::Pager;

pub(crate) const SESSION_PATH: &str = "/NUnifiedAgentProto.UnifiedAgentService/Session";
pub(crate) const READ_PATH: &str = "/ackline.v1.Consumers/Read";
pub(crate) const CONTROL_PATH: &str = "/ackline.v1.Consumers/Control";

/// The key of the session metadata that names the queue.
pub(crate) const QUEUE_KEY: &str = "_queue";
pub(crate) const MAX_SESSION_ID_BYTES: usize = 256;
pub(crate) const MAX_SESSION_META_BYTES: usize = 64 << 10;
/// No setting raises a message above this, so that positions within one fit 32 bits.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// What is wrong with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub(crate) &'static str);

pub(crate) fn encode(message: &impl prost::Message) -> bytes::Bytes {
    message.encode_to_vec().into()
}

#[allow(unreachable_pub, dead_code)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));
}
