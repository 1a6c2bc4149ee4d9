//! Encoding and decoding of messages. Batches are handled by hand, because generated code
//! allocates for every record; all else is generated from `proto/`.

mod batch;
mod block;
mod builder;
mod checked;
mod columns;
mod compress;
pub(crate) mod fields;
mod labels;
mod page;
mod piece;
mod query;
mod status;
#[cfg(test)]
pub(crate) mod tests;
mod transcode;

pub(crate) use batch::{Batch, Request};
pub(crate) use block::encode_block;
pub(crate) use builder::{BatchBuilder, DraftRow};
pub(crate) use checked::{CheckedBatch, Unstored, compress_request};
pub(crate) use compress::{HAS_ZSTD, MAX_UNPACKED_BYTES};
pub(crate) use generated::ackline::{storage as stored, v1};
pub(crate) use generated::n_unified_agent_proto::{self as ua, Compressed, Point};
pub(crate) use piece::Pages;
pub(crate) use transcode::transcode;

pub(crate) const SESSION_PATH: &str = "/NUnifiedAgentProto.UnifiedAgentService/Session";
pub(crate) const READ_PATH: &str = "/ackline.v1.Consumers/Read";
pub(crate) const CONTROL_PATH: &str = "/ackline.v1.Consumers/Control";
#[cfg(feature = "otlp")]
pub(crate) const OTLP_LOGS_PATH: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
/// The methods of OTLP begin with this.
#[cfg(any(feature = "otlp", sockets))]
pub(crate) const OTLP_PREFIX: &str = "/opentelemetry.proto.collector.";

/// The key of the session metadata that names the queue.
pub(crate) const QUEUE_KEY: &str = "_queue";
pub(crate) const MAX_SESSION_ID_BYTES: usize = 256;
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
