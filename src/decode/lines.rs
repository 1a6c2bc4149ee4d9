//! The lines of a text that is all in memory.

/// A line without its LF or CRLF.
pub(crate) struct Line<'a> {
    pub(crate) text: &'a [u8],
    /// How many bytes of the input it stands for.
    pub(crate) consumed: usize,
}

/// The first line of `input`, unless that is empty. The last line needs no line end.
#[inline]
pub(crate) fn first_line(input: &[u8]) -> Option<Line<'_>> {
    let (text, consumed) = match memchr::memchr(b'\n', input) {
        Some(end) => (input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]), end + 1),
        None if input.is_empty() => return None,
        None => (input, input.len()),
    };
    Some(Line { text, consumed })
}
