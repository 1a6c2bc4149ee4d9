//! The state directory.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};

use crate::bench::{Bench, assert_says};
use crate::process::{self, ackline};

const FIXTURE: &str = include_str!("fixtures/bookmark-v1");

fn sealed(fields: &str) -> String {
    format!("ackline-bookmark 1\nchecksum {:010}\n{fields}", crc32fast::hash(fields.as_bytes()))
}

#[test]
fn it_is_the_option_then_systemds_then_xdg_then_home() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    let systemd = format!("{}:/unused", bench.path("systemd").display());
    let places = ["option", "systemd", "state/ackline", "home/.local/state/ackline"];
    for (rank, place) in places.into_iter().enumerate() {
        let mut command = bench.command(&["app.log"]);
        command.env("HOME", bench.path("home"));
        match rank {
            0 => command.args(["--state-dir", "option"]).env("STATE_DIRECTORY", &systemd),
            1 => command.env("STATE_DIRECTORY", &systemd),
            2 => &mut command,
            _ => command.env("XDG_STATE_HOME", "relative"),
        };
        assert!(!bench.path(place).exists());
        process::succeeded(process::run(&mut command, b""));
        assert!(bench.path(place).join("send/default").is_dir());
    }
}

#[test]
fn it_is_for_its_owner_only() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    bench.send(&["app.log"]);
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let bookmark = &bench.bookmarks()[0];
    assert_eq!((mode(bookmark), mode(bookmark.parent().unwrap())), (0o600, 0o700));
}

#[test]
fn if_it_cannot_be_written_nothing_is_sent() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    let said = bench.send_fails(&["app.log", "--state-dir", "app.log/state"]);
    assert_says(&said, "cannot keep state in app.log/state");
    assert_eq!(bench.stored(), "");
}

#[test]
fn another_queue_or_agent_gets_the_whole_file() {
    let (bench, other) = (Bench::new(), Bench::new());
    bench.write("app.log", "a\n");
    bench.send(&["app.log"]);
    bench.send(&["app.log", "--queue", "default"]);
    bench.send(&["app.log", "--queue", "second"]);
    let mut command = ackline(&bench.path(""));
    command.args(["send", "app.log", "--agent", &other.agent.address]);
    process::succeeded(process::run(&mut command, b""));
    assert_eq!([bench.read(&[]), bench.read(&["--queue", "second"]), other.read(&[])], [b"a\n"; 3]);
}

#[test]
fn another_address_of_the_same_agent_gets_nothing_twice() {
    let bench = Bench::new();
    let by_name = bench.agent.address.replace("127.0.0.1", "localhost");
    for address in [&bench.agent.address, &by_name].repeat(2) {
        bench.append("app.log", "line\n");
        let mut command = ackline(&bench.path(""));
        process::succeeded(process::run(
            command.args(["send", "app.log", "--agent", address]),
            b"",
        ));
    }
    assert_eq!(bench.stored(), "line\n".repeat(4));
}

#[test]
fn two_at_once_share_it_but_not_a_file() {
    let bench = Bench::new();
    bench.write("a.log", "a\n");
    bench.write("b.log", "b\n");
    let _follower = bench.start(&["a.log", "--follow"]);
    bench.expect("a\n");
    bench.send(&["b.log"]);
    assert_says(
        &bench.send_fails(&["a.log", "--again"]),
        "another ackline send or input is sending",
    );
    bench.send(&["a.log", "--queue", "second"]);
    bench.append("a.log", "a\n");
    bench.expect("a\nb\na\n");
}

#[test]
fn a_bookmark_of_version_1_resumes_even_under_another_device_number() {
    let bench = Bench::new();
    bench.write("app.log", "one\ntwo\nthree\n");
    let (path, found) = (bench.path("app.log"), bench.path("app.log").metadata().unwrap());
    let born = found.created().map(|time| time.duration_since(SystemTime::UNIX_EPOCH).unwrap());
    let local = |line: &str| match line.split_once(' ').unwrap().0 {
        "agent" => format!("agent {}\n", bench.agent.address),
        "inode" => format!("inode {}\n", found.ino()),
        "born" => format!("born {}\n", born.as_ref().map_or(0, Duration::as_nanos)),
        key @ ("name" | "place") => format!("{key} {}\n", path.canonicalize().unwrap().display()),
        _ => format!("{line}\n"),
    };
    let fields: String = FIXTURE.lines().skip(2).map(local).collect();
    fs::create_dir_all(bench.path("state/ackline/send/default")).unwrap();
    bench.write("state/ackline/send/default/0.bookmark", sealed(&fields));
    bench.write("app.log.1", "older\n");
    File::open(bench.path("app.log.1")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    bench.send(&["app.log"]);
    bench.send(&["app.log.1"]);
    assert_eq!(bench.stored(), "two\nthree\nolder\n");
    assert_eq!(bench.records()[0]["session_id"], "0123456789abcdef0123456789abcdef");
}

#[test]
fn a_damaged_bookmark_replays_and_a_newer_one_is_refused() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    bench.send(&["app.log"]);
    fs::write(&bench.bookmarks()[0], [0; 400]).unwrap();
    assert_says(&bench.send(&["app.log"]), "is damaged");
    fs::write(&bench.bookmarks()[0], "ackline-bookmark 3\n").unwrap();
    assert_says(&bench.send_fails(&["app.log"]), "format version 3");
    assert_eq!(bench.stored(), "a\na\n");
}

#[test]
fn old_bookmarks_go_only_when_their_files_have() {
    let bench = Bench::new();
    bench.write("kept.log", "a\n");
    bench.write("gone.log", "b\n");
    bench.send(&["kept.log", "gone.log"]);
    bench.remove("gone.log");
    let long_ago = SystemTime::now() - Duration::from_secs(40 * 86_400);
    for path in bench.bookmarks() {
        File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
    bench.send(&["kept.log"]);
    assert_eq!((bench.bookmarks().len(), bench.stored()), (1, "a\nb\n".into()));
}

#[test]
fn metadata_cannot_choose_the_queue() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    assert_says(&bench.send_fails(&["app.log", "--meta", "_queue=x"]), "chosen with --queue");
    assert_eq!(bench.read(&["--queue", "x"]), b"");
}

#[test]
fn a_volume_that_comes_late_is_neither_lost_nor_sent_again() {
    for has_rotated in [false, true] {
        let bench = Bench::new();
        fs::create_dir(bench.path("volume")).unwrap();
        bench.write("volume/app.log", "1\n");
        bench.send(&["volume/app.log"]);
        bench.append("volume/app.log", "2\n");
        if has_rotated {
            bench.rename("volume/app.log", "volume/app.log.1");
        }
        bench.append("volume/app.log", "3\n");
        bench.rename("volume", "unmounted");

        let _follower = bench.start(&["volume/app.log", "--follow"]);
        bench.wait_to_hear("waiting for one");
        bench.rename("unmounted", "volume");
        bench.expect("1\n2\n3\n");
    }
}
