//! What a file's name says about whether it is a rotation of another.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A process id or a port has fewer.
const MIN_TIMESTAMP_DIGITS: usize = 8;

/// How a number or a date is added to a name. The rotations of one log share it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scheme {
    /// `app.1.log` or `worker-2`, as a log of its own could be named, and not `app.log.1`.
    pub(super) is_ambiguous: bool,
    pub(super) is_dated: bool,
    separators: Vec<u8>,
}

impl Scheme {
    /// `app.log.tmp`, which logrotate's `renamecopy` makes on the way to `app.log.1`.
    pub(super) const TEMPORARY: Self =
        Self { is_ambiguous: false, is_dated: false, separators: Vec::new() };

    /// As `of`, for a file that may be compressed or temporary.
    pub(super) fn of_file(path: &Path, original: &Path) -> Option<Self> {
        let is_temporary = bytes(path).strip_prefix(bytes(original)) == Some(b".tmp");
        is_temporary.then_some(Self::TEMPORARY).or_else(|| Self::of(&unpacked(path), original))
    }

    fn of(path: &Path, original: &Path) -> Option<Self> {
        let appended = bytes(path).strip_prefix(bytes(original)).filter(|added| is_suffix(added));
        let inserted = || {
            let (stem, own_stem) = (original.with_extension(""), path.with_extension(""));
            let added = bytes(&own_stem).strip_prefix(bytes(&stem))?;
            (path.extension() == original.extension() && is_suffix(added)).then(|| added.to_vec())
        };
        let suffix = appended.map(<[u8]>::to_vec).or_else(inserted)?;
        let is_dated = is_date(&suffix[1..]);
        let is_plain = original.extension().is_some() || is_dated || suffix[0] == b'.';
        let separators = suffix.into_iter().filter(|byte| !byte.is_ascii_digit());
        Some(Self {
            is_ambiguous: appended.is_none() || !is_plain,
            is_dated,
            separators: separators.take(if is_dated { 1 } else { usize::MAX }).collect(),
        })
    }

    /// All but `worker-2.log` and `worker_2.log`, which are more often logs of their own.
    pub(super) fn is_usual(&self) -> bool {
        !self.is_ambiguous || self.is_dated || self.separators.starts_with(b".")
    }
}

/// The name without what a compressor adds, also while it works.
pub(super) fn unpacked(path: &Path) -> PathBuf {
    match path.extension().and_then(OsStr::to_str) {
        Some("gz" | "zst" | "xz" | "bz2" | "lz4" | "zip" | "tmp") => {
            unpacked(&path.with_extension(""))
        }
        _ => path.to_owned(),
    }
}

/// The log that a file belongs to, which may be its own name.
///
/// `app.log.1` and `messages.1` are rotations by their names alone. `10.0.0.1.log` or
/// `app-2030-01-01.log` is one only if what is left without the number is a log that is being
/// sent, and it has not been taken for a log itself.
pub(super) fn family(
    path: &Path,
    is_known: &dyn Fn(&Path) -> bool,
    is_sent: &dyn Fn(&Path) -> bool,
) -> PathBuf {
    let path = unpacked(path);
    let is_its_log = |original: &PathBuf| {
        let Some(scheme) = Scheme::of(&path, original) else { return false };
        let is_sure =
            !scheme.is_ambiguous && !bytes(original).last().is_some_and(u8::is_ascii_digit);
        is_sure || scheme.is_usual() && !is_known(&path) && is_sent(original)
    };
    let original = split(&path).map(|(original, _)| original).filter(is_its_log);
    original.map_or_else(|| path.clone(), |original| family(&original, is_known, is_sent))
}

/// Whether it is named as `app.1.log` is, which a rotation and a log of its own could both be.
pub(super) fn is_ambiguous(path: &Path) -> bool {
    split(path)
        .and_then(|(original, _)| Scheme::of(path, &original))
        .is_some_and(|it| it.is_ambiguous)
}

/// A rotation's number, unless that is a date. It rises with age.
pub(super) fn number(path: &Path) -> Option<u64> {
    let (_, digits) = split(path).filter(|(_, digits)| !is_date(digits))?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The name without its last number or date, and that.
pub(super) fn split(path: &Path) -> Option<(PathBuf, &[u8])> {
    let name = path.file_name()?.as_bytes();
    [name.len(), path.file_stem()?.len()].into_iter().find_map(|end| {
        let starts = || (1..end).filter(|&start| is_suffix(&name[start..end]));
        let start = starts().find(|start| is_date(&name[start + 1..])).or(starts().next_back())?;
        let rest = [&name[..start], &name[end..]].concat();
        Some((path.with_file_name(OsStr::from_bytes(&rest)), &name[start + 1..end]))
    })
}

fn is_suffix(text: &[u8]) -> bool {
    matches!(text, [b'.' | b'-' | b'_', b'0'..=b'9', rest @ ..]
        if rest.iter().all(|byte| b"0123456789.-_:TZ".contains(byte)))
}

fn is_date(text: &[u8]) -> bool {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits >= MIN_TIMESTAMP_DIGITS || digits == 4 && text.starts_with(b"20")
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_the_name_without_what_rotation_adds() {
        for (name, expected) in [
            ("app.log.12", "app.log"),
            ("app.log-20300101", "app.log"),
            ("app.3.log", "app.log"),
            ("app-2030-01-01T10-00-00.000.log", "app.log"),
            ("app-2030-01-01.log.1", "app.log"),
            ("0.log.20300101-000000.tmp", "0.log"),
            ("app.log.2.gz", "app.log"),
            ("messages.1", "messages"),
            ("worker-2-20300101.log", "worker-2.log"),
            ("worker-8080.log", "worker-8080.log"),
            ("worker-2", "worker-2"),
            ("1.log", "1.log"),
            ("app.9.log", "app.9.log"),
            ("db-2030-01-01.log.gz", "db-2030-01-01.log"),
            ("10.0.0.1.log.2.gz", "10.0.0.1.log"),
            ("10.0.0.1.1", "10.0.0.1"),
            ("10.0.0.2", "10.0.0.2"),
        ] {
            let exists = |it: &Path| {
                ["app.log", "worker.log", "worker-2.log", "10.0.0.1"].iter().any(|log| it == *log)
            };
            assert_eq!(
                family(Path::new(name), &|it| it == "app.9.log", &exists),
                Path::new(expected)
            );
        }
    }
}
