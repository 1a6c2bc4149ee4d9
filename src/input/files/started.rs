//! Which arguments a run has begun with, so that `--from-end` skips only once.
//!
//! Bookmarks cannot tell, as they go with their files. Each argument has an empty file instead.

use std::path::PathBuf;

use anyhow::Context;
use sha2::{Digest, Sha256};

use super::patterns::FilePattern;
use super::store::{Store, create, create_durably, failure, sync_path};

pub(super) struct Started {
    folder: PathBuf,
    from_end: bool,
}

impl Started {
    pub(super) fn new(store: &Store, from_end: bool) -> Self {
        Self { folder: store.folder.join("started"), from_end }
    }

    pub(super) fn has(&self, source: &FilePattern) -> anyhow::Result<bool> {
        self.path(source).try_exists().with_context(|| failure(&self.folder))
    }

    pub(super) fn record<'a>(
        &self,
        sources: impl Iterator<Item = &'a FilePattern>,
    ) -> anyhow::Result<()> {
        // These files stay for good, so a job that sends a new path each time must leave none.
        let kept = sources.filter(|source| self.from_end || source.path().is_none());
        let paths: Vec<_> = kept.map(|source| self.path(source)).collect();
        if paths.is_empty() {
            return Ok(());
        }
        create_durably(&self.folder)
            .and_then(|()| paths.iter().try_for_each(|path| create(path).map(drop)))
            .and_then(|()| sync_path(&self.folder))
            .with_context(|| failure(&self.folder))
    }

    fn path(&self, source: &FilePattern) -> PathBuf {
        let digest = Sha256::digest(source.absolute().as_encoded_bytes());
        self.folder.join(digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    }
}
