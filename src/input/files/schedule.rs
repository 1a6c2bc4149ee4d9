//! When to scan, to survey and to report. Each waits in proportion to what it cost the last time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::roster::Key;

/// The pause after a scan, as a multiple of its cost and at the least: with the kernel's
/// notifications, without them, and when a name has come or gone.
const WATCHED_PAUSE: (u32, Duration) = (400, Duration::from_secs(1));
const UNWATCHED_PAUSE: (u32, Duration) = (20, Duration::from_millis(200));
const NEW_NAMES_PAUSE: (u32, Duration) = (4, MIN_SURVEY_PAUSE);
const MAX_SCAN_PAUSE: Duration = Duration::from_secs(60);
/// Lines that come faster than this share their syncs.
const MIN_SURVEY_PAUSE: Duration = Duration::from_millis(2);
const MAX_SURVEY_PAUSE: Duration = Duration::from_millis(200);
/// For a progress bar, and for a follower, which visits each log to report and is mostly idle.
const REPORT_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

pub(super) struct Schedule {
    /// `None` unless it follows.
    scan_at: Option<Instant>,
    scanned_at: Instant,
    survey_at: Instant,
    report_at: Instant,
    timers: BTreeSet<(Instant, Key)>,
}

impl Schedule {
    pub(super) fn new(now: Instant, is_following: bool) -> Self {
        let scan_at = is_following.then_some(now + UNWATCHED_PAUSE.1);
        Self { scan_at, scanned_at: now, survey_at: now, report_at: now, timers: BTreeSet::new() }
    }

    pub(super) fn is_scan_due(&self, now: Instant) -> bool {
        self.scan_at.is_some_and(|at| at <= now)
    }

    pub(super) fn handle_scan(&mut self, now: Instant, cost: Duration, is_watched: bool) {
        let pause = pause(cost, if is_watched { WATCHED_PAUSE } else { UNWATCHED_PAUSE });
        (self.scanned_at, self.scan_at) = (now, Some(now + pause));
    }

    pub(super) fn handle_new_names(&mut self, scan_cost: Duration) {
        self.scan_at = self.scan_at.min(Some(self.scanned_at + pause(scan_cost, NEW_NAMES_PAUSE)));
    }

    pub(super) fn is_survey_due(&self, now: Instant) -> bool {
        self.survey_at <= now
    }

    pub(super) fn handle_survey(&mut self, began: Instant, now: Instant) {
        self.survey_at = now + (now - began).clamp(MIN_SURVEY_PAUSE, MAX_SURVEY_PAUSE);
    }

    pub(super) fn poll_report(&mut self, now: Instant) -> bool {
        let is_due = self.report_at <= now;
        if is_due {
            self.report_at = now + REPORT_PAUSES[usize::from(self.scan_at.is_some())];
        }
        is_due
    }

    /// Asks for another look at a log, if it follows.
    pub(super) fn set_timer(&mut self, at: Option<Instant>, key: Key) {
        self.timers.extend(self.scan_at.and(at).map(|at| (at, key)));
    }

    pub(super) fn poll_timer(&mut self, now: Instant) -> Option<Key> {
        self.timers.first().filter(|timer| timer.0 <= now)?;
        self.timers.pop_first().map(|(_, key)| key)
    }

    pub(super) fn wake_at(&self, has_dirty_logs: bool) -> Instant {
        let others = [
            self.scan_at,
            has_dirty_logs.then_some(self.survey_at),
            self.timers.first().map(|it| it.0),
        ];
        others.into_iter().flatten().fold(self.report_at, Instant::min)
    }
}

fn pause(cost: Duration, (factor, least): (u32, Duration)) -> Duration {
    (cost * factor).clamp(least, MAX_SCAN_PAUSE)
}
