//! Messages as senders write them, and streams cut anywhere.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::wire::tests::seeded;

/// The time, the metadata and the payload. `?` marks one that did not parse.
fn show(message: &[u8], now: &str) -> String {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let (now, mut shown) =
        (now.parse::<Timestamp>().unwrap().as_microsecond() as u64, String::new());
    let is_parsed = Parser::new(zone, false).parse(message, "peer", now, |record| {
        let time =
            record.timestamp.map(|it| Timestamp::from_microsecond(it as i64).unwrap().to_string());
        let meta = Vec::from_iter(record.meta.iter().map(|(key, value)| format!("{key}={value}")));
        shown = format!(
            "{} {} | {}",
            time.unwrap_or("-".into()),
            meta.join(" "),
            record.payload.escape_ascii()
        );
    });
    if is_parsed { shown } else { format!("? {shown}") }
}

#[test]
fn each_form_gives_its_fields() {
    let user = "_severity=notice _facility=user";
    for (message, shown) in [
        (
            &b"<165>1 2030-01-02T03:04:05.678+01:00 web shop 42 ID7 [a@1 k=\"x\\\"\\]\\n\" k=\"\"][_gap] \xEF\xBB\xBFtext \xff\n"[..],
            "2030-01-02T02:04:05.678Z _host=web _severity=notice _facility=local4 _app=shop _pid=42 _msgid=ID7 a@1.k=x\"]\\n a@1.k#2= _attribute._gap= | text \\xff".to_owned(),
        ),
        (b"<13>1 - - - - - -", format!("- _host=peer {user} | ")),
        (b"<13>Jan  2 03:04:05 web sshd[7]: a  b", format!("2030-01-02T02:04:05Z _host=web {user} _app=sshd _pid=7 | a  b")),
        (b"<13>Dec 31 23:00:00 kernel: x\r\n", format!("2029-12-31T22:00:00Z _host=peer {user} _app=kernel | x")),
        (b"<13>Jan 2 03:04:05 web no tag", format!("2030-01-02T02:04:05Z _host=web {user} | no tag")),
        (b"<13>2030-01-02T03:04:05Z web app: x", format!("2030-01-02T03:04:05Z _host=web {user} _app=app | x")),
        (b"<13>Jan  2 03:04:05.25 web a: x", format!("2030-01-02T02:04:05.25Z _host=web {user} _app=a | x")),
        (b"<13>Jan  2 03:04:05 user=bob left", format!("2030-01-02T02:04:05Z _host=peer {user} | user=bob left")),
        (b"<13>ERROR: no time\0", format!("- _host=peer {user} | ERROR: no time")),
        (b"<13>Feb 30 00:00:00 x", format!("- _host=peer {user} | Feb 30 00:00:00 x")),
    ] {
        assert_eq!(show(message, "2030-01-02T12:00:00Z"), shown);
    }
}

#[test]
fn what_does_not_parse_is_kept_whole() {
    for message in [
        "text",
        "<192>x",
        "<>x",
        "<13",
        "<13>1 soon a b c d - x",
        "<13>1 - a b c d [open k=\"v",
        "<13>1 - a",
    ] {
        let whole = format!("? - _host=peer | {}", message.as_bytes().escape_ascii());
        assert_eq!(show(message.as_bytes(), "2030-01-02T12:00:00Z"), whole);
    }
}

#[test]
fn a_time_with_no_year_or_zone_is_the_one_near_the_present() {
    for (time, now, meant) in [
        ("Jan  1 00:00:01", "2030-12-31T22:59:00Z", "2030-12-31T23:00:01Z"),
        ("Oct 27 02:30:00", "2030-10-27T00:31:00Z", "2030-10-27T00:30:00Z"),
        ("Oct 27 02:30:00", "2030-10-27T01:31:00Z", "2030-10-27T01:30:00Z"),
    ] {
        assert!(
            show(format!("<13>{time} x").as_bytes(), now).starts_with(meant),
            "{time} at {now}"
        );
    }
}

/// The frames, and what is left at the end.
fn frames(framing: Framing, stream: &[u8], cuts: &[usize]) -> (Vec<String>, Vec<u8>) {
    let (mut framer, mut frames, mut buffer, mut unread) =
        (Framer::new(framing, 12), Vec::new(), Vec::new(), stream);
    for cut in cuts.iter().chain([&usize::MAX]) {
        let (chunk, rest) = unread.split_at(unread.len().min(*cut));
        buffer.extend_from_slice(chunk);
        let mut input = &buffer[..];
        while let Some((frame, number)) = framer.next(&mut input) {
            frames.push(match frame {
                Frame::Message(text) => format!("{number} {}", text.escape_ascii()),
                Frame::Command(name) => format!("{number} !{}", name.escape_ascii()),
                Frame::Oversized => format!("{number} !oversized"),
                Frame::Broken => return (frames, b"broken".into()),
            });
        }
        (buffer, unread) = (input.into(), rest);
    }
    (frames, buffer)
}

#[test]
fn lengths_and_lines_can_be_mixed_and_what_is_too_large_costs_only_itself() {
    let stream = b"<1>a\n12 apples\n6 <1>b\nc3 xyz\n13 <1>0123456789<1>0123456789\n<1>d\0<1>half";
    let (found, left) = frames(Framing::Plain, stream, &[]);
    assert_eq!(
        found,
        ["0 <1>a", "0 12 apples", "0 <1>b\\nc", "0 xyz", "0 !oversized", "0 !oversized", "0 <1>d"]
    );
    assert_eq!(left, b"<1>half");
    let (found, _) = frames(Framing::Plain, b"999 <-- sent\n9 <html>\n<1>a\n", &[]);
    assert_eq!(found, ["0 999 <-- sent", "0 9 <html>", "0 <1>a"]);
    let (found, left) = frames(
        Framing::Relp,
        b"1 open 1 x\n2 syslog 3 a\nb\n3 syslog 13 0123456789abc\n4 close 0\nGET /",
        &[],
    );
    assert_eq!(found, ["1 !open", "2 a\\nb", "3 !oversized", "4 !close"]);
    assert_eq!(left, b"broken");
}

fn pieces(of: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![9 => proptest::sample::select(of).prop_map(|it| it.as_bytes().to_vec()), 1 => vec(any::<u8>(), 1..3)];
    vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_stream_gives_the_same_frames_however_it_is_cut(stream in pieces(&["1", "3 ", "20 ", "<1>", "\n", " ", "ab", "1 syslog ", "0"]), cuts in vec(0..9usize, 0..40), is_relp: bool) {
        let framing = if is_relp { Framing::Relp } else { Framing::Plain };
        prop_assert_eq!(frames(framing, &stream, &cuts), frames(framing, &stream, &[]));
    }

    #[test]
    fn the_payload_is_always_the_end_of_the_message_and_no_key_is_forged(start in 0..3usize, rest in pieces(&["- ", "[", "]", "_gap", " k=\"", "\"", "\\", " ", "a[1]: ", "a"])) {
        let message = [["<13>", "<13>1 - - - - - ", "<13>Jan  2 03:04:05 "][start].as_bytes(), &rest, b"."].concat();
        Parser::new(TimeZone::UTC, start == 2).parse(&message, "peer", 1 << 50, |record| {
            assert!(message.ends_with(&record.payload) && record.meta.iter().all(|(key, _)| !key.starts_with("_gap")));
        });
    }
}
