//! The elements of a JSON array, each as it was written.

use serde::de::IgnoredAny;

#[derive(Clone)]
pub(crate) struct Elements<'a>(&'a [u8]);

impl<'a> Elements<'a> {
    /// Checks all of it first.
    pub(crate) fn new(json: &'a [u8]) -> Result<Self, String> {
        let text = str::from_utf8(json).map_err(|error| error.to_string())?;
        serde_json::from_str::<Vec<IgnoredAny>>(text).map_err(|error| match error.is_data() {
            // The parser's own message would quote the body.
            true => "it is another kind of value".into(),
            false => error.to_string(),
        })?;
        Ok(Self(json))
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        // A bracket or a comma comes before each, and no value after the last bracket.
        let rest = self.0.trim_ascii_start().get(1..)?.trim_ascii_start();
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (element, after) = rest.split_at(values.byte_offset());
        self.0 = after;
        Some(element)
    }
}
