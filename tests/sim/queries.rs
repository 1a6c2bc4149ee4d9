//! Queries beside the producers, which check that they get each match that is known, or a gap.

use std::collections::BTreeSet;
use std::sync::Arc;

use ackline::{Client, Entry, GapCause, Query};
use futures::TryStreamExt;

use crate::oracle::{Stored, expected};
use crate::run::Run;

pub(crate) async fn ask(run: Arc<Run>) {
    let world = &run.world;
    let client = Client::new(run.node.network.clone(), world.clock.clone()).waiting();
    loop {
        world.pause(100 * run.pace_ms + 20_000).await;
        let (since, wants_label) = (world.pick(..), world.percent(50));
        let meta = Vec::from_iter(wants_label.then(|| ("a".into(), "1".into())));
        let tail = world.percent(40).then(|| world.pick(1..5));
        let query = Query { since: Some(since), meta, tail, ..Query::default() };
        let is_match = |stored: &Stored| {
            let Stored::Record { source, number, .. } = *stored else { return false };
            let record = expected(source, number);
            record.timestamp >= since && (!wants_label || record.meta == [("a", "1")])
        };

        let reader = client.query("default", query).await.unwrap();
        let mut offsets = reader.position()..reader.end_at_open();
        let entries: Vec<_> = reader.try_collect().await.unwrap();
        let (mut answered, mut records, mut seen) = (BTreeSet::new(), 0, run.seen.lock().unwrap());
        for entry in &entries {
            // A query holds nothing, so retention may overtake it.
            if !matches!(entry, Entry::Gap(gap) if gap.cause == GapCause::Dropped) {
                seen.note(entry);
            }
            let first = if let Entry::Gap(gap) = entry { gap.from } else { entry.offset() };
            assert!(answered.last() < Some(&first) && first < offsets.end);
            answered.extend(first..=entry.offset());
            if let Entry::Record(_) = entry {
                assert!(is_match(&seen.stored[&first]), "{entry:?} does not match");
                records += 1;
            }
        }
        assert!(
            tail.is_none_or(|tail| records <= tail) || entries.len() as u64 > records,
            "{tail:?} of {offsets:?} gave {answered:?}"
        );
        if tail.is_some_and(|tail| records >= tail || entries.len() as u64 > records) {
            offsets.start = entries[0].offset();
        }
        for (offset, stored) in seen.stored.range(offsets) {
            assert!(!is_match(stored) || answered.contains(offset), "a query missed {offset}");
        }
    }
}
