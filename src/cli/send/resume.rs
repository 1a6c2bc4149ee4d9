//! Where a file resumes, given its bookmark and the agent's word.

use super::hub::Hub;
use super::pass::starts_line;
use super::tracked::Tracked;
use crate::Ticket;

/// Takes in how much the agent has. False if the file needs a new session.
pub(super) fn resume_at(file: &mut Tracked, last_seq_no: u64, hub: &Hub) -> bool {
    let is_line_start = || file.open().and_then(|open| starts_line(&open, last_seq_no));
    let marks = file.bookmark.marks;
    let (name, from) = (file.bookmark.name.display(), marks.acknowledged);
    // A power loss has taken the latest marks, and perhaps the end of the file with them.
    if last_seq_no > marks.offered && !is_line_start().unwrap_or(true) {
        hub.warn(format_args!(
            "{name} does not hold what the agent has of it: \
             the lines after byte {from} are in doubt, and may be stored twice"
        ));
        file.bookmark.ticket = Ticket::generate();
        file.bookmark.marks.offered = from;
        return false;
    }
    if last_seq_no == 0 && from > 0 && marks.offered > from {
        hub.warn(format_args!(
            "the agent does not remember {name}: \
             the lines from byte {from} to {} are in doubt, and may be stored twice",
            marks.offered
        ));
    }
    let position = from.max(last_seq_no);
    (file.bookmark.marks.acknowledged, file.bookmark.marks.offered) = (position, position);
    file.turns.has_asked = true;
    true
}
