//! A log's bookmark: a line with the version, and then blocks, of which each save appends one.
//!
//! A block has a line for each generation that has changed, a `log` line if the list of them has,
//! and a `checksum` line. The first block that is not whole ends the file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::dir::{FileId, Stat};
use super::fingerprint::{Fingerprint, Milestones};
use super::log::{Generation, Log, Status};
use crate::decode::{Flush, Resume};
use crate::session::Checkpoint;

const MAGIC: &str = "ackline-bookmark ";
pub(super) const HEADER: &str = "ackline-bookmark 2\n";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
const STATUSES: [(Status, &str); 4] = [
    (Status::Live, "live"),
    (Status::Rotated, "rotated"),
    (Status::Deleted, "deleted"),
    (Status::Gone, "gone"),
];
const FLUSHES: [Flush; 3] = [Flush::Nothing, Flush::Joined, Flush::All];

/// A log, and the address of the agent that it is sent to.
pub(super) struct Bookmark {
    pub(super) agent: String,
    pub(super) log: Log,
    /// Format 1 has a file for each generation.
    pub(super) version: u32,
    /// It ends with a whole block, so another can be appended.
    pub(super) is_whole: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Damaged,
    Version(u32),
}

/// The lines that stand for a log, each with its line end.
pub(super) fn lines(agent: &str, log: &Log) -> Vec<String> {
    let [agent, path, name] = [agent.as_ref(), &*log.path, &*log.name].map(escape);
    let ids: Vec<_> = log.generations.iter().map(|it| it.ticket.id()).collect();
    let own = format!("log {agent} {path} {name} {} {}\n", log.known_until_nanos, ids.join(" "));
    log.generations.iter().map(generation_line).chain([own]).collect()
}

pub(super) fn seal(block: &str) -> String {
    format!("{block}checksum {:010}\n", crc32fast::hash(block.as_bytes()))
}

pub(super) fn parse(bytes: &[u8]) -> Result<Bookmark, Unreadable> {
    let text = String::from_utf8_lossy(bytes);
    let versioned = text.strip_prefix(MAGIC).and_then(|rest| rest.split_once('\n'));
    match versioned.map(|(version, rest)| (version.parse(), rest)) {
        Some((Ok(1), rest)) => parse_format_1(rest).ok_or(Unreadable::Damaged),
        Some((Ok(2), rest)) => parse_blocks(rest).ok_or(Unreadable::Damaged),
        Some((Ok(version), _)) => Err(Unreadable::Version(version)),
        _ => Err(Unreadable::Damaged),
    }
}

fn generation_line(it: &Generation) -> String {
    let (Fingerprint { len, head, body }, Resume([first, second])) = (it.fingerprint, it.resume);
    let Stat { id: FileId { inode, born_nanos }, len: file_len, modified_nanos } = it.stat;
    let (cut, flush) = it.cut.unwrap_or_default();
    let numbers = [
        len,
        head.into(),
        body.into(),
        inode,
        born_nanos,
        file_len,
        modified_nanos,
        it.is_settled.into(),
        it.is_ignored.into(),
        it.has_copy.into(),
        it.lost_until,
        it.floor,
        it.scale,
        first,
        second,
        cut,
        flush as u64,
        it.milestones.origin,
    ];
    let numbers = numbers.into_iter().chain(it.milestones.sums.iter().map(|&sum| sum.into()));
    let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
    let status = STATUSES.iter().find(|pair| pair.0 == it.status).map_or("", |pair| pair.1);
    let (ticket, name, place) = (it.ticket.to_text(), escape(&it.name), escape(&it.place));
    format!("generation {ticket} {status} {name} {place} {} {}\n", it.checkpoint, numbers.join(" "))
}

fn parse_generation(words: &[&str]) -> Option<Generation> {
    let ([ticket, status, name, place, checkpoint], numbers) = words.split_first_chunk()?;
    let numbers: Vec<u64> = numbers.iter().map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let (&fixed, milestones) = numbers.split_first_chunk()?;
    let [
        len,
        head,
        body,
        inode,
        born_nanos,
        file_len,
        modified_nanos,
        settled,
        ignored,
        copied,
        lost_until,
        floor,
        scale,
        first,
        second,
        cut,
        flush,
        origin,
    ] = fixed;
    Some(Generation {
        fingerprint: Fingerprint { len, head: head as u32, body: body as u32 },
        milestones: Milestones {
            origin,
            sums: milestones.iter().take(63).map(|&sum| sum as u32).collect(),
        },
        place: unescape(place),
        stat: Stat { id: FileId { inode, born_nanos }, len: file_len, modified_nanos },
        status: STATUSES.iter().find(|pair| pair.1 == *status)?.0,
        is_settled: settled > 0,
        is_ignored: ignored > 0,
        has_copy: copied > 0,
        lost_until,
        floor,
        checkpoint: checkpoint.parse().ok()?,
        resume: Resume([first, second]),
        cut: (cut > 0).then_some((cut, *FLUSHES.get(flush as usize)?)),
        ..Generation::new(ticket.parse().ok()?, unescape(name), scale.max(1))
    })
}

fn parse_blocks(mut text: &str) -> Option<Bookmark> {
    let (mut generations, mut own) = (HashMap::new(), Vec::new());
    while let Some(end) = text.find("\nchecksum ")
        && let Some(rest) = text.strip_prefix(&seal(&text[..=end]))
    {
        for words in text[..end].lines().map(|line| Vec::from_iter(line.split_whitespace())) {
            match words.split_first()? {
                (&"log", rest) => own = rest.to_vec(),
                (_, rest) => {
                    let generation = parse_generation(rest)?;
                    generations.insert(generation.ticket.id().to_owned(), generation);
                }
            }
        }
        text = rest;
    }
    let ([agent, path, name, known_until], ids) = own.split_first_chunk()?;
    let generations = ids.iter().map(|id| generations.remove(*id)).collect::<Option<_>>()?;
    let log = Log {
        path: unescape(path),
        name: unescape(name),
        generations,
        known_until_nanos: known_until.parse().ok()?,
    };
    Some(Bookmark {
        agent: unescape(agent).to_str()?.into(),
        log,
        version: 2,
        is_whole: text.is_empty(),
    })
}

/// One `key value` a line, after their checksum. The log's name and path are left for the caller to resolve.
fn parse_format_1(text: &str) -> Option<Bookmark> {
    let (sum, fields) = text.split_once('\n')?;
    let field = |key: &str| {
        let mut pairs = fields.lines().filter_map(|line| line.split_once(' '));
        pairs.find(|pair| pair.0 == key).map(|(_, value)| value.trim_start())
    };
    let number = |key| field(key)?.parse::<u64>().ok();
    let name = unescape(field("former").filter(|&former| former != "-").or(field("name"))?);
    let (acknowledged, modified_nanos) = (number("acknowledged")?, number("modified")?);
    let id = FileId { inode: number("inode")?, born_nanos: number("born")? };
    let generation = Generation {
        fingerprint: Fingerprint {
            len: number("length")?,
            head: number("head")? as u32,
            body: number("body")? as u32,
        },
        place: unescape(field("place")?),
        stat: Stat { id, len: 0, modified_nanos },
        status: match field("status")? {
            "current" => Status::Live,
            "retired" => Status::Gone,
            _ => Status::Rotated,
        },
        floor: number("skipped")?,
        checkpoint: Checkpoint::default().with_seq_no(acknowledged),
        resume: Resume::at(acknowledged),
        ..Generation::new(field("ticket")?.parse().ok()?, name.clone(), 1)
    };
    let log = Log {
        path: name.clone(),
        name,
        generations: vec![generation],
        known_until_nanos: modified_nanos.max(1),
    };
    let agent = unescape(field("agent")?).to_str()?.into();
    (seal(fields).strip_prefix(fields)?.trim_end() == sum).then_some(Bookmark {
        agent,
        log,
        version: 1,
        is_whole: false,
    })
}

fn escape(path: &Path) -> String {
    percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
}

fn unescape(word: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(word).collect()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../../../tests/send/fixtures/bookmark-v1");
    const FORMAT_2: &str = include_str!("../../../tests/send/fixtures/bookmark-v2");

    #[test]
    fn format_1_becomes_format_2_which_reads_as_it_was_written() {
        for fixture in [FORMAT_1, FORMAT_2] {
            let Bookmark { agent, log, .. } = parse(fixture.as_bytes()).unwrap();
            assert_eq!(log.name, Path::new("/var/log/my app/журнал.log"));
            assert_eq!(HEADER.to_owned() + &seal(&lines(&agent, &log).concat()), FORMAT_2);
        }
    }

    #[test]
    fn any_cut_or_changed_byte_is_noticed_and_costs_only_the_later_blocks() {
        let Bookmark { agent, mut log, .. } = parse(FORMAT_2.as_bytes()).unwrap();
        log.generations[0].resume = Resume::at(8);
        let longer = FORMAT_2.to_owned() + &seal(&lines(&agent, &log)[0]);
        let resume =
            |bytes: &[u8]| parse(bytes).ok().map(|it| it.log.generations[0].resume.start());
        assert_eq!(resume(longer.as_bytes()), Some(8));
        for (text, whole) in [(FORMAT_1, usize::MAX), (&longer, FORMAT_2.len())] {
            for at in 0..text.len() {
                let mut bytes = text.as_bytes().to_vec();
                assert_eq!(resume(&bytes[..at]), (at >= whole).then_some(4));
                bytes[at] ^= 4;
                assert_eq!(resume(&bytes), (at >= whole).then_some(4), "byte {at}");
            }
        }
    }
}
