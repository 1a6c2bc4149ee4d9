//! A question to a queue.

/// Which records to read. A record must meet every part. Gaps are chosen by the times alone: those of
/// the missing records if they are known, and for a loss upstream that of its report. Name the parts that you need, then `..Default::default()`.
///
/// ```
/// # use futures::{TryStreamExt, executor::block_on};
/// # block_on(async {
/// # let dir = tempfile::tempdir()?;
/// use ackline::{Query, Queue};
///
/// let queue = Queue::open(dir.path(), Default::default()).await?;
/// queue.append(["timeout 1", "fine", "time out 2", "timeout 3"]).await?;
///
/// let query = Query { grep: Some("time ?out".into()), tail: Some(2), ..Default::default() };
/// let found: Vec<_> = queue.query(query).await?.try_collect().await?;
/// assert_eq!(Vec::from_iter(found.iter().map(|entry| entry.offset())), [2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    /// The first offset to look at. `None` is the oldest record.
    pub from: Option<u64>,
    /// The earliest timestamp, in microseconds since the Unix epoch.
    pub since: Option<u64>,
    /// The first timestamp that is too late.
    pub until: Option<u64>,
    /// A regular expression that the payload must contain, in the syntax of the crate `regex` and
    /// of 16 KiB at most. `^` and `$` match at each of its lines.
    pub grep: Option<String>,
    /// Keys, each with the value that [`Record::meta`](super::Record::meta) must have for it: 64 at
    /// most.
    pub meta: Vec<(String, String)>,
    /// Of the records that are there now and match, only the last so many.
    pub tail: Option<u64>,
    /// Whether to wait for further records, instead of ending with those that are there now.
    pub follow: bool,
}
