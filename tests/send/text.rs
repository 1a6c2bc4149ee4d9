//! Files as they are really saved.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::bench::{Bench, assert_says};
use crate::process::{self, wait_until};

const READ_BYTES: usize = 256 << 10;

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn only_the_bom_and_line_ends_are_dropped() {
    let bench = Bench::new();
    // Its CR is the last byte of the first read.
    let first = vec![b'x'; READ_BYTES - 1];
    let lines: [&[u8]; 6] =
        [&first, &[0; 500], b"\xFF\xFE\xC3", b"", "\u{feff}a\rb".as_bytes(), b"end"];
    bench.write("app.log", ["\u{feff}".as_bytes(), &lines.join(&b"\r\n"[..])].concat());
    bench.send(&["app.log"]);
    assert!(bench.read(&[]) == [lines.join(&b'\n'), vec![b'\n']].concat());
}

#[test]
fn utf16_gives_the_records_of_its_utf8_twin_and_resumes() {
    let lines = "журнал 🙂 \u{a0a}\r\n".repeat(20_000);
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bench = Bench::new();
        for more in ["\u{feff}", &lines, "\u{feff}last"] {
            bench.append("app.log", utf16(more, to_bytes));
            bench.send(&["app.log"]);
        }
        assert!(bench.stored() == lines.replace('\r', "") + "\u{feff}last\n");

        let mut piped = bench.command(&["--queue", "piped"]);
        process::succeeded(process::run(&mut piped, &utf16("\u{feff}ж\r\nz", to_bytes)));
        assert_eq!(bench.read(&["--queue", "piped"]), "ж\nz\n".as_bytes());
    }
}

#[test]
fn a_follower_waits_for_the_rest_of_a_utf16_character() {
    let (bench, bytes) = (Bench::new(), utf16("\u{feff}a\n🙂\n", u16::to_le_bytes));
    bench.write("app.log", &bytes[..9]);
    let _follower = bench.start(&["app.log", "--follow"]);
    bench.expect("a\n");
    bench.append("app.log", &bytes[9..]);
    bench.expect("a\n🙂\n");
}

#[test]
fn a_line_of_100_mb_arrives_in_marked_pieces_with_flat_memory() {
    let (bench, line) = (Bench::new(), "0123456789".repeat(10_000_000));
    bench.write("app.log", &line);
    bench.append("app.log", "\nnormal\n");
    let follower = bench.start(&["app.log", "--follow"]);
    wait_until("the last line", || bench.read(&["--from", "26"]) == b"normal\n");
    assert!(follower.status_field("VmHWM") < 90 << 10);
    assert_says(&bench.said(), "is sent in pieces");
    assert_eq!(bench.said().lines().count(), 1, "{}", bench.said());

    let stored = bench.stored();
    assert!(stored.lines().take(26).collect::<String>() == line);
    let json = String::from_utf8(bench.read(&["--format", "json", "--from", "24"])).unwrap();
    let marks: Vec<_> =
        json.lines().map(|record| record.contains(r#""_partial":"true""#)).collect();
    assert_eq!(marks, [true, false, false]);
}

#[test]
fn unwritten_space_is_not_text() {
    let bench = Bench::new();
    let file = File::create(bench.path("app.log")).unwrap();
    file.set_len(1 << 40).unwrap();
    for (position, text) in [(100, "one\n"), (104, "two\n"), (1 << 36, "far\n")] {
        file.write_all_at(text.as_bytes(), position).unwrap();
        bench.send(&["app.log"]);
    }
    assert_eq!(bench.stored(), "one\ntwo\nfar\n");
}

#[test]
fn a_named_encoding_is_converted_and_none_is_guessed() {
    let (bench, wide) = (Bench::new(), utf16("été\r\nok\r\n", u16::to_le_bytes));
    for (label, bytes) in [("latin1", &b"\xE9t\xE9\r\nok"[..]), ("utf-16le", &wide)] {
        bench.write(label, bytes);
        bench.send(&[label, "--encoding", label, "--queue", label]);
        assert_eq!(bench.read(&["--queue", label]), "été\nok\n".as_bytes());
    }
    assert_eq!(bench.send(&["utf-16le"]).matches("--encoding").count(), 1);
    assert_says(&bench.send_fails(&["latin1", "--encoding", "klingon"]), "not a known encoding");
}
