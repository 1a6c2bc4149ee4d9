//! What the transfers of all queues share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use super::ImportConfig;
use super::layout::{self, Listing};
use crate::client::Client;
use crate::input::Target;
use crate::input::stall::LOOK_INTERVAL;
use crate::runtime::sleep_for;

pub(super) struct Run<'a> {
    pub(super) config: &'a ImportConfig,
    pub(super) target: Target,
    pub(super) client: Client,
    pub(super) is_following: Cell<bool>,
    /// The last one, and when it was made.
    listing: RefCell<Option<(Instant, Rc<Listing>)>>,
}

impl<'a> Run<'a> {
    pub(super) fn new(config: &'a ImportConfig, target: Target) -> Self {
        let client = Client::new(target.transport.clone(), target.clock.clone());
        let client = client.with_secret(target.secret.clone().unwrap_or_default()).waiting();
        Self {
            config,
            target,
            client,
            is_following: Cell::new(config.follow),
            listing: RefCell::default(),
        }
    }

    /// Queues that are followed share a recent listing. A last round needs a new one.
    pub(super) fn listing(&self) -> anyhow::Result<Rc<Listing>> {
        let mut last = self.listing.borrow_mut();
        if let Some((at, listing)) = &*last
            && self.is_following.get()
            && at.elapsed() < LOOK_INTERVAL
        {
            return Ok(listing.clone());
        }
        Ok(last.insert((Instant::now(), layout::list(&self.config.dir)?.into())).1.clone())
    }

    pub(super) async fn tick(&self) {
        sleep_for(&*self.target.clock, LOOK_INTERVAL).await;
    }
}
