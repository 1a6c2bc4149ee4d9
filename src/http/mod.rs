//! The HTTP API.

pub(crate) mod json;
