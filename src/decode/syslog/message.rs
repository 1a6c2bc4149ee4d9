//! One message as a record.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use memchr::memchr;

use super::time::{self, Times};
use crate::decode::labels::{Labels, append, is_reserved};
use crate::model::{MetaList, NewRecord};

const SEVERITIES: [&str; 8] =
    ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
#[rustfmt::skip]
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp",
    "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];
/// RFC 5424 allows 255 bytes for a host, and fewer for the other words of the header.
const MAX_WORD_BYTES: usize = 255;
const MAX_PARAMETERS: usize = 256;

pub(crate) struct Parser {
    times: Times,
    /// A local program leaves the host out.
    is_local: bool,
    structured: Labels,
}

/// Empty fields are absent.
#[derive(Default)]
struct Header<'a> {
    timestamp: Option<u64>,
    host: &'a str,
    app: &'a str,
    pid: &'a str,
    msgid: &'a str,
}

impl Parser {
    /// `zone` is that of times which name none.
    pub(crate) fn new(zone: TimeZone, is_local: bool) -> Self {
        Self { times: Times::new(zone), is_local, structured: Labels::default() }
    }

    /// Hands the record to `take`, and says whether the message could be parsed. If not, the record
    /// is all of it. `sender` is the host of one that names none.
    #[inline]
    pub(crate) fn parse(
        &mut self,
        message: &[u8],
        sender: &str,
        now: u64,
        take: impl FnOnce(&NewRecord<'_>),
    ) -> bool {
        let message = without_terminator(message);
        self.structured.truncate(0);
        let mut rest = message;
        let parsed = priority(&mut rest).and_then(|priority| match rest.strip_prefix(b"1 ") {
            Some(after) => {
                rest = after;
                Some((priority, self.rfc_5424(&mut rest)?))
            }
            None => Some((priority, self.rfc_3164(&mut rest, now))),
        });
        let Some((priority, Header { timestamp, host, app, pid, msgid })) = parsed else {
            take(&NewRecord::new(message).with_meta(&[("_host", sender)]));
            return false;
        };
        let mut meta = MetaList::new();
        meta.extend([
            ("_host", if host.is_empty() { sender } else { host }),
            ("_severity", SEVERITIES[priority % 8]),
            ("_facility", FACILITIES[priority / 8]),
        ]);
        meta.extend(
            [("_app", app), ("_pid", pid), ("_msgid", msgid)]
                .into_iter()
                .filter(|it| !it.1.is_empty()),
        );
        meta.extend(self.structured.iter());
        take(&NewRecord { payload: Cow::Borrowed(rest), timestamp, meta: &meta });
        true
    }

    fn rfc_5424<'a>(&mut self, rest: &mut &'a [u8]) -> Option<Header<'a>> {
        let mut field =
            || word(rest).filter(|it| !it.is_empty()).map(|it| if it == "-" { "" } else { it });
        let [time, host, app, pid, msgid] = [field()?, field()?, field()?, field()?, field()?];
        let timestamp = if time.is_empty() { None } else { Some(time::exact(time)?) };
        match rest {
            [b'-', after @ ..] => *rest = after,
            [b'[', ..] => {
                while let [b'[', after @ ..] = rest {
                    *rest = self.element(after)?;
                }
            }
            _ => return None,
        }
        if !rest.is_empty() {
            let text = rest.strip_prefix(b" ")?;
            *rest = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
        }
        Some(Header { timestamp, host, app, pid, msgid })
    }

    /// Takes `id name="value" …]`, and returns what follows it.
    fn element<'a>(&mut self, mut rest: &'a [u8]) -> Option<&'a [u8]> {
        let id = name(&mut rest)?;
        let prefix = if is_reserved(id) { "_attribute." } else { "" };
        if rest.starts_with(b"]") {
            self.add_parameter([prefix, id].concat(), "")?;
        }
        while let Some(mut after) = rest.strip_prefix(b" ") {
            let name = name(&mut after)?;
            let mut value = Vec::new();
            rest = after.strip_prefix(b"=\"")?;
            loop {
                rest = match rest {
                    [b'"', after @ ..] => break rest = after,
                    [b'\\', byte @ (b'"' | b'\\' | b']'), after @ ..] | [byte, after @ ..] => {
                        value.push(*byte);
                        after
                    }
                    [] => return None,
                };
            }
            self.add_parameter([prefix, id, ".", name].concat(), str::from_utf8(&value).ok()?)?;
        }
        rest.strip_prefix(b"]")
    }

    /// A name may come again, and its further values get `#2`, `#3` and so on.
    fn add_parameter(&mut self, mut key: String, value: &str) -> Option<()> {
        let is_same = |other: &str| {
            other.strip_prefix(&key).is_some_and(|it| it.is_empty() || it.starts_with('#'))
        };
        let earlier = self.structured.iter().filter(|(other, _)| is_same(other)).count();
        if earlier > 0 {
            append(&mut key, format_args!("#{}", earlier + 1));
        }
        (self.structured.len() < MAX_PARAMETERS).then(|| self.structured.push(&key, value))
    }

    /// Without a time, all that follows the priority is the text, as that RFC says.
    fn rfc_3164<'a>(&mut self, rest: &mut &'a [u8], now: u64) -> Header<'a> {
        let mut header = Header { timestamp: self.times.local(rest, now), ..Header::default() };
        if header.timestamp.is_some() {
            *rest = rest.get(1..).unwrap_or_default();
        } else {
            let mut after = *rest;
            header.timestamp = word(&mut after).and_then(time::exact);
            if header.timestamp.is_none() {
                return header;
            }
            *rest = after;
        }
        let mut after = *rest;
        let mut next = word(&mut after);
        if let Some(host) = next.filter(|word| tag(word).is_none()) {
            let before_tag = after;
            next = word(&mut after);
            let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
            if next.and_then(tag).is_none() && (self.is_local || !host.bytes().all(is_name)) {
                return header;
            }
            (header.host, *rest) = (host, before_tag);
        }
        if let Some(found) = next.and_then(tag) {
            ((header.app, header.pid), *rest) = (found, after);
        }
        header
    }
}

/// Senders end a datagram or a counted frame with a newline, with a NUL or with neither.
fn without_terminator(message: &[u8]) -> &[u8] {
    let message = message.strip_suffix(b"\0").unwrap_or(message);
    let message = message.strip_suffix(b"\n").unwrap_or(message);
    message.strip_suffix(b"\r").unwrap_or(message)
}

fn priority(rest: &mut &[u8]) -> Option<usize> {
    let digits = rest.strip_prefix(b"<")?;
    let len =
        digits.iter().take(4).position(|byte| !byte.is_ascii_digit()).filter(|&len| len > 0)?;
    *rest = digits[len..].strip_prefix(b">")?;
    let priority = digits[..len].iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
    (priority / 8 < FACILITIES.len()).then_some(priority)
}

/// Takes the text up to a space or the end, and that space.
#[inline]
fn word<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let len =
        Some(memchr(b' ', rest).unwrap_or(rest.len())).filter(|&len| len <= MAX_WORD_BYTES)?;
    let word = str::from_utf8(&rest[..len]).ok()?;
    *rest = rest.get(len + 1..).unwrap_or_default();
    Some(word)
}

fn name<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let len = rest.iter().position(|byte| !byte.is_ascii_graphic() || b"=]\"".contains(byte))?;
    let (name, after) = rest.split_at(Some(len).filter(|len| (1..=MAX_WORD_BYTES).contains(len))?);
    *rest = after;
    str::from_utf8(name).ok()
}

/// The program and the process in `sshd[42]:` or `kernel:`.
#[inline]
fn tag(word: &str) -> Option<(&str, &str)> {
    let tag = word.strip_suffix(':').filter(|tag| !tag.is_empty())?;
    Some(tag.strip_suffix(']').and_then(|tag| tag.split_once('[')).unwrap_or((tag, "")))
}
