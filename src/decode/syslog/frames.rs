//! Cuts a stream into frames, however its bytes arrive.

use memchr::memchr2;

/// The most that RELP and RFC 6587 allow.
const MAX_DIGITS: usize = 9;
const MAX_COMMAND_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Framing {
    /// Each message follows its length, or ends with a newline or a NUL.
    Plain,
    Relp,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Frame<'a> {
    Message(&'a [u8]),
    /// A message above the limit, whose bytes are skipped.
    Oversized,
    /// One of RELP's other commands.
    Command(&'a [u8]),
    /// This is not RELP, and nothing after it can be trusted.
    Broken,
}

pub(crate) struct Framer {
    framing: Framing,
    limit: usize,
    state: State,
    /// The last message came with its length.
    was_counted: bool,
}

enum State {
    /// This many bytes of the next frame are known to have no line end.
    Reading(usize),
    SkippingBytes(usize),
    SkippingLine,
}

/// What stands at the start of some bytes.
enum Start<T> {
    /// It, and how many bytes it has.
    Found(T, usize),
    Incomplete,
    Other,
}

impl Framer {
    pub(crate) fn new(framing: Framing, limit: usize) -> Self {
        Self { framing, limit, state: State::Reading(0), was_counted: false }
    }

    /// Takes a frame from `input`, with its number under RELP. After `None`, what is left must come
    /// again, with more behind it.
    #[inline]
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<(Frame<'a>, usize)> {
        let searched = match self.state {
            State::Reading(searched) => searched,
            State::SkippingBytes(count) => {
                let skipped = count.min(input.len());
                (self.state, *input) = (State::SkippingBytes(count - skipped), &input[skipped..]);
                (skipped == count).then_some(0)?
            }
            State::SkippingLine => {
                let end = memchr2(b'\n', 0, input);
                *input = &input[end.unwrap_or(input.len())..];
                end.map(|_| 0)?
            }
        };
        self.state = State::Reading(0);
        while let [b'\n' | b'\r' | 0, rest @ ..] = input {
            *input = rest;
        }
        if self.framing == Framing::Relp {
            return self.relp(input);
        }
        match number(input) {
            // A line can begin with a number too.
            Start::Found(len @ 1.., digits)
                if input[digits] == b' '
                    && (self.was_counted || has_priority(&input[digits + 1..])?) =>
            {
                self.was_counted = true;
                return Some((self.counted(input, digits + 1, len)?, 0));
            }
            Start::Incomplete => return None,
            _ => {}
        }
        self.was_counted = false;
        Some((self.line(input, searched)?, 0))
    }

    fn line<'a>(&mut self, input: &mut &'a [u8], searched: usize) -> Option<Frame<'a>> {
        let end = memchr2(b'\n', 0, &input[searched..]).map(|end| searched + end);
        if end.unwrap_or(input.len()) > self.limit {
            self.state = State::SkippingLine;
            return Some(Frame::Oversized);
        }
        let Some(end) = end else {
            self.state = State::Reading(input.len());
            return None;
        };
        let (line, rest) = input.split_at(end);
        *input = rest;
        Some(Frame::Message(line))
    }

    fn counted<'a>(&mut self, input: &mut &'a [u8], start: usize, len: usize) -> Option<Frame<'a>> {
        if len > self.limit {
            self.state = State::SkippingBytes(start + len);
            return Some(Frame::Oversized);
        }
        let (frame, rest) = input.split_at_checked(start + len)?;
        *input = rest;
        Some(Frame::Message(&frame[start..]))
    }

    /// `NUMBER COMMAND LENGTH DATA`, or without the data and its space if the length is 0.
    fn relp<'a>(&mut self, input: &mut &'a [u8]) -> Option<(Frame<'a>, usize)> {
        let mut at = 0;
        macro_rules! word {
            ($parse:ident) => {
                match $parse(&input[at..]) {
                    Start::Found(word, len) if matches!(input[at + len], b' ' | b'\n') => {
                        at += len + 1;
                        word
                    }
                    Start::Incomplete => return None,
                    _ => return Some((Frame::Broken, 0)),
                }
            };
        }
        let (transaction, command, len) = (word!(number), word!(letters), word!(number));
        let frame = self.counted(input, at, len)?;
        Some((if command == b"syslog" { frame } else { Frame::Command(command) }, transaction))
    }
}

/// `None` if it is too early to say.
fn has_priority(input: &[u8]) -> Option<bool> {
    let (first, rest) = input.split_first()?;
    match number(rest) {
        _ if *first != b'<' => Some(false),
        Start::Found(_, digits) => Some(digits <= 3 && rest[digits] == b'>'),
        Start::Incomplete => None,
        Start::Other => Some(false),
    }
}

#[inline]
fn number(input: &[u8]) -> Start<usize> {
    match run_of(input, u8::is_ascii_digit, MAX_DIGITS) {
        Start::Found(digits, len) => Start::Found(
            digits.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0')),
            len,
        ),
        Start::Incomplete => Start::Incomplete,
        Start::Other => Start::Other,
    }
}

fn letters(input: &[u8]) -> Start<&[u8]> {
    run_of(input, u8::is_ascii_alphabetic, MAX_COMMAND_BYTES)
}

/// It is found only once the byte after it has come.
#[inline]
fn run_of(input: &[u8], belongs: fn(&u8) -> bool, most: usize) -> Start<&[u8]> {
    match input.iter().take(most + 1).position(|byte| !belongs(byte)) {
        Some(len @ 1..) => Start::Found(&input[..len], len),
        None if input.len() <= most => Start::Incomplete,
        _ => Start::Other,
    }
}
