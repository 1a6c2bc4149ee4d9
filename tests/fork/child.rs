//! A real `fork`.
#![allow(unsafe_code, reason = "std has no fork")]

use std::panic::{AssertUnwindSafe, catch_unwind};

/// A child that hangs is ended by its own alarm, so that it never outlives the test.
const HANG_SECONDS: u32 = 20;

#[must_use]
pub(crate) struct Child(libc::pid_t);

/// Returns `None` in the child, which must then call [`finish`].
pub(crate) fn split() -> Option<Child> {
    // SAFETY: the test has its process to itself, and the child uses only what is meant to
    // survive a fork: the allocator, and the code under test.
    match unsafe { libc::fork() } {
        -1 => panic!("cannot fork: {}", std::io::Error::last_os_error()),
        0 => {
            // SAFETY: it only sets a timer.
            unsafe { libc::alarm(HANG_SECONDS) };
            None
        }
        pid => Some(Child(pid)),
    }
}

/// Ends the child after `body`, without returning to the test harness.
pub(crate) fn finish(body: impl FnOnce()) -> ! {
    let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
    // SAFETY: it runs no destructor or exit handler.
    unsafe { libc::_exit(failed.into()) }
}

pub(crate) fn fork(body: impl FnOnce()) -> Child {
    split().unwrap_or_else(|| finish(body))
}

impl Child {
    pub(crate) fn succeeds(self) {
        let mut status = 0;
        // SAFETY: the pointer is to a live integer.
        assert_eq!(unsafe { libc::waitpid(self.0, &raw mut status, 0) }, self.0);
        assert_ne!(libc::WTERMSIG(status), libc::SIGALRM, "the child hangs");
        assert_eq!(status, 0, "the child failed");
    }
}
