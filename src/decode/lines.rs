//! What counts as a line, wherever text becomes records.

/// A line without its LF or CRLF, or a piece of one that is too long.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Line<'a> {
    pub(crate) text: &'a [u8],
    /// How many bytes of the input it stands for.
    pub(crate) consumed: usize,
    /// Whether the line goes on in the next piece.
    pub(crate) partial: bool,
}

/// The first line of `input`, or `None` if that takes more input and `is_all` is not set. The
/// result does not depend on how much more than needed `input` holds.
#[inline]
pub(crate) fn first_line(input: &[u8], max_len: usize, is_all: bool) -> Option<Line<'_>> {
    let reach = max_len.saturating_add(2);
    let (text, consumed) = match memchr::memchr(b'\n', &input[..input.len().min(reach)]) {
        Some(end) => (input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]), end + 1),
        None if input.len() >= reach || is_all && !input.is_empty() => (input, input.len()),
        None => return None,
    };
    if text.len() <= max_len {
        return Some(Line { text, consumed, partial: false });
    }
    // A character is kept whole, so that the pieces of valid text are valid text.
    let starts_character = |&at: &usize| text[at] & 0xC0 != 0x80;
    let end = (max_len.saturating_sub(3).max(1)..=max_len).rev().find(starts_character);
    let text = &text[..end.unwrap_or(max_len)];
    Some(Line { text, consumed: text.len(), partial: true })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(mut input: &[u8], max_len: usize) -> Vec<(String, bool)> {
        let mut lines = Vec::new();
        while let Some(line) = first_line(input, max_len, true) {
            for shorter in 0..input.len() {
                let early = first_line(&input[..shorter], max_len, false);
                assert!(early.is_none_or(|early| early == line));
            }
            lines.push((String::from_utf8(line.text.to_vec()).unwrap(), line.partial));
            input = &input[line.consumed..];
        }
        lines
    }

    #[test]
    fn line_ends_are_dropped_and_empty_lines_kept() {
        let whole = |text: &str| (text.to_owned(), false);
        assert_eq!(split(b"a\r\n\nb\rc\nd", 8), ["a", "", "b\rc", "d"].map(whole));
        assert_eq!(split(b"12345678\r\n", 8), [whole("12345678")]);
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        let pieces = [("aжу", true), ("рна", true), ("л", false), ("b", false)];
        assert_eq!(
            split("aжурнал\nb".as_bytes(), 6),
            pieces.map(|(text, more)| (text.to_owned(), more))
        );
    }
}
