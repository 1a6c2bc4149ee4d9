//! What the command line names: files, patterns and pipes.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use glob::{MatchOptions, Pattern};

use super::identity::{Stat, open_without_waiting};
use super::stream::Stream;

/// As in a shell.
const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};
const COMPRESSED: [&str; 6] = ["gz", "zst", "xz", "bz2", "lz4", "zip"];

/// One argument that stands for regular files. Its paths are absolute.
pub(super) struct Source {
    given: PathBuf,
    kind: Kind,
}

enum Kind {
    Path(PathBuf),
    Pattern(Pattern),
}

pub(super) struct Found {
    pub(super) name: PathBuf,
    pub(super) stat: Stat,
    /// The index of the source that matched it.
    pub(super) source: usize,
}

/// Sorts the arguments into what can be read again and what cannot.
pub(super) fn sort(arguments: &[PathBuf]) -> anyhow::Result<(Vec<Source>, Vec<Stream>)> {
    let (mut sources, mut streams) = (Vec::new(), Vec::new());
    for given in arguments.iter().filter(|given| *given != Path::new("-")) {
        let failure = || format!("cannot open {}", given.display());
        let absolute = path::absolute(given).with_context(failure)?;
        let pattern = given.to_str().filter(|text| text.contains(['*', '?', '[']));
        let kind = match (given.metadata(), pattern) {
            (Err(_), Some(text)) => Kind::Pattern(absolute_pattern(text)?),
            (Err(error), None) if error.kind() == ErrorKind::NotFound => Kind::Path(absolute),
            (Err(error), None) => return Err(error).with_context(failure),
            (Ok(found), _) if found.is_dir() => {
                let pattern = given.join("*.log");
                bail!("{} is a directory: name its files, as in {pattern:?}", given.display())
            }
            (Ok(found), _) if found.is_file() && has_positions(given).with_context(failure)? => {
                let name = given.display();
                ensure!(!is_compressed(given), "{name} is compressed: unpack it into a pipe");
                Kind::Path(absolute)
            }
            (Ok(_), _) => {
                streams.push(Stream::open(&absolute).with_context(failure)?);
                continue;
            }
        };
        sources.push(Source { given: given.clone(), kind });
    }
    if arguments.is_empty() || arguments.iter().any(|given| given == Path::new("-")) {
        streams.push(Stream::standard_input()?);
    }
    Ok((sources, streams))
}

/// The regular files that are there now, each once, in the order of the arguments.
pub(super) fn scan(sources: &[Source]) -> Vec<Found> {
    let (mut all, mut ids) = (Vec::new(), HashSet::new());
    for (index, source) in sources.iter().enumerate() {
        for name in source.paths() {
            let stat = Stat::at(&name).filter(|stat| ids.insert(stat.id));
            all.extend(stat.map(|stat| Found { name, stat, source: index }));
        }
    }
    all
}

pub(super) fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|ending| COMPRESSED.iter().any(|known| ending == *known))
}

impl Source {
    pub(super) fn covers(&self, name: &Path) -> bool {
        match &self.kind {
            Kind::Path(path) => path == name,
            Kind::Pattern(pattern) => pattern.matches_path_with(name, MATCHING),
        }
    }

    /// Why it may match nothing.
    pub(super) fn absence(&self) -> String {
        let given = self.given.display();
        let cause = match &self.kind {
            Kind::Path(_) => return format!("cannot open {given}: no such file"),
            Kind::Pattern(pattern) => matches(pattern).find_map(Result::err),
        };
        let cause = cause.map(|error| format!(": {error}")).unwrap_or_default();
        format!("no file matches {given}{cause}")
    }

    fn paths(&self) -> Vec<PathBuf> {
        match &self.kind {
            Kind::Path(path) => vec![path.clone()],
            Kind::Pattern(pattern) => {
                matches(pattern).flatten().filter(|path| self.covers(path)).collect()
            }
        }
    }
}

/// With hidden files: the option that leaves them out panics at a name that is not UTF-8.
fn matches(pattern: &Pattern) -> impl Iterator<Item = glob::GlobResult> {
    glob::glob(pattern.as_str()).into_iter().flatten()
}

fn absolute_pattern(text: &str) -> anyhow::Result<Pattern> {
    let base = if text.starts_with('/') { PathBuf::new() } else { std::env::current_dir()? };
    let whole = Path::new(&Pattern::escape(&base.to_string_lossy())).join(text);
    let whole: PathBuf = whole.components().collect();
    Pattern::new(&whole.to_string_lossy())
        .map_err(|error| anyhow::anyhow!("{text} is no file and no pattern: {}", error.msg))
}

/// False for the files of `/proc`, which have content but no length, and for one with no name.
fn has_positions(path: &Path) -> io::Result<bool> {
    let file = open_without_waiting(path)?;
    let is_hollow = || file.metadata().is_ok_and(|found| found.len() == 0);
    let is_made_up = is_hollow() && file.read_at(&mut [0], 0)? > 0 && is_hollow();
    Ok(!is_made_up && path.canonicalize().is_ok())
}
