//! OTLP logs as records. `docs/otlp.md` has the mapping, and how to undo it.
//!
//! JSON is first turned into protobuf. That is read where it lies, because generated code would take
//! a hundred times the size of a request that is all empty records.

mod attributes;
mod json;
mod logs;
mod message;
mod value;

pub(crate) use json::to_protobuf;
pub(crate) use logs::{Sink, decode};
