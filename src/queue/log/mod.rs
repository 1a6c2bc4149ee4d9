//! Segments of frames: their format, their end, and the part that readers may see.

pub(super) mod era;
pub(super) mod extents;
pub(super) mod frame;
pub(super) mod index;
pub(super) mod ledger;
pub(super) mod scan;
pub(super) mod segment;
pub(super) mod survey;
pub(super) mod tail;
pub(super) mod view;
