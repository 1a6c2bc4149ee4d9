//! How much a queue may grow, and what goes when that is too little.

pub(super) mod room;
pub(super) mod warnings;
