//! A query's regular expression, in a build that has the feature `regex`.

#[cfg(feature = "regex")]
pub(super) struct Grep {
    regex: regex::bytes::Regex,
    /// Whether a match in a payload is also one in a text that has the payload as some of its lines.
    survives_joining: bool,
}

#[cfg(feature = "regex")]
impl Grep {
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
            survives_joining: !looks.contains_anchor_haystack() && !looks.contains_anchor_crlf(),
        })
    }

    pub(super) fn matches(&self, payload: &[u8]) -> bool {
        self.regex.is_match(payload)
    }

    /// False if no payload matches. `text` has them all, each with a newline after it.
    pub(super) fn may_match_within(&self, text: &[u8]) -> bool {
        !self.survives_joining || self.regex.is_match(text)
    }
}

#[cfg(not(feature = "regex"))]
pub(super) enum Grep {}

#[cfg(not(feature = "regex"))]
impl Grep {
    pub(super) fn new(_: &str) -> Result<Self, String> {
        Err("this build of ackline lacks the feature `regex`".into())
    }

    pub(super) fn matches(&self, _: &[u8]) -> bool {
        match *self {}
    }

    pub(super) fn may_match_within(&self, _: &[u8]) -> bool {
        match *self {}
    }
}
