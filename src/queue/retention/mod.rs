//! How much a queue may grow, and which records are deleted for space or for their age.

pub(super) mod expiry;
pub(super) mod room;
pub(super) mod warnings;
