//! A file that may hold a generation of a log. It is opened and measured once, and only if need be.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::content::Content;
use super::dir::{LogDir, Stat, is_absence};
use super::fingerprint::Fingerprint;
use super::hub::Hub;
use super::listing::{Related, Relation, file_name, parent};
use super::log::{Log, Status};
use super::names::{self, Scheme};

pub(super) struct Candidate<'a> {
    dir: &'a dyn LogDir,
    hub: &'a Hub,
    related: Related,
    pub(super) stat: Stat,
    pub(super) is_settled: bool,
    /// The argument that matches it, and its name as that has it.
    pub(super) matched: Option<(usize, PathBuf)>,
    /// The index of its generation.
    pub(super) holder_of: Option<usize>,
    content: OnceCell<io::Result<Content>>,
    len: OnceCell<u64>,
    /// Of the live file, as it was before any other was read.
    first_fingerprint: Option<Fingerprint>,
}

/// The files changed meanwhile, or the log's own cannot be read.
pub(super) enum Upset {
    Changed,
    Unreadable(io::Error),
}

impl<'a> Candidate<'a> {
    /// The live file first, then the others from the oldest on, then those that are only open.
    pub(super) fn all(
        log: &Log,
        related: &[Related],
        dir: &'a dyn LogDir,
        hub: &'a Hub,
    ) -> Result<Vec<Self>, Upset> {
        let new = |related, stat: Stat, matched| {
            let (is_settled, (holder_of, content, len)) =
                (stat.is_settled(&*hub.clock), Default::default());
            Self {
                dir,
                hub,
                related,
                stat,
                is_settled,
                matched,
                holder_of,
                content,
                len,
                first_fingerprint: None,
            }
        };
        let mut files = Vec::<Self>::new();
        for related in related {
            let is_live = related.relation == Relation::Live;
            let stat = match dir.stat(&related.path) {
                Ok(stat) if files.iter().all(|file| file.stat.id != stat.id) => stat,
                Err(error) if is_absence(&error) && !related.is_link => return Err(Upset::Changed),
                Err(error) if is_live && !is_absence(&error) => Err(error)?,
                _ => continue,
            };
            let name = log.name.with_file_name(file_name(&related.path));
            let is_beside = parent(&related.path) == parent(&log.path);
            let argument = dir.argument_of(&name).filter(|_| is_beside);
            let mut file = new(related.clone(), stat, argument.map(|argument| (argument, name)));
            if is_live {
                file.first_fingerprint = Some(file.fingerprint(file.len()?)?);
                if let Some(error) = file.error().filter(|_| file.matched.is_some()) {
                    return Err(io::Error::new(error.kind(), error.to_string()).into());
                }
            }
            files.push(file);
        }
        let first = usize::from(files.first().is_some_and(Self::is_live));
        sort_oldest_first(&mut files[first..]);
        for (open, _) in log.generations.iter().filter_map(|it| it.run.file.as_ref()) {
            let stat = open.stat()?;
            if files.iter().all(|file| file.stat.id != stat.id) {
                let file = new(Related::nameless(), stat, None);
                files.push(Self { content: Content::new(open.clone()).into(), ..file });
            }
        }
        Ok(files)
    }

    /// `None` if it cannot be read.
    pub(super) fn content(&self) -> Option<&Content> {
        let open = || {
            let content = Content::new(self.dir.open(self.path())?)?;
            let is_same = content.file.stat()?.id == self.stat.id;
            if is_same { Ok(content) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        self.content.get_or_init(open).as_ref().ok()
    }

    pub(super) fn was_opened(&self) -> bool {
        self.content.get().is_some()
    }

    /// Why it could not be opened, if that was tried.
    pub(super) fn error(&self) -> Option<&io::Error> {
        self.content.get()?.as_ref().err()
    }

    pub(super) fn len(&self) -> Result<u64, Upset> {
        if let Some(&len) = self.len.get() {
            return Ok(len);
        }
        let len = self.read(|content| content.measure(&self.hub.config.decoding, u64::MAX))?;
        Ok(*self.len.get_or_init(|| len))
    }

    pub(super) fn fingerprint(&self, len: u64) -> Result<Fingerprint, Upset> {
        match self.first_fingerprint.filter(|it| it.len == len) {
            None if len > 0 => {
                self.read(|content| Fingerprint::take(content, len))?.ok_or(Upset::Changed)
            }
            known => Ok(known.unwrap_or_default()),
        }
    }

    pub(super) fn holds(&self, fingerprint: Fingerprint) -> Result<bool, Upset> {
        self.read(|content| fingerprint.is_in(content))
    }

    pub(super) fn is_opaque(&self) -> bool {
        self.content().is_some_and(Content::is_opaque)
    }

    pub(super) fn path(&self) -> &Path {
        &self.related.path
    }

    pub(super) fn status(&self) -> Status {
        match (self.is_live(), self.has_name()) {
            (true, _) => Status::Live,
            (false, true) => Status::Rotated,
            (false, false) => Status::Deleted,
        }
    }

    pub(super) fn is_live(&self) -> bool {
        self.related.relation == Relation::Live
    }

    pub(super) fn has_name(&self) -> bool {
        !self.path().as_os_str().is_empty()
    }

    /// Its name is the log's with something added.
    pub(super) fn is_named_after_log(&self) -> bool {
        matches!(self.related.relation, Relation::Rotation(_) | Relation::Namesake)
    }

    pub(super) fn scheme(&self) -> Option<&Scheme> {
        if let Relation::Rotation(scheme) = &self.related.relation { Some(scheme) } else { None }
    }

    pub(super) fn is_usual(&self) -> bool {
        self.scheme().is_some_and(Scheme::is_usual)
    }

    pub(super) fn is_temporary(&self) -> bool {
        self.scheme() == Some(&Scheme::TEMPORARY)
    }

    pub(super) fn has_packed_name(&self) -> bool {
        names::unpacked(self.path()) != self.path()
    }

    /// Their names differ only by what a compressor adds.
    pub(super) fn is_twin_of(&self, other: &Self) -> bool {
        names::unpacked(self.path()) == names::unpacked(other.path())
    }

    /// A file that may not be read gives the default.
    fn read<T: Default>(&self, read: impl FnOnce(&Content) -> io::Result<T>) -> Result<T, Upset> {
        match (self.content(), self.error()) {
            (Some(content), _) => Ok(read(content)?),
            (_, Some(error)) if is_absence(error) => Err(Upset::Changed),
            _ => Ok(T::default()),
        }
    }
}

impl From<io::Error> for Upset {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}

/// By their names, since compressing a file may change its time. Numbers rise with age, unless the
/// times of the plain files all say otherwise.
fn sort_oldest_first(files: &mut [Candidate<'_>]) {
    let name = |file: &Candidate<'_>| names::unpacked(file_name(file.path()));
    let originals: HashSet<_> =
        files.iter().filter_map(|it| Some(names::split(&name(it))?.0)).collect();
    // Such a file is newer than the rotations that are made from it.
    let is_source = |file: &Candidate<'_>| file.is_temporary() || originals.contains(&name(file));
    let number = |file: &Candidate<'_>| {
        names::number(&name(file)).filter(|_| file.scheme().is_some() && !is_source(file))
    };
    files.sort_by_cached_key(|file| (is_source(file), Reverse(number(file)), name(file)));
    let numbered = files.partition_point(|file| number(file).is_some());
    let plain = files[..numbered].iter().filter(|it| !it.has_packed_name());
    let times: Vec<_> = plain.map(|file| file.stat.modified_nanos).collect();
    if times.len() > 1 && times.is_sorted_by(|a, b| a > b) {
        files[..numbered].reverse();
    }
}
