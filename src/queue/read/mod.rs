//! From the disk to a reader.

pub(super) mod budget;
pub(super) mod fetch;
