//! `ackline read` as a query, and its output for people.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use crate::process::{AgentProcess, Running, TRANSPORTS, failed, run, succeeded};
use crate::terminal::pseudo_terminal;

/// Container lines, which bring their own times.
fn furnished(flags: &[&str]) -> AgentProcess {
    let agent = AgentProcess::start(flags, "");
    for (host, lines) in
        [("web-1", ["01 timeout 1", "03 time out 2"]), ("web-2", ["02 timeout 3", "05 fine"])]
    {
        let cri =
            |line: &str| format!("2020-01-01T14:{}:00Z stdout F {}\n", &line[..2], &line[3..]);
        let meta = format!("_host={host}");
        agent.run(&["send", "--format", "cri", "--meta", &meta], &lines.map(cri).concat());
    }
    agent
}

#[test]
fn flags_narrow_a_read_and_times_are_local() {
    for transport in TRANSPORTS {
        let agent = furnished(&["--transport", transport]);
        for (flags, found) in [
            (
                &["--since", "2020-01-01T14:02:00Z", "--until", "2020-01-01 17:05"][..],
                "time out 2\ntimeout 3\n",
            ),
            (&["--where", "_host=web-1", "--grep", "time ?out", "--tail", "1"], "time out 2\n"),
            (&["--since", "15m"], ""),
            (&["--tail", "1", "--format", "text"], "2020-01-01T17:05:00.000+03:00 web-2 - fine\n"),
        ] {
            let mut read = agent.command(&[&["read", "--transport", transport], flags].concat());
            assert_eq!(succeeded(run(read.env("TZ", "MSK-3"), b"")), found, "{flags:?}");
        }
    }
}

#[test]
fn a_tail_is_followed_by_new_matches() {
    let agent = furnished(&[]);
    let mut read = agent.command(&["read", "--grep", "timeout", "--tail", "1", "--follow"]);
    let mut read = Running::spawn(read.stdout(Stdio::piped()));
    let mut lines = BufReader::new(read.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "timeout 3");
    agent.run(&["send"], "other\ntimeout 4\n");
    assert_eq!(lines.next().unwrap(), "timeout 4");
}

#[test]
fn a_consumer_takes_a_time_to_move_to_and_no_filter() {
    let agent = furnished(&[]);
    agent.run(&["read", "--consumer", "c"], "");
    agent.run(&["consumer", "seek", "c", "2020-01-01T14:04:00Z"], "");
    assert_eq!(agent.run(&["read", "--consumer", "c"], ""), "fine\n");
    let mut in_no_zone = agent.command(&["read", "--since", "14:02"]);
    assert!(failed(run(in_no_zone.env("TZ", "Europe/Berln"), b"")).contains("no known time zone"));
    for (flags, cause) in [
        (&["--consumer", "c", "--tail", "1"][..], "cannot be used with"),
        (&["--since", "soon"], "such as 15m"),
        (&["--grep", "a("], "unclosed group"),
    ] {
        let error = run(&mut agent.command(&[&["read"], flags].concat()), b"");
        assert!(failed(error).contains(cause), "{flags:?}");
    }
}

#[test]
fn text_cannot_steer_a_terminal_and_has_colour_only_on_one() {
    let agent = AgentProcess::start(&[], "");
    let mut send = agent.command(&["send", "--join-traces", "--meta", "_host=a\x1b[2J\nb"]);
    succeeded(run(
        &mut send,
        &[&b"Error: \x1b]0;x\x07\r\xff"[..], "\u{9b}\u{202e}я\n\tat a.B(C.java:1)\n".as_bytes()]
            .concat(),
    ));
    let payload = r"Error: \u{1b}]0;x\u{7}\r\xff\u{9b}\u{202e}я";
    let piped = agent.run(&["read", "--format", "text"], "");
    assert_eq!(piped[30..], format!("a\\u{{1b}}[2J\\nb - {payload}\\n\tat a.B(C.java:1)\n"));

    let (terminal, screen) = pseudo_terminal();
    let mut read = agent.command(&["read", "--format", "text"]);
    assert!(read.env_remove("NO_COLOR").stdout(terminal).status().unwrap().success());
    drop(read);
    let mut shown = Vec::new();
    // A terminal that nobody has open any more ends with an error.
    File::read_to_end(&mut { screen }, &mut shown).unwrap_err();
    let shown = String::from_utf8(shown).unwrap();
    assert!(
        shown.starts_with("\x1b[2m")
            && shown.ends_with(&format!("\x1b[0m {payload}\r\n    \tat a.B(C.java:1)\r\n")),
        "{shown:?}"
    );
}
