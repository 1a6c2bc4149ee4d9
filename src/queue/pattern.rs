//! A regular expression of a query or a rule, in a build that has the feature `regex`.

use std::ops::Range;

#[cfg(feature = "regex")]
pub(super) struct Pattern {
    regex: regex::bytes::Regex,
    /// Whether a match in a payload is also one in a text that has the payload as some of its lines.
    survives_joining: bool,
    /// A search for a pattern that crosses lines may look through all the text each time.
    max_candidates: usize,
}

#[cfg(feature = "regex")]
impl Pattern {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        let mut parser = regex_syntax::ParserBuilder::new().multi_line(true).utf8(false).build();
        // The parser's own message has several lines.
        let parsed = parser.parse(pattern).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
        let looks = parsed.properties().look_set();
        let regex = regex::bytes::RegexBuilder::new(pattern).multi_line(true).build();
        Ok(Self {
            regex: regex.map_err(|error| error.to_string())?,
            max_candidates: if can_match_newline(&parsed) { 128 } else { usize::MAX },
            survives_joining: !looks.contains_anchor_haystack() && !looks.contains_anchor_crlf(),
        })
    }

    pub(super) fn matches(&self, payload: &[u8]) -> bool {
        self.regex.is_match(payload)
    }

    /// Where it matches, without empty matches.
    pub(super) fn find_all(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.regex.find_iter(text).filter(|it| !it.is_empty()).map(|it| it.range())
    }

    /// `text` has whole payloads, each with a newline after it. Each one that matches has one of the
    /// rising positions, within it or at its end. `None` if each must be tried.
    pub(super) fn candidates(&self, text: &[u8]) -> Option<Vec<usize>> {
        let (mut found, mut from) = (self.survives_joining.then(Vec::new)?, 0);
        while let Some(start) = self.regex.find_at(text, from).map(|found| found.start())
            && let Some(rest_of_line) = memchr::memchr(b'\n', &text[start..])
        {
            if found.len() == self.max_candidates {
                return None;
            }
            found.push(start);
            from = start + rest_of_line + 1;
        }
        Some(found)
    }
}

/// The parser has bounded the depth.
#[cfg(feature = "regex")]
fn can_match_newline(pattern: &regex_syntax::hir::Hir) -> bool {
    use regex_syntax::hir::{Class, HirKind};
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'\n'),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|it| (it.start()..=it.end()).contains(&'\n'))
        }
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().any(|it| (it.start()..=it.end()).contains(&b'\n'))
        }
        other => other.subs().iter().any(can_match_newline),
    }
}

#[cfg(not(feature = "regex"))]
pub(super) enum Pattern {}

#[cfg(not(feature = "regex"))]
impl Pattern {
    pub(super) fn new(_: &str) -> Result<Self, String> {
        Err("this build of ackline lacks the feature `regex`".into())
    }

    pub(super) fn matches(&self, _: &[u8]) -> bool {
        match *self {}
    }

    pub(super) fn find_all(&self, _: &[u8]) -> std::iter::Empty<Range<usize>> {
        match *self {}
    }

    pub(super) fn candidates(&self, _: &[u8]) -> Option<Vec<usize>> {
        match *self {}
    }
}
