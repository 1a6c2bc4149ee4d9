//! What the command line names: files, patterns and pipes.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use glob::Pattern;

use super::hub::Hub;
use super::identity::{Stat, open_without_waiting};
use super::stream::Stream;
use super::walk::{MATCHING, WILDCARDS, Walk};

const COMPRESSED: [&str; 6] = ["gz", "zst", "xz", "bz2", "lz4", "zip"];

/// One argument that stands for regular files. Its paths are absolute.
pub(super) struct FilePattern {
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

pub(super) struct Scan {
    /// The regular files that are there now, each once, in the order of the arguments.
    pub(super) found: Vec<Found>,
    /// The indexes of the sources that matched none.
    pub(super) absent: Vec<usize>,
    pub(super) errors: BTreeMap<PathBuf, io::Error>,
}

/// Sorts the arguments into what can be read again and what cannot.
pub(super) fn sort(arguments: &[PathBuf]) -> anyhow::Result<(Vec<FilePattern>, Vec<Stream>)> {
    let (mut sources, mut streams) = (Vec::new(), Vec::new());
    for given in arguments.iter().filter(|given| *given != Path::new("-")) {
        let failure = || format!("cannot open {}", given.display());
        let absolute = path::absolute(given).with_context(failure)?;
        let pattern = given.to_str().filter(|text| text.contains(WILDCARDS));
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
        sources.push(FilePattern { given: given.clone(), kind });
    }
    if arguments.is_empty() || arguments.iter().any(|given| given == Path::new("-")) {
        streams.push(Stream::standard_input()?);
    }
    Ok((sources, streams))
}

/// `None` if it was stopped, as files that it missed would pass for rotated.
pub(super) fn scan(sources: &[FilePattern], hub: &Hub) -> Option<Scan> {
    let (mut found, mut absent, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
    let mut walk = Walk::new(hub);
    for (index, source) in sources.iter().enumerate() {
        let names = match &source.kind {
            Kind::Path(path) => vec![path.clone()],
            Kind::Pattern(pattern) => walk.expand(pattern),
        };
        let mut has_match = false;
        for name in names {
            let Some(file) = walk.metadata(&name).filter(Metadata::is_file) else { continue };
            let stat = Stat::from(&file);
            has_match = true;
            found.extend(ids.insert(stat.id).then_some(Found { name, stat, source: index }));
        }
        absent.extend((!has_match).then_some(index));
    }
    (!hub.is_stopping()).then_some(Scan { found, absent, errors: walk.errors })
}

pub(super) fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|ending| COMPRESSED.iter().any(|known| ending == *known))
}

impl FilePattern {
    pub(super) fn covers(&self, name: &Path) -> bool {
        match &self.kind {
            Kind::Path(path) => path == name,
            Kind::Pattern(pattern) => pattern.matches_path_with(name, MATCHING),
        }
    }

    pub(super) fn absolute(&self) -> &OsStr {
        match &self.kind {
            Kind::Path(path) => path.as_os_str(),
            Kind::Pattern(pattern) => pattern.as_str().as_ref(),
        }
    }

    /// `None` for a pattern.
    pub(super) fn path(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Path(path) => Some(path),
            Kind::Pattern(_) => None,
        }
    }

    pub(super) fn absence(&self) -> String {
        let given = self.given.display();
        match &self.kind {
            Kind::Path(_) => format!("cannot open {given}: no such file"),
            Kind::Pattern(_) => format!("no file matches {given}"),
        }
    }
}

fn absolute_pattern(text: &str) -> anyhow::Result<Pattern> {
    let base = if text.starts_with('/') { PathBuf::new() } else { std::env::current_dir()? };
    let whole = Path::new(&Pattern::escape(&base.to_string_lossy())).join(text);
    let mut whole: PathBuf = whole.components().collect();
    if whole.ends_with("**") {
        whole.push("*");
    }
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
