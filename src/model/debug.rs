//! `Debug` for public types whose fields say nothing to a user, or hold a secret.

/// Shows only the type's name.
macro_rules! opaque_debug {
    ($name:ident $(<$($parameter:ident $(: $bound:ident)?),*>)?) => {
        impl$(<$($parameter $(: $bound)?),*>)? std::fmt::Debug for $name$(<$($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use opaque_debug;

/// Names of files, session ids and errors are other people's text, which must not steer a terminal
/// or forge a line of a log.
#[cfg(feature = "cli")]
pub(crate) fn printable(text: &str) -> String {
    let escape =
        |char| if steers_terminal(char) { char.escape_default().to_string() } else { char.into() };
    text.chars().map(escape).collect()
}

/// A control, a separator of lines, or a mark that turns the direction of the text after it.
#[cfg(feature = "cli")]
pub(crate) fn steers_terminal(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}
