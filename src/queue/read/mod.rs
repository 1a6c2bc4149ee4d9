//! From the disk to a reader.

pub(super) mod budget;
pub(super) mod fetch;
pub(super) mod filter;
mod scan;
pub(super) mod search;
pub(super) mod serve;
pub(super) mod walk;
