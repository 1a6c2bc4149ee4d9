//! The limit on open files, which is often 1,024 until a process asks for more.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Returns how many the process may have open, counting no further than `most`.
pub(crate) fn raise_descriptor_limit(most: u64) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [current, wanted] = [current, maximum].map(|limit| limit.unwrap_or(u64::MAX).min(most));
    let raised = Rlimit { current: Some(wanted), maximum };
    let is_raised = current < wanted && setrlimit(Resource::Nofile, raised).is_ok();
    (if is_raised { wanted } else { current }) as usize
}
