//! A transport stops polling a call whose client reads no responses. Memory or room that the call
//! holds then would be lost to all others, so a timer from outside lets the call give it up.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::Stream;

use crate::model::Status;
use crate::queue::Storage;
use crate::runtime::{Clock, Lock};

/// The responses of a call that may hold what others need.
pub(super) trait Responses: Send + 'static {
    /// How often `while_unread` is called.
    const CHECK_INTERVAL: Duration;

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Status>>>;

    fn holds_resources(&self) -> bool;

    /// The transport has taken no response for this long.
    fn while_unread(&mut self, elapsed: Duration);
}

pub(super) struct Watched<R> {
    storage: Storage,
    clock: Arc<dyn Clock>,
    state: Arc<Lock<State<R>>>,
}

struct State<R> {
    responses: R,
    /// When it last gave a response, if it has not been polled since.
    unread_since: Option<Instant>,
    is_check_booked: bool,
}

impl<R: Responses> Watched<R> {
    pub(super) fn new(storage: &Storage, clock: &Arc<dyn Clock>, responses: R) -> Self {
        let state = State { responses, unread_since: None, is_check_booked: false };
        Self { storage: storage.clone(), clock: clock.clone(), state: Arc::new(Lock::new(state)) }
    }
}

impl<R: Responses> Stream for Watched<R> {
    type Item = Result<Bytes, Status>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut state = self.state.lock();
        let response = state.responses.poll_response(cx);
        let clock = &self.clock;
        state.unread_since =
            (response.is_ready() && state.responses.holds_resources()).then(|| clock.now());
        book_check(&self.storage, clock, &self.state, &mut state);
        response
    }
}

/// The timer keeps neither the call nor the agent alive.
fn book_check<R: Responses>(
    storage: &Storage,
    clock: &Arc<dyn Clock>,
    shared: &Arc<Lock<State<R>>>,
    state: &mut State<R>,
) {
    if state.unread_since.is_none() || std::mem::replace(&mut state.is_check_booked, true) {
        return;
    }
    let (weak, own_storage, clock) = (Arc::downgrade(shared), storage.clone(), clock.clone());
    let check = move || {
        let Some(shared) = weak.upgrade() else { return };
        let state = &mut *shared.lock();
        let elapsed = state.unread_since.map(|since| clock.now() - since);
        if let Some(elapsed) = elapsed.filter(|&elapsed| elapsed >= R::CHECK_INTERVAL) {
            state.responses.while_unread(elapsed);
        }
        state.unread_since.take_if(|_| !state.responses.holds_resources());
        state.is_check_booked = false;
        book_check(&own_storage, &clock, &shared, state);
    };
    storage.run_after(R::CHECK_INTERVAL, Box::new(check));
}
