//! Which file holds which known generation, and which files are only copies.

use std::time::Instant;

use super::candidate::{Candidate, Upset};
use super::fingerprint::Fingerprint;
use super::log::{Generation, Status};
use super::names;

/// Why a file may be a generation's, the surest first. All but the first and the last need its
/// fingerprint too.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// A rotation has not changed since the last look, and so is not read.
    Unchanged,
    SameFile,
    /// The log's name has another file with the same start.
    Replaced,
    /// It has a name that is unlike the log's, or none.
    SameFileElsewhere,
    Copy,
    /// The text grew after it was copied, and was then truncated.
    ShortCopy,
}

/// Each sign is tried for all generations before the next. Those whose few bytes would fit any file
/// get what is left.
pub(super) fn assign(
    generations: &mut [Generation],
    files: &mut [Candidate<'_>],
    now: Instant,
) -> Result<(), Upset> {
    use Sign::*;
    let count = generations.len();
    let signs = [Unchanged, SameFile, Replaced, SameFileElsewhere, Copy, ShortCopy];
    for (is_telling, sign) in [true, false].into_iter().flat_map(|it| signs.map(|sign| (it, sign)))
    {
        for (index, generation) in
            generations.iter_mut().enumerate().filter(|it| it.1.is_telling() == is_telling)
        {
            let own = files.iter().position(|file| file.holder_of == Some(index));
            // A deleted file gives way to a named one that has as much.
            let is_placed = own.is_some_and(|at| files[at].has_name() || sign == ShortCopy);
            if is_placed || sign == Replaced && index + 1 < count {
                continue;
            }
            let Some((at, len)) = best_fit(sign, generation, files, now)? else { continue };
            match own {
                Some(own) if files[own].len()? > len => generation.has_copy = true,
                _ => {
                    own.into_iter().for_each(|own| files[own].holder_of = None);
                    files[at].holder_of = Some(index);
                }
            }
        }
    }
    Ok(())
}

/// A rotation that was taken for a generation's file, and is being made from `source`. Returns its
/// index and the generation's.
pub(super) fn unfinished_copy_of(
    source: &Candidate<'_>,
    all: &[Generation],
    files: &[Candidate<'_>],
) -> Result<Option<(usize, usize)>, Upset> {
    for (at, copy) in files.iter().enumerate() {
        if let Some(index) = copy.holder_of.filter(|&index| !all[index].is_ignored)
            && copy.scheme().is_some()
            && (source.is_temporary() || copy.is_twin_of(source))
            && source.holds(all[index].fingerprint)?
            && source.len()? > all[index].fingerprint.len
        {
            return Ok(Some((at, index)));
        }
    }
    Ok(None)
}

/// The generation of which `file`, which has this fingerprint, is a copy.
pub(super) fn original_of(
    (file, fingerprint): (&Candidate<'_>, Fingerprint),
    all: &[Generation],
    files: &[Candidate<'_>],
    may_be_rotation: bool,
) -> Result<Option<usize>, Upset> {
    for (other, index) in files.iter().filter_map(|it| Some((it, it.holder_of?))) {
        // Where a few bytes are all there is to go by, a rotation is no source of another.
        let is_source =
            other.is_live() || other.is_temporary() || !other.is_usual() || all[index].has_copy;
        let may_be_source =
            other.is_twin_of(file) || may_be_rotation && (is_source || fingerprint.is_strong());
        // An editor or rsync makes a longer copy, which is to take the log's place.
        let is_draft = other.is_live() && file.is_temporary();
        if may_be_source && other.holds(fingerprint)?
            || is_draft && file.holds(all[index].fingerprint)?
        {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// The index of a file, and its length if it is a copy.
fn best_fit(
    sign: Sign,
    generation: &mut Generation,
    files: &[Candidate<'_>],
    now: Instant,
) -> Result<Option<(usize, u64)>, Upset> {
    let Generation { fingerprint, stat, status, .. } = *generation;
    let (is_strong, is_gone) = (fingerprint.is_strong(), status == Status::Gone);
    let mut best: Option<(usize, u64)> = None;
    for (at, file) in files.iter().enumerate().filter(|(_, file)| file.holder_of.is_none()) {
        let is_expected_here =
            !is_gone && (file.is_named_after_log() || file.is_live() || !file.has_name());
        let is_same_file =
            generation.has_file(file.stat.id) || is_expected_here && file.stat.id == stat.id;
        let may_be_copy = || {
            let is_expected = file.is_usual() || names::unpacked(file.path()) == generation.place;
            file.is_named_after_log() && (is_strong || is_expected && !is_gone)
        };
        let is_fit = match sign {
            Sign::Unchanged => {
                file.stat == stat
                    && generation.is_settled
                    && file.is_named_after_log()
                    && status == Status::Rotated
            }
            Sign::SameFile => is_same_file && (file.is_named_after_log() || file.is_live()),
            Sign::Replaced => file.is_live() && is_strong,
            Sign::SameFileElsewhere => {
                is_same_file && (file.has_name() || generation.may_grow(now) || file.stat != stat)
            }
            Sign::Copy => may_be_copy(),
            Sign::ShortCopy => {
                (status == Status::Live || generation.has_copy && !is_gone) && may_be_copy()
            }
        };
        match sign {
            _ if !is_fit => {}
            Sign::Unchanged => return Ok(Some((at, 0))),
            Sign::ShortCopy if shorten_to(generation, file, files)? => return Ok(Some((at, 0))),
            Sign::ShortCopy => {}
            _ if !generation.is_telling()
                && file.scheme().is_some()
                && is_being_made(file, files)? => {}
            _ if file.holds(fingerprint)?
                || is_same_file && generation.is_ignored && file.is_opaque() =>
            {
                let len = if sign == Sign::Copy { file.len()? } else { 0 };
                // Of several that hold a few bytes, the oldest came next. Else all are copies.
                best = best.filter(|best| !is_strong || best.1 >= len).or(Some((at, len)));
            }
            _ => {}
        }
    }
    Ok(best)
}

/// If the file has the generation's start, that takes its length, and the rest is lost.
fn shorten_to(
    generation: &mut Generation,
    file: &Candidate<'_>,
    files: &[Candidate<'_>],
) -> Result<bool, Upset> {
    let (Some(content), len) = (file.content(), file.len()?) else { return Ok(false) };
    if !(1..generation.fingerprint.len).contains(&len)
        || !generation.milestones.begin_with(content, len)?
    {
        return Ok(false);
    }
    if is_being_made(file, files)? {
        return Ok(false);
    }
    generation.lost_until = generation.lost_until.max(generation.fingerprint.len);
    generation.fingerprint = file.fingerprint(len)?;
    Ok(true)
}

/// Whether it has just the first bytes of another file, which it is to be a copy of.
fn is_being_made(file: &Candidate<'_>, files: &[Candidate<'_>]) -> Result<bool, Upset> {
    let (len, is_source) = (file.len()?, |it: &&Candidate<'_>| {
        it.is_live() || it.is_temporary() || it.is_twin_of(file)
    });
    for source in files.iter().filter(is_source) {
        if source.len()? > len && source.holds(file.fingerprint(len)?)? {
            return Ok(true);
        }
    }
    Ok(false)
}
