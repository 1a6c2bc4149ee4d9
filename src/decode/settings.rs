//! What a user can say about how bytes become records.

use std::path::Path;
use std::str::FromStr;

use super::text::{Charset, Encoding};

/// With the container formats, each position has this many seq_nos.
pub(super) const SLOTS: u64 = 16;

/// How bytes become records. By default each line is one, as it is.
///
/// ```
/// use ackline::input::files::{Decoding, Format, Join};
///
/// let pods = Decoding { format: Format::Cri, join: Join::Traces, encoding: None };
/// let legacy = Decoding {
///     join: Join::record_start(r"^\d{4}-")?,
///     encoding: Some("latin1".parse()?),
///     ..Decoding::default()
/// };
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decoding {
    /// What a line of the input holds.
    pub format: Format,
    /// Which lines make one record.
    pub join: Join,
    /// The encoding of input that has no byte order mark. With `None`, its bytes pass untouched.
    pub encoding: Option<Encoding>,
}

/// What a line of the input holds. It parses from `lines`, `cri` or `docker`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Only its text.
    #[default]
    Lines,
    /// A container's output, as containerd and CRI-O write it.
    Cri,
    /// A container's output, as Docker's `json-file` driver writes it.
    Docker,
}

/// Which lines make one record, with newlines between them.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Join {
    /// Each line is a record.
    #[default]
    Nothing,
    /// A Java, Python, Go, Node, .NET or Rust stack trace, and the line that reports it.
    Traces,
    /// A line that matches, and those after it that do not. See [`Join::record_start`].
    RecordStart(Pattern),
}

/// A valid regular expression.
#[derive(Clone, Debug)]
pub struct Pattern(regex::bytes::Regex);

/// A format or a regular expression that does not parse.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidDecoding(String);

impl Decoding {
    /// How many seq_nos each position in the input has.
    pub(crate) fn scale(&self) -> u64 {
        if self.format == Format::Lines { 1 } else { SLOTS }
    }

    pub(crate) fn charset(&self, first_bytes: &[u8]) -> Charset {
        Charset::of(first_bytes, self.encoding)
    }

    /// What the path of a container's log says about the container, if kubelet chose it.
    pub(crate) fn meta_of(&self, path: &Path) -> Vec<(&'static str, String)> {
        let keys = ["k8s.namespace.name", "k8s.pod.name", "k8s.container.name"];
        let names = pod_log_names(path).or_else(|| link_names(path));
        let names = names.filter(|_| self.format != Format::Lines).into_iter().flatten();
        keys.into_iter().zip(names.map(str::to_owned)).collect()
    }
}

impl FromStr for Format {
    type Err = InvalidDecoding;

    fn from_str(name: &str) -> Result<Self, InvalidDecoding> {
        match name {
            "lines" => Ok(Self::Lines),
            "cri" => Ok(Self::Cri),
            "docker" => Ok(Self::Docker),
            _ => Err(InvalidDecoding(format!("the format is lines, cri or docker, not {name:?}"))),
        }
    }
}

impl Join {
    /// Starts a record at each line in which `regex` finds a match.
    pub fn record_start(regex: &str) -> Result<Self, InvalidDecoding> {
        let regex = regex.parse().map_err(|error| InvalidDecoding(format!("{error}")))?;
        Ok(Self::RecordStart(Pattern(regex)))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Pattern {
    pub(super) fn is_match(&self, line: &[u8]) -> bool {
        self.0.is_match(line)
    }
}

/// `NAMESPACE_POD_UID/CONTAINER/N.log`, or a rotation of it.
fn pod_log_names(path: &Path) -> Option<[&str; 3]> {
    let mut parts = path.iter().rev().map(|part| part.to_str());
    let (file, container, pod) = (parts.next()??, parts.next()??, parts.next()??);
    file.split_once(".log")?.0.parse::<u32>().ok()?;
    let [namespace, pod, _uid] = three_names(pod)?;
    Some([namespace, pod, container])
}

/// `POD_NAMESPACE_CONTAINER-ID.log`.
fn link_names(path: &Path) -> Option<[&str; 3]> {
    let (names, id) = path.file_name()?.to_str()?.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = three_names(names)?;
    let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some([namespace, pod, container])
}

/// No name in Kubernetes has an underscore.
fn three_names(text: &str) -> Option<[&str; 3]> {
    text.split('_').collect::<Vec<_>>().try_into().ok()
}
