//! What a user should hear of a survey.

use super::candidate::Candidate;
use super::dir::LogDir;
use super::log::{Generation, Log, Status};

#[derive(Default)]
pub(super) struct Remarks {
    /// Judgements of a rotation that a user may want to check.
    pub(super) notes: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// Files that could not be read, and may hold what seems to be gone.
    pub(super) errors: Vec<String>,
}

impl Remarks {
    /// `after` has the log's generations in their old order, and then the new ones.
    pub(super) fn new(
        log: &Log,
        after: &[Generation],
        files: &[Candidate<'_>],
        dir: &dyn LogDir,
        is_first: bool,
    ) -> Self {
        let (mut remarks, name) = (Self::default(), log.name.display());
        let changes = || log.generations.iter().zip(after);
        let rotation =
            changes().find(|it| it.0.status == Status::Live && it.1.status != Status::Live);
        if let Some((before, now)) = rotation
            && now.status == Status::Rotated
            && now.stat.id != before.stat.id
            && now.unsent_bytes() > 0
        {
            remarks
                .notes
                .push(format!("{name} is finished from its copy, {}", now.place.display()));
        }
        // Each known text that has just lost its name accounts for one file that cannot be unpacked.
        let had_text = |it: &Generation| it.status != Status::Gone && it.fingerprint.len > 0;
        let is_nameless = |it: &Generation| matches!(it.status, Status::Gone | Status::Deleted);
        let mut accounted = changes().filter(|it| had_text(it.0) && is_nameless(it.1));
        for file in files {
            let (path, is_matched, is_spare) =
                (file.path().display(), file.matched.is_some(), file.holder_of.is_none());
            let is_ambiguous = file.scheme().map(|scheme| scheme.is_ambiguous);
            let is_recent =
                rotation.is_some_and(|it| file.stat.modified_nanos > it.0.stat.modified_nanos);
            if is_recent
                && is_spare
                && !is_matched
                && is_ambiguous == Some(true)
                && !dir.is_excluded(file.path())
            {
                remarks
                    .notes
                    .push(format!("{path} is not sent, as it may be no rotation of {name}"));
            }
            if let Some(error) =
                file.error().filter(|_| is_matched || is_spare && is_ambiguous == Some(false))
            {
                remarks.errors.push(format!("cannot read {path}: {error}"));
            }
            let is_new = file.holder_of >= Some(log.generations.len()) && (is_matched || !is_first);
            let is_alone = || files.iter().filter(|it| it.is_twin_of(file)).count() == 1;
            if is_new && file.is_opaque() && is_alone() && accounted.next().is_none() {
                remarks
                    .warnings
                    .push(format!("{path} is compressed, and not by gzip or zstd: it is not sent"));
            }
        }
        remarks
    }
}
