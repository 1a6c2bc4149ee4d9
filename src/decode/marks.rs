//! The metadata that decoding gives a record. It is all static, so that it costs no allocation.

use crate::model::NewRecord;

pub(super) type Meta = &'static [(&'static str, &'static str)];

const PARTIAL: (&str, &str) = ("_partial", "true");
const CONTINUED: (&str, &str) = ("_continued", "true");
const STDOUT: (&str, &str) = ("log.iostream", "stdout");
const STDERR: (&str, &str) = ("log.iostream", "stderr");

/// Marks a record as one whose line goes on.
pub(crate) fn partial(record: NewRecord<'_>) -> NewRecord<'_> {
    match record.meta {
        [] => record.with_meta(of_line(true, false)),
        [CONTINUED] => record.with_meta(of_line(true, true)),
        [STDOUT] => record.with_meta(of_stream(0, true)),
        [STDERR] => record.with_meta(of_stream(1, true)),
        _ => record,
    }
}

#[inline]
pub(super) fn of_line(is_partial: bool, is_continued: bool) -> Meta {
    match (is_partial, is_continued) {
        (false, false) => &[],
        (true, false) => &[PARTIAL],
        (false, true) => &[CONTINUED],
        (true, true) => &[PARTIAL, CONTINUED],
    }
}

pub(super) fn of_stream(stream: usize, is_partial: bool) -> Meta {
    match (stream, is_partial) {
        (0, false) => &[STDOUT],
        (0, true) => &[STDOUT, PARTIAL],
        (_, false) => &[STDERR],
        (_, true) => &[STDERR, PARTIAL],
    }
}
