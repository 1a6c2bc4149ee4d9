//! The disk's limits: direct writes, each synced.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use crate::logs::TEXT;
use crate::support::{payloads, per_second};
use crate::{Figures, RECORD_BYTES};

const APPEND_BYTES: usize = 1 << 20;
const APPENDS: usize = 1000;
const BLOCK_BYTES: usize = 4096;
const FILES: usize = 64;
const BLOCKS_EACH: usize = 500;

pub(crate) fn measure(figures: &mut Figures) {
    let dir = tempfile::tempdir().unwrap();
    let memory: Vec<u8> =
        payloads(BLOCK_BYTES).take(APPEND_BYTES / BLOCK_BYTES + 1).flatten().copied().collect();
    let aligned = &memory[memory.as_ptr().align_offset(BLOCK_BYTES)..][..APPEND_BYTES];
    let file = create(&dir.path().join("log"));
    let rate = per_second(APPENDS * APPEND_BYTES / RECORD_BYTES, || {
        (0..APPENDS).for_each(|index| store(&file, aligned, index * APPEND_BYTES));
    });
    figures.add("disk", "write", rate);
    let bytes_per_line = TEXT.len() as f64 / TEXT.lines().count() as f64;
    figures.add("disk", "send", rate * RECORD_BYTES as f64 / bytes_per_line);

    // As a queue stores a single line: it overwrites a block, which is the cheapest to sync.
    let files = Vec::from_iter((0..FILES).map(|index| create(&dir.path().join(index.to_string()))));
    files.iter().for_each(|file| store(file, aligned, 0));
    let overwrite = |file| (0..BLOCKS_EACH).for_each(|_| store(file, &aligned[..BLOCK_BYTES], 0));
    let rate = per_second(FILES * BLOCKS_EACH, || {
        std::thread::scope(|scope| {
            files.iter().for_each(|file| drop(scope.spawn(|| overwrite(file))))
        });
    });
    figures.add("disk", "lines apart", rate);
}

fn create(path: &Path) -> File {
    File::options().create_new(true).write(true).custom_flags(libc::O_DIRECT).open(path).unwrap()
}

fn store(file: &File, bytes: &[u8], position: usize) {
    file.write_all_at(bytes, position as u64).unwrap();
    file.sync_data().unwrap();
}
