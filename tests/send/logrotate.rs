//! Debian's own logrotate, in each of its ways to rotate.

use std::fs;
use std::process::Command;

use crate::bench::{Bench, numbered};
use crate::process;

const WAYS: [&str; 13] = [
    "create",
    "nocreate",
    "copytruncate",
    "renamecopy",
    "create\ncompress",
    "create\ncompress\ndelaycompress",
    "copytruncate\ncompress",
    "create\ncompress\ncompresscmd /usr/bin/zstd\ncompressext .zst",
    "create\ndateext\ndateformat -%Y%m%d-ROUND\ncompress",
    "create\nextension .log\ncompress\ndelaycompress",
    "create\nstart 0",
    "create\nolddir old\ncreateolddir\ncompress",
    "create\nolddir ../far/away\ncompress",
];

fn rotate(bench: &Bench, way: &str, round: usize) {
    let (log, way) = (bench.path("logs/app.log"), way.replace("ROUND", &round.to_string()));
    bench.write("logrotate.conf", format!("{} {{\nrotate 9\n{way}\n}}\n", log.display()));
    let mut command = Command::new("logrotate");
    command.args(["--force", "--state", "logrotate.state", "logrotate.conf"]);
    process::succeeded(process::run(command.current_dir(bench.path("")), b""));
}

/// Rotates four times, with `send` following or else down, and returns all that `send` said.
fn rotate_and_expect_all(way: &str, pattern: &str, is_following: bool) -> String {
    let (bench, args) = (Bench::new(), [pattern, "--rotated", "far/away/*"]);
    fs::create_dir_all(bench.path("logs")).unwrap();
    fs::create_dir_all(bench.path("far/away")).unwrap();
    let mut expected = numbered("first", 400);
    bench.write("logs/app.log", &expected);
    let mut said = bench.send(&args);
    let _follower = is_following.then(|| bench.start(&[&args[..], &["--follow"]].concat()));
    for round in 0..5 {
        let lines = numbered(&format!("round {round}"), [1, 500][round % 2]);
        bench.append("logs/app.log", &lines);
        expected += &lines;
        if round < 4 {
            rotate(&bench, way, round);
        }
    }
    if !is_following {
        said += &bench.send(&args);
    }
    process::wait_until(way, || bench.stored().len() >= expected.len());
    assert!(bench.stored() == expected, "{way:?} with {pattern}");
    assert!(!bench.values().contains(&"gap".into()), "{way:?} with {pattern}");
    if is_following { bench.said() } else { said }
}

fn try_each_way(is_following: bool) {
    for (way, pattern) in WAYS.iter().flat_map(|way| [(way, "logs/app.log"), (way, "logs/app*")]) {
        let said = rotate_and_expect_all(way, pattern, is_following);
        assert!(!said.contains("warning") && !said.contains("error"), "{way:?}: {said}");
    }
}

#[test]
fn four_rotations_while_send_is_down_lose_and_repeat_nothing() {
    try_each_way(false);
}

#[test]
fn four_rotations_under_a_follower_lose_and_repeat_nothing() {
    try_each_way(true);
}

#[test]
fn a_compressed_file_is_read_and_is_not_sent_again_if_its_plain_form_was() {
    let bench = Bench::new();
    let pack = |tool, args: &[&str]| {
        process::succeeded(process::run(
            Command::new(tool).args(args).current_dir(bench.path("")),
            b"",
        ))
    };
    bench.write("a.txt", "a\n");
    bench.send(&["*.txt*"]);
    bench.write("b.txt", "b\n");
    pack("gzip", &["a.txt"]);
    pack("zstd", &["--rm", "b.txt"]);
    for _ in 0..2 {
        bench.send(&["*.txt*"]);
    }
    assert_eq!(bench.values(), ["a", "b"]);
}

#[test]
fn a_rotation_that_cannot_be_unpacked_is_warned_of_only_if_it_was_never_seen() {
    let bench = Bench::new();
    let compress = |name: &str| {
        bench.write(name, b"\xFD7zXZ\0");
        bench.write("app.log", "next\n");
    };
    bench.write("app.log", "sent\n");
    bench.send(&["app.log"]);
    compress("app.log.1.xz");
    assert!(!bench.send(&["app.log"]).contains("warning"));
    compress("app.log.2.xz");
    assert!(bench.send(&["app.log"]).contains("app.log.2.xz is compressed"));
    assert!(!bench.send(&["app.log"]).contains("warning"));
}

#[test]
fn an_unfinished_archive_is_an_error_and_its_last_line_waits() {
    let (bench, text) = (Bench::new(), numbered("line", 50_000));
    let whole = zstd::encode_all(text.as_bytes(), 1).unwrap();
    bench.write("a.zst", &whole[..whole.len() / 2]);
    for _ in 0..2 {
        assert!(bench.send_fails(&["a.zst"]).contains("a.zst is unfinished or damaged"));
    }
    bench.write("a.zst", &whole);
    bench.send(&["a.zst"]);
    assert!(bench.stored() == text);
    let piped = process::failed(process::run(&mut bench.command(&[]), &whole[..100]));
    assert!(piped.contains("standard input is compressed"), "{piped}");
}
