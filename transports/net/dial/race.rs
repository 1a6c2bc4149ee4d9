//! Connects to whichever address of a name answers first, as RFC 8305 describes.

use std::io;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};

use crate::runtime::timeout;
use crate::transports::net::{Address, Io, Runtime};

/// How long an attempt may take before the next address is tried beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// A slow attempt goes on beside the later ones, and a failed one starts the next at once. If all
/// fail, the error is the last one's. Cancelling it ends every attempt.
pub(crate) async fn connect_to_any(
    runtime: &impl Runtime,
    address: &Address,
) -> io::Result<Box<dyn Io>> {
    if !address.is_name() {
        return runtime.connect(address).await;
    }
    let addresses = runtime.resolve(address).await?;
    let (mut untried, mut attempts) = (addresses.iter(), FuturesUnordered::new());
    let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    loop {
        attempts.extend(untried.next().map(|address| runtime.connect(address)));
        let ended = if untried.as_slice().is_empty() {
            attempts.next().await
        } else {
            let Some(ended) = timeout(runtime, ATTEMPT_DELAY, attempts.next()).await else {
                continue;
            };
            ended
        };
        match ended {
            Some(Ok(io)) => return Ok(io),
            Some(Err(error)) => last_error = error,
            None => return Err(last_error),
        }
    }
}
