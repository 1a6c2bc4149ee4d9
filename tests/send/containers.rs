//! Containers' logs and stack traces, from a file and from a pipe.

use std::fs;

use crate::bench::{Bench, assert_says};
use crate::process;

const CRI: &str = "\
2030-01-01T00:00:00.000001Z stdout P ERROR it \n\
2030-01-01T00:00:01Z stderr F other\n\
2030-01-01T00:00:02Z stdout F failed\n\
2030-01-01T00:00:03Z stdout F java.io.IOException: closed\n\
2030-01-01T00:00:03Z stdout F \tat a.B.run(B.java:1)\n\
garbage\n";
const DOCKER: &str = r#"{"log":"ERROR it ","stream":"stdout","time":"2030-01-01T00:00:00.000001Z"}
{"log":"other\n","stream":"stderr","time":"2030-01-01T00:00:01Z"}
{"log":"failed\n","stream":"stdout","time":"2030-01-01T00:00:02Z"}
{"log":"java.io.IOException: closed\n","stream":"stdout","time":"2030-01-01T00:00:03Z"}
{"log":"\tat a.B.run(B.java:1)\n","stream":"stdout","time":"2030-01-01T00:00:03Z"}
garbage
"#;
const TRACE: &str = "ERROR it failed\njava.io.IOException: closed\n\tat a.B.run(B.java:1)";

#[test]
fn a_file_and_a_pipe_give_the_same_records() {
    for (format, text) in [("cri", CRI), ("docker", DOCKER)] {
        let (bench, name) = (Bench::new(), "shop_web-1_0b5e/app/0.log");
        let options = ["--format", format, "--join-traces"];
        fs::create_dir_all(bench.path("shop_web-1_0b5e/app")).unwrap();
        bench.write(name, text);
        assert_says(&bench.send(&[&options[..], &[name]].concat()), "1 line did not parse");
        process::succeeded(process::run(&mut bench.command(&options), text.as_bytes()));
        assert_eq!(bench.values(), [TRACE, "other", "garbage"].repeat(2));

        let records = bench.records();
        for trace in [&records[0], &records[3]] {
            assert_eq!(trace["timestamp"], 1_893_456_000_000_001_u64);
            assert_eq!(trace["meta"]["log.iostream"], "stdout");
        }
        let names = ["namespace", "pod", "container"]
            .map(|key| &records[0]["meta"][format!("k8s.{key}.name")]);
        assert_eq!(names, ["shop", "web-1", "app"]);
    }
}

#[test]
fn a_follower_sends_a_joined_record_when_the_file_falls_quiet() {
    let bench = Bench::new();
    bench.write("app.log", "1 one\n  more\n2 two\n  more\n");
    let _follower = bench.start(&["app.log", "--follow", "--record-start", r"^\d"]);
    bench.expect("1 one\n  more\n2 two\n  more\n");
    assert_eq!(bench.records().len(), 2);
    assert_says(&bench.send_fails(&["app.log", "--record-start", "("]), "unclosed group");
}
