//! How much a queue may grow, and which segments are deleted when it needs more space.

pub(super) mod room;
pub(super) mod warnings;
