//! Where a file resumes, given its bookmark and the agent's word.

use super::hub::Hub;
use super::pass::starts_line;
use super::tracked::Tracked;
use crate::session::Ticket;

/// CRLF in UTF-16.
const MAX_LINE_END_BYTES: u64 = 4;

/// Takes in how much the agent has. False if the file needs a new session.
pub(super) fn resume_at(file: &mut Tracked, last_seq_no: u64, hub: &Hub) -> bool {
    let is_line_start = || file.open().and_then(|open| starts_line(&open, last_seq_no));
    let (marks, skipped) = (file.bookmark.marks, file.bookmark.skipped);
    let (name, from) = (file.bookmark.name.display(), marks.acknowledged);
    // The marks are from a backup, or more was sent under another address of this agent.
    if last_seq_no > marks.offered && !is_line_start().unwrap_or(true) {
        hub.warn(format_args!(
            "{name} does not hold what the agent has of it: \
             the lines after byte {from} are in doubt, and may be stored twice"
        ));
        file.bookmark.ticket = Ticket::generate();
        file.bookmark.marks.offered = from;
        return false;
    }
    // What `--from-end` skips is never sent, nor is the late end of a line that went without one.
    let was_sent = marks.offered > 0 || last_seq_no > 0;
    let is_behind = was_sent
        && last_seq_no.max(skipped) < from
        && (from - last_seq_no > MAX_LINE_END_BYTES || is_line_start().unwrap_or(false));
    if is_behind {
        let part =
            if last_seq_no > 0 { format!(" past byte {last_seq_no}") } else { String::new() };
        hub.warn(format_args!(
            "this agent does not know {name}{part}: it has forgotten the file, or was wiped. \
             Only lines after byte {from} are sent; --again sends it anew"
        ));
    }
    if last_seq_no == 0 && from > skipped && marks.offered > from {
        hub.warn(format_args!(
            "the agent does not remember {name}: \
             the lines from byte {from} to {} are in doubt, and may be stored twice",
            marks.offered
        ));
    }
    let position = from.max(last_seq_no);
    file.bookmark.marks.acknowledged = position;
    file.bookmark.marks.offered = if was_sent { position } else { 0 };
    file.turns.has_asked = true;
    true
}
