//! A mutex that a panic elsewhere does not take out of service.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Poisoning is ignored, so that a panic while serving one call leaves the others working.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
