//! A dead letter: the record that a forwarder or a group has set aside, with keys that say whose it
//! was and why.

use std::sync::Arc;

use super::{MAX_SESSION_META_BYTES, NewRecord, Origin, Page, Record, Row, Span};

const PREFIX: &str = "_dead_letter_";
const QUEUE: &str = "_dead_letter_queue";
const CONSUMER: &str = "_dead_letter_consumer";
const OFFSET: &str = "_dead_letter_offset";
const SESSION: &str = "_dead_letter_session";
const SEQ_NO: &str = "_dead_letter_seq_no";

/// Which entry a letter is about, and who has set it aside.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LetterHead<'a> {
    pub(crate) queue: &'a str,
    pub(crate) consumer: &'a str,
    pub(crate) offset: u64,
}

/// The metadata of a letter that is about to be stored.
pub(crate) struct Letter<'a> {
    /// It is stored as its session's, so that a record at the limit of size or keys has room for it.
    pub(crate) shared: Vec<(&'a str, String)>,
    own: Vec<(&'a str, &'a str)>,
}

impl<'a> LetterHead<'a> {
    /// `None` for a record that is no letter.
    pub(crate) fn of(letter: &'a Record) -> Option<Self> {
        let (queue, consumer) = (letter.meta_value(QUEUE)?, letter.meta_value(CONSUMER)?);
        Some(Self { queue, consumer, offset: letter.meta_value(OFFSET)?.parse().ok()? })
    }
}

impl<'a> Letter<'a> {
    pub(crate) fn new(head: LetterHead<'_>, reason: &str, attempts: Option<u32>) -> Self {
        let mut shared = vec![
            ("_dead_letter_reason", reason.into()),
            (QUEUE, head.queue.into()),
            (CONSUMER, head.consumer.into()),
            (OFFSET, head.offset.to_string()),
        ];
        shared.extend(attempts.map(|count| ("_dead_letter_attempts", count.to_string())));
        Self { shared, own: Vec::new() }
    }

    /// Adds the metadata of `record`. What its session had stays shared, as far as that has room.
    pub(crate) fn about(mut self, record: &'a Record) -> Self {
        self.shared.push((SESSION, record.session_id().into()));
        self.shared.push((SEQ_NO, record.seq_no().to_string()));
        let used: usize = self.shared.iter().map(|(key, value)| key.len() + value.len()).sum();
        let mut room = MAX_SESSION_META_BYTES.saturating_sub(used);
        self.own.extend(record.own_meta().filter(is_original));
        for (key, value) in record.inherited_meta().filter(is_original) {
            match room.checked_sub(key.len() + value.len()) {
                Some(left) => {
                    room = left;
                    self.shared.push((key, value.into()));
                }
                None => self.own.push((key, value)),
            }
        }
        self
    }

    /// The payload and the time of `record`, with the metadata that is not shared.
    pub(crate) fn body<'r>(&'r self, record: &'r Record) -> NewRecord<'r> {
        NewRecord::new(record.payload()).with_timestamp(record.timestamp()).with_meta(&self.own)
    }

    /// The record that `letter` was made of, at `offset`.
    pub(crate) fn original(letter: &Record, offset: u64) -> Record {
        let (page, mut body) = (letter.page(), Vec::new());
        let mut add = |bytes: &[u8]| {
            let start = body.len() as u32;
            body.extend_from_slice(bytes);
            Span { start, end: body.len() as u32 }
        };
        let text = letter.payload_bytes();
        let own = letter.own_meta().filter(is_original);
        let labels =
            Vec::from_iter(own.map(|(key, value)| (add(key.as_bytes()), add(value.as_bytes()))));
        let row = Row {
            seq_no: letter.meta_value(SEQ_NO).and_then(|text| text.parse().ok()).unwrap_or(0),
            timestamp: letter.timestamp(),
            payload: Span { start: 0, end: text.len() as u32 },
            labels: Span { start: 0, end: labels.len() as u32 },
        };
        let origin = Arc::new(Origin {
            session_id: letter.meta_value(SESSION).unwrap_or_default().into(),
            meta: page.origin.meta.iter().filter(|it| !it.0.starts_with(PREFIX)).cloned().collect(),
        });
        let (received_at, body, rows) = (page.received_at, body.into(), vec![row]);
        Record::new(
            Arc::new(Page { first_offset: offset, received_at, origin, text, body, rows, labels }),
            0,
        )
    }
}

fn is_original((key, _): &(&str, &str)) -> bool {
    !key.starts_with(PREFIX)
}
