//! A dry run: reads a queue as an import would, and says what that would do.

use std::collections::BTreeSet;

use bytesize::ByteSize;

use super::ImportConfig;
use super::items::Items;
use super::layout::QueueFiles;
use super::report::Report;

pub(super) fn print(
    config: &ImportConfig,
    max_message_size: usize,
    files: &QueueFiles,
    report: &Report,
) -> anyhow::Result<()> {
    files.check_order()?;
    let mut names = BTreeSet::new();
    // Each with its position, and the number of records from there on.
    let mut consumers = Vec::new();
    for name in &files.consumers {
        if let Err(error) = config.new_name(name, &mut names) {
            report.problem(format_args!("a consumer: {error}"));
        }
        let shown = name.escape_debug();
        match files.position_of(name) {
            Ok(position) => consumers.push((shown, position, 0_u64)),
            Err(error) => report.problem(format_args!("consumer {shown}: {error:#}")),
        }
    }

    let mut source = Items::new(files.clone(), max_message_size, report);
    let (mut records, mut bytes, mut largest) = (0_u64, 0, 0);
    while let Some(item) = source.next()? {
        report.progress(item.end - item.place.position);
        match item.content {
            Ok(payload) => {
                let len = payload.bytes.len() as u64;
                (records, bytes, largest) = (records + 1, bytes + len, largest.max(len));
                for (_, position, unread) in &mut consumers {
                    *unread += u64::from(item.place >= *position);
                }
            }
            Err(fault) => report.left_out(item.place, fault),
        }
    }
    source.report_tail();
    source.note_missing_parts();

    let (parts, bytes, largest) = (files.parts.len(), ByteSize(bytes), ByteSize(largest));
    report.print(format_args!(
        "{}: {records} records in {parts} parts, {bytes} unpacked, the largest {largest}",
        report.queue()
    ))?;
    for (name, _, unread) in consumers {
        report.print(format_args!("  consumer {name} has {unread} records to read"))?;
    }
    Ok(())
}
