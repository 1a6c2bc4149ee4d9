//! The generated messages, with which a test plays either side.

use bytes::Bytes;
use prost::Message;

pub(crate) use generated::*;

#[allow(unreachable_pub)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/n_unified_agent_proto.rs"));
}

pub(crate) fn hello(id: &str, accept: Option<u32>, proof: &[u8]) -> Initialize {
    let session_binding_proof = Bytes::copy_from_slice(proof);
    Initialize {
        session_id: id.into(),
        accept_protocol_version: accept,
        session_binding_proof,
        ..Default::default()
    }
}

/// The payloads are `r1`, `r2` and so on, by number.
pub(crate) fn batch(seq_no: &[u64]) -> DataBatch {
    let payload = seq_no.iter().map(|number| format!("r{number}").into()).collect();
    DataBatch { seq_no: seq_no.into(), payload, ..Default::default() }
}

impl From<Initialize> for Bytes {
    fn from(hello: Initialize) -> Self {
        Request { request: Some(request::Request::Initialize(hello)) }.encode_to_vec().into()
    }
}

impl From<DataBatch> for Bytes {
    fn from(batch: DataBatch) -> Self {
        Request { request: Some(request::Request::DataBatch(batch)) }.encode_to_vec().into()
    }
}

impl From<response::Response> for Bytes {
    fn from(response: response::Response) -> Self {
        Response { response: Some(response) }.encode_to_vec().into()
    }
}
