//! The settings of the file input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::decode::Decoding;
use crate::model::Name;

/// What [`send`](super::send) sends. The fields stand for the options of `ackline send`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FilesConfig {
    /// Files, pipes or patterns. With none, it is standard input.
    pub files: Vec<PathBuf>,
    /// Patterns of files to leave out. One with no slash is for a file's name in any directory.
    pub exclude: Vec<PathBuf>,
    /// Patterns of rotated files that are moved away from their logs.
    pub rotated: Vec<PathBuf>,
    /// The queue to send to.
    pub queue: Option<Name>,
    /// Metadata for every record.
    pub meta: BTreeMap<String, String>,
    /// How bytes become records.
    pub decoding: Decoding,
    /// Keep sending new lines and new files.
    pub follow: bool,
    /// Skip what the files hold now, unless an earlier run was given the same pattern.
    pub from_end: bool,
    /// Forget what earlier runs have sent of these files.
    pub again: bool,
    /// Where to note how far each file is sent.
    pub state_dir: Option<PathBuf>,
}
