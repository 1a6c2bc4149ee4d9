//! One file of the fake disk: what readers see, and what would survive a loss of power.

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Inode {
    pub(super) cache: Vec<u8>,
    pub(super) durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Inode {
    pub(super) fn write(&mut self, position: usize, bytes: &[u8]) {
        put(&mut self.cache, position, bytes);
        self.unsynced.push(Change::Write(position, bytes.to_vec()));
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.cache.resize(len, 0);
        self.unsynced.push(Change::Truncate(len));
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write(position, bytes) => put(&mut self.durable, position, &bytes),
                Change::Truncate(len) => self.durable.resize(len, 0),
            }
        }
        self.durable.resize(self.cache.len(), 0);
    }

    /// Any part of what is unsynced reaches the disk, and the rest never will.
    pub(super) fn scatter(&mut self, random: &mut Rng) {
        let share = [0, 100, 50, 90][random.usize(..4)];
        for change in std::mem::take(&mut self.unsynced) {
            match change {
                Change::Truncate(len) if random.u8(..100) < share => self.durable.resize(len, 0),
                Change::Truncate(_) => {}
                Change::Write(position, bytes) => {
                    for (index, sector) in bytes.chunks(SECTOR_BYTES).enumerate() {
                        let at = position + index * SECTOR_BYTES;
                        if random.u8(..100) < share {
                            put(&mut self.durable, at, sector);
                        } else if share > 0 && random.u8(..8) == 0 {
                            self.tear(at, sector, random);
                        }
                    }
                }
            }
        }
    }

    pub(super) fn lose_power(&mut self, random: &mut Rng) {
        self.scatter(random);
        self.cache.clone_from(&self.durable);
    }

    pub(super) fn edit(&mut self, edit: impl FnOnce(&mut Vec<u8>)) {
        self.unsynced.clear();
        edit(&mut self.cache);
        self.durable.clone_from(&self.cache);
    }

    /// Noise takes the place of the bytes that the write was changing.
    fn tear(&mut self, position: usize, sector: &[u8], random: &mut Rng) {
        let old = self.durable.iter().skip(position).map(Some).chain(std::iter::repeat(None));
        let torn = sector
            .iter()
            .zip(old)
            .map(|(new, old)| if old == Some(new) { *new } else { random.u8(..) });
        let torn: Vec<_> = torn.collect();
        put(&mut self.durable, position, &torn);
    }
}

fn put(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    let end = position + bytes.len();
    if file.len() < end {
        file.resize(end, 0);
    }
    file[position..end].copy_from_slice(bytes);
}
