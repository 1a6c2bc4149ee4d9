//! The settings of an import.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};

use super::layout::{self, Listing, QueueFiles};
use crate::model::Name;

/// What [`import`](super::import) carries over. Each field is the option of `ackline import` with
/// that name.
#[derive(Clone, Debug, Default)]
pub struct ImportConfig {
    /// The v_queue directory, which is never written to.
    pub dir: PathBuf,
    /// Keep up with live writers and consumers.
    pub follow: bool,
    /// Only these queues, by their old names. With none, all.
    pub queue: Vec<String>,
    /// New names for queues and consumers.
    pub rename: Vec<(String, Name)>,
    /// Leave out records that are too large or cannot be decompressed.
    pub keep_going: bool,
    /// Go on where deleted records make it impossible to check what was imported before.
    pub trust: bool,
}

impl ImportConfig {
    /// Lists the directory, and checks that it has all that is named.
    pub(super) fn list(&self) -> anyhow::Result<Listing> {
        let listing = layout::list(&self.dir)?;
        ensure!(!listing.is_empty(), "{} holds no v_queue queue", self.dir.display());
        if let Some(name) = self.queue.iter().find(|&name| !listing.contains_key(name)) {
            bail!("{} holds no queue {name:?}", self.dir.display());
        }
        let is_known = |old: &String| {
            listing.contains_key(old) || listing.values().any(|files| files.consumers.contains(old))
        };
        if let Some((old, _)) = self.rename.iter().find(|(old, _)| !is_known(old)) {
            bail!("--rename: {} holds no queue or consumer {old:?}", self.dir.display());
        }
        Ok(listing)
    }

    pub(super) fn wants(&self, files: &QueueFiles) -> bool {
        self.queue.is_empty() || self.queue.contains(&files.name)
    }

    /// The name that a queue or consumer gets, unless that is `taken`.
    pub(super) fn new_name(&self, old: &str, taken: &mut BTreeSet<Name>) -> anyhow::Result<Name> {
        let name = match self.rename.iter().rfind(|rename| rename.0 == old) {
            Some((_, name)) => name.clone(),
            None => {
                Name::new(old).map_err(|error| anyhow!("{error}; --rename gives it another"))?
            }
        };
        ensure!(taken.insert(name.clone()), "{old:?} and another would both be named {name}");
        Ok(name)
    }
}
