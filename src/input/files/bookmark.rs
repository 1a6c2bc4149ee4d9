//! All that is stored about one file, and its format.
//!
//! It is text, one `key value` a line. What changes with every batch has a fixed width and lies in
//! the first 512 bytes, so that it can be overwritten in place, by a write that no crash tears.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::identity::{FileId, Fingerprint};
use crate::session::Ticket;

const MAGIC: &str = "ackline-bookmark ";
const VERSION: u32 = 1;
/// Paths are absolute, so this is none.
const NO_NAME: &str = "-";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bookmark {
    pub(super) marks: Marks,
    /// Where `--from-end` began it.
    pub(super) skipped: u64,
    pub(super) ticket: Ticket,
    pub(super) agent: String,
    pub(super) id: FileId,
    /// The path that the command line last matched.
    pub(super) name: PathBuf,
    /// The first name that it has lost to rotation.
    pub(super) former_name: Option<PathBuf>,
    /// Where the file last was, with links resolved.
    pub(super) place: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Marks {
    /// All before this position is stored, or was skipped on purpose.
    pub(super) acknowledged: u64,
    /// Nothing after this position has been sent.
    pub(super) offered: u64,
    /// Noted before any of the bytes that it covers are sent.
    pub(super) fingerprint: Fingerprint,
    /// The file's time when the fingerprint was taken.
    pub(super) modified_nanos: u64,
    pub(super) status: Status,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Status {
    #[default]
    Current,
    /// Its name now means another file, or none.
    Rotated,
    /// Its content is gone, and its inode holds another file's.
    Truncated,
    /// It has left its directory. The bookmark is kept in case it turns up again.
    Retired,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Damaged,
    Version(u32),
}

impl Bookmark {
    /// The name that it shares with the files before and after it.
    pub(super) fn first_name(&self) -> &Path {
        self.former_name.as_ref().unwrap_or(&self.name)
    }

    pub(super) fn encode(&self) -> String {
        let Marks { acknowledged, offered, fingerprint, modified_nanos, status } = self.marks;
        let Fingerprint { len, head, body } = fingerprint;
        let FileId { device, inode, born_nanos } = self.id;
        let (status, ticket, skipped) = (status.word(), self.ticket.to_text(), self.skipped);
        let former = self.former_name.as_deref().unwrap_or(Path::new(NO_NAME));
        let [agent, name, former, place] =
            [Path::new(&self.agent), &self.name, former, &self.place]
                .map(|text| percent_encode(text.as_os_str().as_bytes(), ESCAPED));
        let fields = format!(
            "acknowledged {acknowledged:020}\noffered {offered:020}\nlength {len:020}\n\
             head {head:010}\nbody {body:010}\nmodified {modified_nanos:020}\nstatus {status:>9}\n\
             ticket {ticket}\nagent {agent}\ndevice {device}\ninode {inode}\nborn {born_nanos}\n\
             skipped {skipped}\nname {name}\nformer {former}\nplace {place}\n"
        );
        format!("{MAGIC}{VERSION}\n{}\n{fields}", checksum_line(&fields))
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let text = String::from_utf8_lossy(bytes);
        let versioned = text.strip_prefix(MAGIC).and_then(|rest| rest.split_once('\n'));
        match versioned.map(|(version, rest)| (version.parse(), rest)) {
            Some((Ok(VERSION), rest)) => Self::parse(rest).ok_or(Unreadable::Damaged),
            Some((Ok(version), _)) => Err(Unreadable::Version(version)),
            _ => Err(Unreadable::Damaged),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (_, fields) =
            text.split_once('\n').filter(|(sum, rest)| *sum == checksum_line(rest))?;
        let field = |key: &str| {
            let mut pairs = fields.lines().filter_map(|line| line.split_once(' '));
            pairs.find(|pair| pair.0 == key).map(|(_, value)| value.trim_start())
        };
        let number = |key| field(key)?.parse::<u64>().ok();
        let bytes = |key| Some(percent_decode_str(field(key)?).collect::<Vec<u8>>());
        let path = |key| Some(PathBuf::from(OsString::from_vec(bytes(key)?)));
        let fingerprint = Fingerprint {
            len: number("length")?,
            head: field("head")?.parse().ok()?,
            body: field("body")?.parse().ok()?,
        };
        let marks = Marks {
            acknowledged: number("acknowledged")?,
            offered: number("offered")?,
            fingerprint,
            modified_nanos: number("modified")?,
            status: Status::ALL
                .into_iter()
                .find(|status| field("status") == Some(status.word()))?,
        };
        let (device, inode, born_nanos) = (number("device")?, number("inode")?, number("born")?);
        Some(Self {
            marks,
            skipped: number("skipped")?,
            ticket: field("ticket")?.parse().ok()?,
            agent: String::from_utf8(bytes("agent")?).ok()?,
            id: FileId { device, inode, born_nanos },
            name: path("name")?,
            former_name: Some(path("former")?).filter(|name| name != Path::new(NO_NAME)),
            place: path("place")?,
        })
    }
}

impl Status {
    const ALL: [Self; 4] = [Self::Current, Self::Rotated, Self::Truncated, Self::Retired];

    fn word(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Rotated => "rotated",
            Self::Truncated => "truncated",
            Self::Retired => "retired",
        }
    }
}

fn checksum_line(fields: &str) -> String {
    format!("checksum {:010}", crc32fast::hash(fields.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../../tests/send/fixtures/bookmark-v1");

    #[test]
    fn version_1_reads_and_is_written_as_it_was() {
        let bookmark = Bookmark::decode(FIXTURE.as_bytes()).unwrap();
        assert_eq!((bookmark.marks.acknowledged, bookmark.marks.offered), (4, 8));
        assert_eq!(bookmark.name, Path::new("/var/log/my app/журнал.log"));
        assert_eq!(bookmark.encode(), FIXTURE);
        assert!(FIXTURE.find("ticket").unwrap() < 512);
    }

    #[test]
    fn any_cut_or_changed_byte_is_noticed() {
        for at in 0..FIXTURE.len() {
            let mut bytes = FIXTURE.as_bytes().to_vec();
            assert_eq!(Bookmark::decode(&bytes[..at]), Err(Unreadable::Damaged));
            bytes[at] ^= 2;
            assert!(Bookmark::decode(&bytes).is_err(), "byte {at}");
        }
    }
}
