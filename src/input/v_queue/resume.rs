//! Finds where earlier imports stopped, by reading the target beside the source.
//!
//! The agent's `last_seq_no` is not enough: it is forgotten with the session, and it cannot tell
//! one installation's queue from another's of the same name.

use anyhow::{bail, ensure};
use futures::TryStreamExt;
use memchr::memmem;

use super::items::Items;
use super::part::Item;
use super::place::Place;
use super::report::Report;
use crate::model::{Entry, GapCause};
use crate::queue::{REDACTED, Reader};

struct Comparison<'a, 'b> {
    source: &'a mut Items<'b>,
    report: &'a Report,
    /// The target has lost entries since the last imported record that it showed.
    is_blind: bool,
    has_matched: bool,
    /// A rule may have left out any record.
    has_drop_rules: bool,
    /// The first and last of the source's records that the target was not seen to hold.
    absent: Option<(Place, Place)>,
    /// The last item that could not be read, from its start to its end.
    unreadable: std::ops::Range<Place>,
}

/// Moves `source` past all that has been imported. `remembered` is the agent's `last_seq_no`.
pub(super) async fn skip_imported(
    source: &mut Items<'_>,
    target: Reader,
    remembered: Option<Place>,
    has_drop_rules: bool,
    is_trusted: bool,
    report: &Report,
) -> anyhow::Result<()> {
    let mut comparison = Comparison {
        source,
        report,
        is_blind: target.position() > 0,
        has_matched: false,
        has_drop_rules,
        absent: None,
        unreadable: Default::default(),
    };
    let (mut target, mut last) = (target.up_to_present(), None);
    while let Some(entry) = target.try_next().await? {
        let record = match entry {
            Entry::Record(record) => record,
            Entry::Gap(gap) => {
                comparison.is_blind |= gap.cause != GapCause::Upstream;
                continue;
            }
        };
        if let Some(place) = Place::of(&record) {
            comparison.check(place, record.payload())?;
            last = Some(place);
        }
    }
    ensure!(
        is_trusted || remembered.is_some() || !comparison.is_blind,
        "the target has deleted or lost records, and the agent remembers no import into it, so \
         these may have been imported before; --trust sends them all the same"
    );
    let are_all_dropped = has_drop_rules && last.is_none() && !comparison.is_blind;
    ensure!(
        is_trusted || comparison.has_matched || are_all_dropped || last.or(remembered).is_none(),
        "none of the records imported before is left on both sides, so they may be another \
         installation's; --trust goes on after them, and --rename chooses another queue"
    );
    if let Some(place) = remembered.filter(|_| remembered > last) {
        comparison.advance_to(place)?;
    }
    comparison.report_absent();
    Ok(())
}

impl Comparison<'_, '_> {
    fn check(&mut self, place: Place, payload: &[u8]) -> anyhow::Result<()> {
        match self.advance_to(place)?.map(|item| item.content) {
            Some(Ok(own)) if is_stored_form(&own.bytes, payload) => {
                self.has_matched = true;
                self.report_absent();
            }
            Some(Err(_)) => {}
            None if self.unreadable.contains(&place) || self.was_deleted(place.part) => {}
            _ => bail!(
                "the target holds an imported record ({place}) that this directory does not: it \
                 is another installation's, or this is an older copy; --rename chooses another queue"
            ),
        }
        if self.is_blind {
            (self.is_blind, self.absent) = (false, None);
        }
        Ok(())
    }

    /// Passes the items before `place`, and returns the one at it.
    fn advance_to(&mut self, place: Place) -> anyhow::Result<Option<Item>> {
        while let Some(item) = self.source.next_through(place)? {
            self.report.progress(item.end - item.place.position);
            if item.content.is_err() {
                self.unreadable = item.place..Place { position: item.end, ..item.place };
            }
            match item.content {
                _ if item.place == place => return Ok(Some(item)),
                // Said again, as the run that left it out may have been killed before anyone saw.
                Err(fault) => self.report.left_out(item.place, fault),
                Ok(_) => self.absent.get_or_insert((item.place, item.place)).1 = item.place,
            }
        }
        Ok(None)
    }

    fn was_deleted(&self, part: u32) -> bool {
        let files = self.source.files();
        files.is_sealed(part) && !files.parts.contains(&part)
    }

    fn report_absent(&mut self) {
        if let Some((first, last)) =
            self.absent.take().filter(|_| !self.is_blind && !self.has_drop_rules)
        {
            let cause = format_args!(
                "an earlier import left out the records from here through {last}, and they \
                 cannot be put in behind later ones"
            );
            self.report.left_out(first, cause);
        }
    }
}

/// Whether `stored` is `source`, apart from what the target has redacted.
fn is_stored_form(source: &[u8], stored: &[u8]) -> bool {
    let is_redacted = || {
        let mut marks = memmem::find_iter(stored, REDACTED);
        let first = marks.next()?;
        let (mut rest, mut from) = (source.strip_prefix(&stored[..first])?, first + REDACTED.len());
        for mark in marks {
            rest = &rest[memmem::find(rest, &stored[from..mark])? + mark - from..];
            from = mark + REDACTED.len();
        }
        Some(rest.ends_with(&stored[from..]))
    };
    source == stored || is_redacted() == Some(true)
}
