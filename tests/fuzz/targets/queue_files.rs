//! Segments and cursors. The input replaces one file of the format 1 fixture: its first byte picks
//! the file, in the order of their names, and its top bit leaves the checksums unrepaired.
//!
//! The queue must open, and nothing may panic or hang. Unless checksums were repaired, and so vouch
//! for what no agent wrote, it must also read in order and keep a new record through a power cut.
#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use ackline::queue::{BLOCK_BYTES, QueueConfig, QueueError, Storage, verify};
use ackline::testing::{ManualClock, MemoryDisk};
use ackline::{Entry, Queue, ReadError, Reader};
use ackline_fuzz::{describe, now};
use futures::TryStreamExt;

const DIR: &str = "queue";
const FRAME_MAGIC: &[u8] = b"\xAC\x4B\x4C\x4E";
const FRAME_HEADER_BYTES: usize = 48;
const CURSOR_BYTES: usize = 56;

static FIXTURE: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../queue/format-1");
    let load = |file: fs::DirEntry| {
        (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())
    };
    let mut files: Vec<_> = dir.read_dir().unwrap().map(|file| load(file.unwrap())).collect();
    files.sort();
    files
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&selector, content)) = input.split_first() else { return };
    let (disk, clock) = (MemoryDisk::default(), ManualClock::default());
    let write = |name: &str, content: &[u8]| {
        disk.edit(&Path::new(DIR).join(name), |bytes| *bytes = content.to_vec());
    };
    FIXTURE.iter().for_each(|(name, content)| write(name, content));
    let (name, _) = &FIXTURE[usize::from(selector & 0x7f) % FIXTURE.len()];
    let mut content = content.to_vec();
    let is_repaired = selector & 0x80 == 0;
    if is_repaired {
        match salt_of(name) {
            Some(salt) => repair_segment(&mut content, salt),
            None => repair_cursor(&mut content),
        }
    }
    write(name, &content);

    let storage = || Storage::new(disk.mount(), clock.clone(), clock.clone());
    let open = || now(Queue::open_on(&storage(), DIR, QueueConfig::default()));
    let report = verify(&storage(), Path::new(DIR));
    let queue = match open() {
        Err(QueueError::NewerFormat(_)) => return,
        opened => opened.expect("no damage may keep a queue closed"),
    };
    report.expect("what opens can be verified");
    let consumed = now(queue.consumer("c")).and_then(|consumer| read(consumer.into_parts().0));
    let appended = now(queue.append(["new"]));
    disk.lose_power();
    drop(queue);
    let entries = read(open().expect("it does not open again").reader(None));
    if is_repaired {
        return;
    }
    consumed.expect("the consumer cannot read");
    appended.expect("the queue cannot store");
    let entries = entries.expect("the queue cannot be read");
    assert!(entries.is_sorted_by(|a, b| a.offset() < b.offset()), "{entries:?}");
    let is_kept = matches!(entries.last(), Some(Entry::Record(last)) if last.payload() == b"new");
    assert!(is_kept, "{entries:?}");
});

fn read(reader: Reader) -> Result<Vec<Entry>, ReadError> {
    let decode = |entry: &Entry| {
        if let Entry::Record(record) = entry {
            std::hint::black_box(describe(record));
        }
    };
    now(reader.up_to_present().inspect_ok(decode).try_collect())
}

/// `None` unless it is a segment's name.
fn salt_of(name: &str) -> Option<u64> {
    let (_, salt) = name.strip_suffix(".v1.seg")?.rsplit_once('-')?;
    u64::from_str_radix(salt, 16).ok()
}

/// From the last frame to the first, as one frame's body may cover the header of a later one.
fn repair_segment(segment: &mut [u8], salt: u64) {
    let starts: Vec<_> = memchr::memmem::rfind_iter(segment, FRAME_MAGIC).collect();
    for start in starts {
        let checksum = |bytes: &[u8]| {
            let prefix = [salt, start as u64].map(u64::to_le_bytes);
            crc32fast::hash(&[prefix.as_flattened(), bytes].concat()).to_le_bytes()
        };
        let Some((header, rest)) = segment[start..].split_at_mut_checked(FRAME_HEADER_BYTES) else {
            continue;
        };
        let len = u32::from_le_bytes(header[8..12].try_into().unwrap());
        if let Some(body) = rest.get(..len as usize) {
            header[12..16].copy_from_slice(&checksum(body));
        }
        let own = checksum(&header[8..]);
        header[4..8].copy_from_slice(&own);
    }
}

fn repair_cursor(cursor: &mut [u8]) {
    for block in cursor.chunks_mut(BLOCK_BYTES).filter(|block| block.len() >= CURSOR_BYTES) {
        let checksum = crc32fast::hash(&block[8..CURSOR_BYTES]);
        block[4..8].copy_from_slice(&checksum.to_le_bytes());
    }
}
