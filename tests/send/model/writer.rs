//! A program that writes a log, and what rotates it.

use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::dir::{HOME, Inode, OLD};
use super::world::{Kind, World};

/// All that has stood in a log between two rotations.
pub(super) struct Text {
    pub(super) log: PathBuf,
    pub(super) bytes: Vec<u8>,
    pub(super) lines: Vec<Line>,
    /// It grew between its copy and its truncation.
    pub(super) is_cut: bool,
}

pub(super) struct Line {
    /// It stands in the line as `#id;`, and rises through all texts.
    pub(super) id: usize,
    pub(super) range: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Way {
    Rename,
    CopyTruncate,
    /// As logrotate does it: the log is renamed to `.tmp`, which is copied and removed.
    RenameCopy,
    /// As rsync or an editor does it.
    Replace,
    Delete,
}

#[derive(Debug)]
enum Call {
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    Create(PathBuf),
    /// Writes this many halves of the first file to the second, compressed if its name says so.
    Copy(PathBuf, PathBuf, usize),
    Truncate,
    Reopen,
    Replace,
}

#[derive(Debug)]
struct Habits {
    ways: Vec<Way>,
    folder: &'static str,
    is_dated: bool,
    kept: usize,
    /// An extension, or none.
    compression: &'static str,
    delays_compression: bool,
    /// Without `O_APPEND`, a truncation leaves a hole.
    appends: bool,
    preallocates: bool,
    longest_line: usize,
}

pub(super) struct Writer {
    path: PathBuf,
    habits: Habits,
    inode: Rc<Inode>,
    replaced: Vec<Rc<Inode>>,
    text: usize,
    /// What is not written yet of the last line.
    rest: Vec<u8>,
    calls: VecDeque<Call>,
    rotations: usize,
}

impl Writer {
    pub(super) fn new(name: &str, world: &World) -> Self {
        let all = [
            Way::Rename,
            Way::Rename,
            Way::CopyTruncate,
            Way::CopyTruncate,
            Way::RenameCopy,
            Way::Replace,
            Way::Delete,
        ];
        let habits = Habits {
            ways: (0..=world.below(3)).map(|_| all[world.below(all.len())]).collect(),
            folder: if world.one_in(5) { OLD } else { HOME },
            is_dated: world.one_in(4),
            kept: 1 + world.below(5),
            compression: ["", "", "", ".gz", ".gz", ".zst"][world.below(6)],
            delays_compression: world.one_in(2),
            appends: !world.one_in(4),
            preallocates: world.one_in(8),
            longest_line: [8, 100, 3000][world.below(3)],
        };
        world.tell(format_args!("{name}: {habits:?}"));
        let (inode, replaced, rest, calls) = Default::default();
        let mut writer = Self {
            path: Path::new(HOME).join(name),
            habits,
            inode,
            replaced,
            text: 0,
            rest,
            calls,
            rotations: 0,
        };
        writer.call(Call::Create(writer.path.clone()), world);
        writer.call(Call::Reopen, world);
        writer
    }

    pub(super) fn step(&mut self, world: &World) {
        if !self.rest.is_empty() || world.one_in(if self.calls.is_empty() { 1 } else { 3 }) {
            self.write(world);
            if self.calls.is_empty() && self.rest.is_empty() && world.one_in(8) {
                self.plan_rotation(world);
            }
        } else if let Some(call) = self.calls.pop_front() {
            self.call(call, world);
        }
    }

    pub(super) fn finish(&mut self, world: &World) {
        if !self.rest.is_empty() {
            self.write(world);
        }
        while let Some(call) = self.calls.pop_front() {
            self.call(call, world);
        }
    }

    fn write(&mut self, world: &World) {
        let mut texts = world.texts.borrow_mut();
        let id = texts.iter().map(|text| text.lines.len()).sum();
        let (text, mut part) = (&mut texts[self.text], std::mem::take(&mut self.rest));
        let start = text.bytes.len();
        if part.is_empty() {
            part = self.line(id, world);
            text.lines.push(Line { id, range: start..start + part.len() });
            // A container runtime has pieces instead, and a rotated file's half line is sent in time.
            if !world.is_cri() && self.calls.is_empty() && world.one_in(6) {
                self.rest = part.split_off(1 + world.below(part.len() - 1));
            }
        }
        text.bytes.extend(&part);
        text.is_cut |= matches!(self.calls.front(), Some(Call::Truncate));
        world.tell(format_args!(
            "text {} #{}: {start}..{}",
            self.text,
            text.lines.last().unwrap().id,
            text.bytes.len()
        ));
        world.files.borrow_mut().edit(&self.inode, |bytes| {
            bytes.resize(bytes.len().max(text.bytes.len()), 0);
            bytes[start..text.bytes.len()].copy_from_slice(&part);
        });
    }

    fn line(&self, id: usize, world: &World) -> Vec<u8> {
        let stream =
            ["stdout F ", "stdout F ", "stderr F ", "stdout P ", "stderr P "][world.below(5)];
        let prefix = if world.is_cri() {
            format!("2030-01-01T00:00:00.{id:06}Z {stream}")
        } else {
            String::new()
        };
        let indent = if world.kind != Kind::Lines && world.one_in(2) { " " } else { "" };
        let padding = format!("{id:04} ").repeat(world.below(self.habits.longest_line) / 5);
        format!("{prefix}{indent}n#{id:04};{padding}\n").into_bytes()
    }

    /// The name of the rotation of this age, from 1, after the present one.
    fn rotation(&self, age: usize, extension: &str) -> PathBuf {
        let suffix = match self.habits.is_dated {
            true => format!("-{}", 20_300_100 + self.rotations - age),
            false => format!(".{age}"),
        };
        let name = self.path.file_name().unwrap().display();
        Path::new(self.habits.folder).join(format!("{name}{suffix}{extension}"))
    }

    fn plan_rotation(&mut self, world: &World) {
        let Habits { ref ways, kept, compression, is_dated, delays_compression, .. } = self.habits;
        let (log, mut calls) = (|| self.path.clone(), Vec::new());
        let copy = |from: PathBuf, to: PathBuf| {
            [
                Call::Create(to.clone()),
                Call::Copy(from.clone(), to.clone(), 1),
                Call::Copy(from, to, 2),
            ]
        };
        let way = ways[world.below(ways.len())];
        self.rotations += usize::from(!matches!(way, Way::Replace | Way::Delete));
        let (first, temporary) = (self.rotation(1, ""), self.path.with_extension("log.tmp"));
        match way {
            Way::Replace => return self.calls.push_back(Call::Replace),
            Way::Delete => {
                return self.calls.extend([Call::Remove(log()), Call::Create(log()), Call::Reopen]);
            }
            Way::Rename => {
                calls.extend([Call::Rename(log(), first), Call::Create(log()), Call::Reopen])
            }
            Way::CopyTruncate => {
                calls.extend(copy(log(), first).into_iter().chain([Call::Truncate]))
            }
            Way::RenameCopy => {
                calls.extend([
                    Call::Rename(log(), temporary.clone()),
                    Call::Create(log()),
                    Call::Reopen,
                ]);
                calls.extend(
                    copy(temporary.clone(), first).into_iter().chain([Call::Remove(temporary)]),
                );
            }
        }
        let exists = |path: &Path| world.files.borrow().names.contains_key(path);
        let both = |age| [self.rotation(age, ""), self.rotation(age, compression)];
        let shifts = (1..=kept).rev().flat_map(|age| both(age).into_iter().zip(both(age + 1)));
        let shifts =
            shifts.filter(|it| !is_dated && exists(&it.0)).map(|(from, to)| Call::Rename(from, to));
        calls.splice(..0, shifts);
        let [plain, packed] = both(1 + usize::from(delays_compression));
        if plain != packed && (!delays_compression || self.rotations > 1) {
            calls.extend(copy(plain.clone(), packed).into_iter().chain([Call::Remove(plain)]));
        }
        calls.extend(both(kept + 1).map(Call::Remove));
        self.calls = calls.into();
    }

    fn call(&mut self, call: Call, world: &World) {
        world.tell(format_args!("{call:?}"));
        let files = &mut *world.files.borrow_mut();
        match call {
            Call::Rename(from, to) => {
                files.unlink(&from).into_iter().for_each(|it| files.link(&to, it))
            }
            Call::Remove(path) => drop(files.unlink(&path)),
            Call::Create(path) => drop(files.create(&path)),
            Call::Copy(from, to, halves) => {
                let whole = packed(&files.names[&from].bytes.borrow(), &to);
                files.edit(&files.names[&to].clone(), |bytes| {
                    *bytes = whole[..whole.len() * halves / 2].into()
                });
            }
            Call::Truncate => {
                files.edit(&self.inode, Vec::clear);
                let end = world.texts.borrow()[self.text].bytes.len();
                self.begin_text(if self.habits.appends { 0 } else { end }, world);
            }
            Call::Reopen => {
                self.open(files.names[&self.path].clone());
                if self.habits.preallocates {
                    files.edit(&self.inode, |bytes| bytes.resize(10_000, 0));
                }
                self.begin_text(0, world);
            }
            // With fewer bytes to go by, the sender repeats them on purpose.
            Call::Replace if world.known_len(&world.texts.borrow()[self.text]) < 4096 => {}
            Call::Replace => {
                world.novelties.update(|count| count + 1);
                let (copy, bytes) = (files.create(&self.path), self.inode.bytes.borrow().clone());
                files.edit(&copy, |empty| *empty = bytes);
                // A copy that took its inode could not be told from the log after a rename.
                self.replaced.push(self.inode.clone());
                self.open(copy);
            }
        }
    }

    fn open(&mut self, inode: Rc<Inode>) {
        inode.has_writer.set(true);
        std::mem::replace(&mut self.inode, inode).has_writer.set(false);
    }

    fn begin_text(&mut self, hole: usize, world: &World) {
        let mut texts = world.texts.borrow_mut();
        self.text = texts.len();
        texts.push(Text {
            log: self.path.clone(),
            bytes: vec![0; hole],
            lines: Vec::new(),
            is_cut: false,
        });
    }
}

fn packed(bytes: &[u8], name: &Path) -> Vec<u8> {
    match name.extension().and_then(|it| it.to_str()) {
        Some("gz") => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        Some("zst") => zstd::bulk::compress(bytes, 1).unwrap(),
        _ => bytes.into(),
    }
}
