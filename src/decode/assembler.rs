//! Makes records of lines: it joins a container's pieces, and then the lines that belong together.
//!
//! What a stream holds depends only on its own lines from the first held one on, and on lines that
//! do not parse. That is why one position for each stream is enough to rebuild it.

use std::collections::VecDeque;

use super::container::{Output, parse_cri, parse_docker};
use super::marks::{self, Meta};
use super::settings::{Decoding, Format, Join, SLOTS};
use super::splitter::{Ending, Line, MAX_LINE_BYTES};
use super::traces::Trace;
use crate::model::NewRecord;

/// A line that would take a record above this starts the next one.
const MAX_JOINED_BYTES: usize = 1 << 20;

// Each reason to emit a record has its own slots, in the order in which they can occur at one
// position. So a record's seq_no does not depend on which others a pass emits. Slot 15 stays free.
/// Two slots, for joined records that make way for something that cannot join them.
const SLOT_INTERRUPTED: u64 = 0;
const SLOT_TOO_LONG: u64 = 2;
const SLOT_LINE: u64 = 3;
/// Two slots.
pub(super) const SLOT_FLUSHED_JOINED: u64 = 4;
/// Two slots.
pub(super) const SLOT_FLUSHED_PIECES: u64 = 6;

pub(super) struct Assembler {
    format: Format,
    join: Join,
    /// Plain lines all belong to the first.
    streams: [Stream; 2],
    ready: VecDeque<(NewRecord<'static>, u64)>,
    unparsed: u64,
}

#[derive(Default)]
struct Stream {
    /// Its lines before this position are in records of an earlier pass.
    from: u64,
    /// Whole lines that more may join.
    joined: Option<Text>,
    trace: Trace,
    /// The line after those, which lacks its end.
    pieces: Option<Text>,
}

struct Text {
    bytes: Vec<u8>,
    timestamp: Option<u64>,
    start: u64,
    end: u64,
}

impl Assembler {
    pub(super) fn new(decoding: &Decoding, from: [u64; 2]) -> Self {
        let streams = from.map(|from| Stream { from, ..Stream::default() });
        let (format, join) = (decoding.format, decoding.join.clone());
        Self { format, join, streams, ready: VecDeque::new(), unparsed: 0 }
    }

    pub(super) fn push(&mut self, line: &Line, text: &[u8]) {
        let is_whole = !line.is_continued && line.ending != Ending::Cut;
        let output = match self.format {
            _ if !is_whole => None,
            Format::Lines => return self.join_line(0, Text::of(line, text, None)),
            Format::Cri => parse_cri(text, line.ending == Ending::CrLf),
            Format::Docker => parse_docker(text),
        };
        match output {
            Some(output) => self.add_output(line, output),
            None => self.keep_as_it_is(line, text),
        }
    }

    /// The next record, and its seq_no.
    pub(super) fn pop(&mut self) -> Option<(NewRecord<'static>, u64)> {
        self.ready.pop_front()
    }

    pub(super) fn flush_joined(&mut self, position: u64) {
        self.emit_all_joined(position, SLOT_FLUSHED_JOINED);
    }

    pub(super) fn flush_pieces(&mut self, position: u64) {
        for (stream, slot) in
            self.oldest_first(|it| &it.pieces).into_iter().zip(SLOT_FLUSHED_PIECES..)
        {
            self.emit_pieces(stream, position, slot);
        }
    }

    /// For each stream, where what it holds begins, or else `position`.
    pub(super) fn starts(&self, position: u64) -> [u64; 2] {
        let starts = self.streams.each_ref().map(|stream| {
            let held = stream.joined.as_ref().or(stream.pieces.as_ref());
            held.map_or(position.max(stream.from), |text| text.start)
        });
        if self.format == Format::Lines { [starts[0]; 2] } else { starts }
    }

    pub(super) fn holds_joined(&self) -> bool {
        self.streams.iter().any(|stream| stream.joined.is_some())
    }

    pub(super) fn holds_pieces(&self) -> bool {
        self.streams.iter().any(|stream| stream.pieces.is_some())
    }

    pub(super) fn take_unparsed(&mut self) -> u64 {
        std::mem::take(&mut self.unparsed)
    }

    fn add_output(&mut self, line: &Line, output: Output<'_>) {
        let Output { stream, timestamp, text, ends_line } = output;
        if line.end <= self.streams[stream].from {
            return;
        }
        let held = self.streams[stream].pieces.as_ref();
        if held.is_some_and(|held| held.bytes.len() + text.len() > MAX_LINE_BYTES) {
            self.emit_joined(stream, line.end, SLOT_INTERRUPTED);
            self.emit_pieces(stream, line.end, SLOT_TOO_LONG);
        }
        let so_far = match self.streams[stream].pieces.take() {
            Some(mut held) => {
                held.bytes.extend_from_slice(&text);
                Text { end: line.end, ..held }
            }
            None => Text::of(line, text, Some(timestamp)),
        };
        if ends_line {
            self.join_line(stream, so_far);
        } else {
            self.streams[stream].pieces = Some(so_far);
        }
    }

    fn join_line(&mut self, stream: usize, line: Text) {
        let Stream { joined, trace, .. } = &mut self.streams[stream];
        let next = match &self.join {
            Join::Nothing => {
                let position = line.end;
                return self.emit(line, marks::of_stream(stream, false), position, SLOT_LINE);
            }
            Join::Traces => {
                joined.as_ref().and_then(|held| trace.followed_by(&held.bytes, &line.bytes))
            }
            Join::RecordStart(pattern) => (!pattern.is_match(&line.bytes)).then_some(*trace),
        };
        if let (Some(held), Some(next)) = (joined, next)
            && held.bytes.len() + line.bytes.len() < MAX_JOINED_BYTES
        {
            held.bytes.push(b'\n');
            held.bytes.extend(line.bytes);
            (held.end, *trace) = (line.end, next);
            return;
        }
        if matches!(self.join, Join::Traces) {
            *trace = Trace::starting_with(&line.bytes);
        }
        self.emit_joined(stream, line.end, SLOT_LINE);
        self.streams[stream].joined = Some(line);
    }

    /// For a line that does not parse, and for a part of a line.
    fn keep_as_it_is(&mut self, line: &Line, text: &[u8]) {
        if self.streams.iter().any(|stream| line.end <= stream.from) {
            return;
        }
        self.unparsed += u64::from(self.format != Format::Lines && !line.is_continued);
        self.emit_all_joined(line.end, SLOT_INTERRUPTED);
        let meta = marks::of_line(line.ending == Ending::Cut, line.is_continued);
        self.emit(Text::of(line, text, None), meta, line.end, SLOT_LINE);
    }

    fn emit_all_joined(&mut self, position: u64, first_slot: u64) {
        for (stream, slot) in self.oldest_first(|it| &it.joined).into_iter().zip(first_slot..) {
            self.emit_joined(stream, position, slot);
        }
    }

    fn emit_joined(&mut self, stream: usize, position: u64, slot: u64) {
        if let Some(text) = self.streams[stream].joined.take() {
            let meta =
                if self.format == Format::Lines { &[] } else { marks::of_stream(stream, false) };
            self.emit(text, meta, position, slot);
        }
    }

    fn emit_pieces(&mut self, stream: usize, position: u64, slot: u64) {
        if let Some(text) = self.streams[stream].pieces.take() {
            self.emit(text, marks::of_stream(stream, true), position, slot);
        }
    }

    fn emit(&mut self, text: Text, meta: Meta, position: u64, slot: u64) {
        let seq_no = if self.format == Format::Lines { text.end } else { position * SLOTS + slot };
        let record = NewRecord { payload: text.bytes.into(), timestamp: text.timestamp, meta };
        self.ready.push_back((record, seq_no));
    }

    fn oldest_first(&self, held: fn(&Stream) -> &Option<Text>) -> [usize; 2] {
        let [first, second] =
            self.streams.each_ref().map(|it| held(it).as_ref().map(|text| text.start));
        if first <= second { [0, 1] } else { [1, 0] }
    }
}

impl Text {
    fn of(line: &Line, bytes: impl Into<Vec<u8>>, timestamp: Option<u64>) -> Self {
        Self { bytes: bytes.into(), timestamp, start: line.start, end: line.end }
    }
}
