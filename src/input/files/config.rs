//! The settings of the file input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::model::Name;

/// What [`send`](super::send) sends. Each field is the option of `ackline send` with that name.
#[derive(Clone, Debug, Default)]
pub struct FilesConfig {
    /// Files, pipes or patterns. With none, it is standard input.
    pub files: Vec<PathBuf>,
    /// The queue to send to.
    pub queue: Option<Name>,
    /// Metadata for every record.
    pub meta: BTreeMap<String, String>,
    /// Keep sending new lines and new files.
    pub follow: bool,
    /// Skip what the files hold now, unless an earlier run was given the same pattern.
    pub from_end: bool,
    /// Forget what earlier runs have sent of these files.
    pub again: bool,
    /// Where to note how far each file is sent.
    pub state_dir: Option<PathBuf>,
}
