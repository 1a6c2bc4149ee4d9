//! Rewrites closed segments as packs: compressed blocks, with an index.

pub(super) mod backlog;
mod blocks;
pub(super) mod write;
