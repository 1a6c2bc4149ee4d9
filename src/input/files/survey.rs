//! Brings a log's generations up to date with its files, and finds the generations that are new.
//!
//! Files change while they are looked at. So the log's own file is read first, since a copy is whole
//! before its original is truncated, and at the end all that was relied on is checked again.

use std::path::{Path, PathBuf};

use super::candidate::{Candidate, Upset};
use super::config::FilesConfig;
use super::dir::LogDir;
use super::fingerprint::{Fingerprint, SAMPLE_BYTES};
use super::hub::Hub;
use super::listing::Related;
use super::log::{Generation, Log, OpenFiles, Status};
use super::pass::last_line_start;
use super::remarks::Remarks;
use super::{matching, names};

/// How many finished generations with no file are remembered.
const MAX_GONE: usize = 4;

pub(super) struct Surveyor<'a> {
    pub(super) dir: &'a dyn LogDir,
    pub(super) hub: &'a Hub,
    pub(super) open_files: &'a OpenFiles,
    /// For each argument, whether this is its first look at the files.
    pub(super) is_new: &'a dyn Fn(usize) -> bool,
    /// The path of the log that a file belongs to, from its path and its name.
    pub(super) family: &'a dyn Fn(&Path, &Path) -> PathBuf,
    pub(super) log: &'a Log,
    /// Nothing was known of the log.
    pub(super) is_first: bool,
}

pub(super) struct Survey {
    pub(super) generations: Vec<Generation>,
    pub(super) has_live_file: bool,
    pub(super) remarks: Remarks,
}

impl Surveyor<'_> {
    pub(super) fn survey(&self, related: &[Related]) -> Result<Survey, Upset> {
        let Self { dir, hub, log, .. } = *self;
        let (mut files, mut all) =
            (Candidate::all(log, related, dir, hub)?, log.generations.clone());
        let mut relied_on = Vec::new();
        matching::assign(&mut all, &mut files, hub.clock.now())?;
        for (index, generation) in all.iter_mut().enumerate() {
            let holder = files.iter().enumerate().find(|it| it.1.holder_of == Some(index));
            // It was left out while no argument matched it.
            let asked_by = holder
                .filter(|_| generation.is_ignored)
                .and_then(|(_, file)| self.own_match(file).filter(|_| !file.is_opaque()));
            generation.is_ignored &= asked_by.is_none();
            match holder {
                Some((at, file)) if file.was_opened() => {
                    relied_on.push((at, generation.fingerprint));
                    self.update(generation, file)?;
                    if asked_by.is_some_and(|it| (self.is_new)(it.0)) {
                        self.begin(generation, file)?;
                    }
                }
                Some((_, file)) => {
                    (generation.place, generation.run.is_packed) =
                        (file.path().into(), file.has_packed_name());
                    generation.run.grew_at.get_or_insert(hub.clock.now());
                    if !generation.may_grow(hub.clock.now()) {
                        generation.run.file = None;
                    }
                }
                None => {
                    generation.is_ignored |= generation.is_borrowed;
                    generation.lost_until = generation.lost_until.max(generation.fingerprint.len);
                    (generation.status, generation.run.file) = (Status::Gone, None);
                }
            }
            if hub.config.again {
                self.forget(generation, holder.map(|it| it.1))?;
            }
        }
        self.add_new(&mut all, &mut files)?;
        let held = files
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, all[it.holder_of?].fingerprint)));
        relied_on.extend(held);
        self.check_again(&files, relied_on)?;
        for (index, generation) in all.iter_mut().enumerate() {
            let is_matched =
                files.iter().any(|it| it.holder_of == Some(index) && it.matched.is_some());
            generation.is_borrowed = false;
            let is_covered = |name: &Path| dir.argument_of(name).is_some();
            generation.run.is_wanted = is_matched
                || is_covered(&generation.name)
                || is_covered(&log.name) && !generation.may_be_own_log();
        }
        Ok(Survey {
            remarks: Remarks::new(log, &all, &files, dir, self.is_first),
            has_live_file: files.iter().any(Candidate::is_live),
            generations: self.put_in_order(all, &files),
        })
    }

    fn update(&self, generation: &mut Generation, file: &Candidate<'_>) -> Result<(), Upset> {
        let now = self.hub.clock.now();
        (generation.stat, generation.is_settled, generation.status) =
            (file.stat, file.is_settled, file.status());
        if file.has_name() {
            generation.place = file.path().into();
        }
        let Some(content) = file.content() else { return Ok(()) };
        generation.run.is_packed = content.is_packed();
        let len = match generation.is_ignored && content.is_packed() && file.matched.is_none() {
            true => content.measure(&self.hub.config.decoding, SAMPLE_BYTES)?,
            false => file.len()?,
        };
        if len > generation.fingerprint.len {
            generation.fingerprint = file.fingerprint(len)?;
            generation.run.grew_at = Some(now);
        }
        if !content.is_packed() {
            generation.milestones.extend(content, len)?;
            // It was truncated after it was measured, and has a hole where that text was.
            if len > 0 && generation.milestones.origin >= len {
                return Err(Upset::Changed);
            }
        }
        generation.run.grew_at.get_or_insert(now);
        if generation.lost_until <= len {
            generation.lost_until = 0;
        }
        generation.run.file = None;
        if (file.is_live() || generation.may_grow(now)) && !generation.is_ignored {
            let token = self.open_files.take(file.has_name());
            generation.run.file = token.map(|token| (content.file.clone(), token));
        }
        Ok(())
    }

    fn add_new(&self, all: &mut Vec<Generation>, files: &mut [Candidate<'_>]) -> Result<(), Upset> {
        let argument = self.dir.argument_of(&self.log.name);
        let holders = files.iter().filter(|it| it.holder_of.is_some());
        let schemes: Vec<_> = holders.filter_map(Candidate::scheme).cloned().collect();
        // Dated files that are written under their own names are no copies of each other.
        let was_ever_live =
            files.iter().any(Candidate::is_live) || all.iter().any(|it| it.name == self.log.name);
        // What may be the source of a copy goes before that, which may be half made.
        let mut order =
            Vec::from_iter((0..files.len()).filter(|&at| files[at].holder_of.is_none()));
        order.sort_by_key(|&at| {
            (!files[at].is_live(), !files[at].is_temporary(), files[at].has_packed_name())
        });
        for at in order {
            if let Some((copy, index)) = matching::unfinished_copy_of(&files[at], all, files)? {
                (files[copy].holder_of, files[at].holder_of) = (None, Some(index));
                self.update(&mut all[index], &files[at])?;
                continue;
            }
            let file = &files[at];
            let Some(generation) = self.generation_of(file, argument, &schemes)? else { continue };
            let may_be_rotation = argument.is_some() && (was_ever_live || file.matched.is_none());
            if !file.is_live()
                && let Some(index) = matching::original_of(
                    (file, generation.fingerprint),
                    all,
                    files,
                    may_be_rotation,
                )?
            {
                all[index].has_copy = true;
            } else if generation.fingerprint.len > 0 || generation.is_ignored {
                files[at].holder_of = Some(all.len());
                all.push(generation);
            }
        }
        Ok(())
    }

    /// `None` if the file is not this log's. `schemes` are how its known rotations are named.
    fn generation_of(
        &self,
        file: &Candidate<'_>,
        argument: Option<usize>,
        schemes: &[names::Scheme],
    ) -> Result<Option<Generation>, Upset> {
        let Self { dir, hub, log, is_new, .. } = *self;
        let is_from_format_1 = file.stat.modified_nanos < log.known_until_nanos;
        let is_past = self.is_first && argument.is_none_or(is_new) || is_from_format_1;
        let own = self.own_match(file);
        let is_unmatched_rotation =
            file.scheme().filter(|_| file.matched.is_none()).is_some_and(|scheme| {
                let is_sure = !scheme.is_ambiguous
                    || schemes.contains(scheme)
                    || scheme.is_dated && schemes.is_empty();
                is_past || is_sure && argument.is_some() && !dir.is_excluded(file.path())
            });
        if own.is_none() && !is_unmatched_rotation {
            return Ok(None);
        }
        let (name, decoding) = (own.map_or(&log.name, |(_, name)| name), &hub.config.decoding);
        let mut generation = Generation::new(hub.new_ticket(), name.clone(), decoding.scale());
        generation.is_ignored = file.is_opaque() || own.is_none() && is_past;
        self.update(&mut generation, file)?;
        match own {
            Some(&(argument, _)) if is_new(argument) => self.begin(&mut generation, file)?,
            // Format 1 left compressed files out, and may have sent their text.
            Some(_) if is_from_format_1 && generation.run.is_packed => {
                generation.start_at(generation.fingerprint.len)
            }
            _ => {}
        }
        Ok(Some(generation))
    }

    /// The argument that matches a file and its name there, unless it is another log's.
    fn own_match<'f>(&self, file: &'f Candidate<'_>) -> Option<&'f (usize, PathBuf)> {
        file.matched.as_ref().filter(|(_, name)| (self.family)(file.path(), name) == self.log.path)
    }

    /// For a file of an argument that is new.
    fn begin(&self, generation: &mut Generation, file: &Candidate<'_>) -> Result<(), Upset> {
        let FilesConfig { decoding, from_end, .. } = &self.hub.config;
        if let Some(content) = file.content().filter(|_| *from_end) {
            generation.skip_to(last_line_start(content, decoding, generation.fingerprint.len)?);
        }
        Ok(())
    }

    /// `--again` forgets what was sent of the files that it is given. With `--from-end`, it also
    /// forgets the rotations of a log that it is given.
    fn forget(
        &self,
        generation: &mut Generation,
        file: Option<&Candidate<'_>>,
    ) -> Result<(), Upset> {
        let is_given = |argument: Option<usize>| argument.is_some_and(self.is_new);
        match file.filter(|it| is_given(it.matched.as_ref().map(|it| it.0))) {
            Some(file) => {
                let (ticket, scale) = (self.hub.new_ticket(), self.hub.config.decoding.scale());
                *generation = Generation::new(ticket, generation.name.clone(), scale);
                self.update(generation, file)?;
                self.begin(generation, file)?;
            }
            None => {
                generation.is_ignored |=
                    self.hub.config.from_end && is_given(self.dir.argument_of(&self.log.name))
            }
        }
        Ok(())
    }

    /// Each name must still have its file, and each file that was read its fingerprints.
    fn check_again(
        &self,
        files: &[Candidate<'_>],
        mut relied_on: Vec<(usize, Fingerprint)>,
    ) -> Result<(), Upset> {
        let is_there = |file: &Candidate<'_>| {
            // What a compressor is writing says nothing unless its source was seen too.
            let may_be_unfinished = || {
                file.has_packed_name()
                    && !file.is_temporary()
                    && files.iter().filter(|it| it.is_twin_of(file)).count() == 1
            };
            self.dir
                .stat(file.path())
                .is_ok_and(|it| it == file.stat || it.id == file.stat.id && !may_be_unfinished())
        };
        if !files.iter().filter(|file| file.has_name()).all(is_there) {
            return Err(Upset::Changed);
        }
        relied_on.dedup();
        for (at, fingerprint) in
            relied_on.into_iter().filter(|it| files[it.0].was_opened() && it.1.len > 0)
        {
            if files[at].content().is_some_and(|it| !it.is_packed())
                && !files[at].holds(fingerprint)?
            {
                return Err(Upset::Changed);
            }
        }
        Ok(())
    }

    /// New generations go by the order of the arguments, then by age, and the live one after its
    /// rotations. Those that are finished and gone are forgotten in time.
    fn put_in_order(&self, all: Vec<Generation>, files: &[Candidate<'_>]) -> Vec<Generation> {
        let mut all = Vec::from_iter(all.into_iter().enumerate());
        all.sort_by_cached_key(|&(index, _)| {
            let holder = files.iter().enumerate().find(|it| it.1.holder_of == Some(index));
            // A few bytes that were never sent may have been matched with any of the rotations.
            let is_placed = |it: &Generation| {
                it.status != Status::Live || it.fingerprint.is_strong() || it.resume.start() > 0
            };
            let is_new = |file: &Candidate<'_>| {
                self.log
                    .generations
                    .get(index)
                    .is_none_or(|it| !is_placed(it) && file.scheme().is_some())
            };
            let (at, file) = holder.filter(|it| it.1.is_live() || is_new(it.1))?;
            // One that no argument matches goes with the next newer one that some argument does.
            let argument = files[at..].iter().find_map(|it| Some(it.matched.as_ref()?.0));
            let argument = argument.or(self.dir.argument_of(&self.log.name));
            Some((argument, file.is_live(), at))
        });
        let excess = all.iter().filter(|it| it.1.is_spent()).count().saturating_sub(MAX_GONE);
        all.extract_if(.., |it| it.1.is_spent()).take(excess).for_each(drop);
        all.into_iter().map(|(_, generation)| generation).collect()
    }
}
