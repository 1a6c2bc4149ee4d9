//! Where logs are kept between runs, so that a model can stand in for the state directory.

use std::path::Path;

use super::hub::Hub;
use super::log::Log;

/// Each log is named by its path.
pub(super) trait State {
    fn load(&mut self, hub: &Hub) -> anyhow::Result<Vec<Log>>;
    /// False if another process has the log.
    fn claim(&mut self, path: &Path) -> anyhow::Result<bool>;
    fn release(&mut self, path: &Path);
    /// A log that is claimed, as its last owner has left it.
    fn reload(&mut self, path: &Path) -> anyhow::Result<Option<Log>>;
    /// What is saved survives a kill, and after `sync` a loss of power.
    fn save(&mut self, log: &Log) -> anyhow::Result<()>;
    fn sync(&mut self, path: &Path) -> anyhow::Result<()>;
    /// Syncs all at once, if that is cheaper than syncing this many one by one.
    fn sync_if_many(&mut self, count: usize) -> anyhow::Result<()>;
    /// Whether an earlier run has looked at the files of this argument. `is_known` if it matches a
    /// stored log.
    fn has_begun(&self, argument: usize, is_known: bool) -> bool;
    /// Syncs all, and notes that this run's arguments have begun.
    fn begin(&mut self) -> anyhow::Result<()>;
}
