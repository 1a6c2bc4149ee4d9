//! Which files beside a log are its rotations, and which are not to be sent.

use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::bench::{Bench, assert_says, next_file_time};

fn sent_once(content: &str) -> Bench {
    let bench = Bench::new();
    bench.write("app.log", content);
    bench.send(&["app.log"]);
    next_file_time(&bench);
    bench
}

#[test]
fn rotations_that_keep_the_extension_are_all_sent() {
    for names in [["app-2030-01-01.log", "app-2030-01-02.log"], ["app.2.log", "app.1.log"]] {
        for rotate in [Bench::rename, Bench::copy] {
            let bench = sent_once("a1\n");
            bench.append("app.log", "a2\n");
            for (name, next) in names.into_iter().zip(["b1\n", "c1\n"]) {
                rotate(&bench, "app.log", name);
                next_file_time(&bench);
                bench.write("app.log", next);
            }
            assert!(!bench.send(&["app.log"]).contains("warning"));
            assert_eq!(bench.stored(), "a1\na2\nb1\nc1\n", "{names:?}");
        }
    }
}

#[test]
fn a_link_that_was_repointed_twice_loses_no_target() {
    for target in ["app.log.2030010#", "app-2030010#.log", "other-#.txt"] {
        let bench = Bench::new();
        for day in ["1", "2", "3"] {
            let target = target.replace('#', day);
            next_file_time(&bench);
            bench.write(&target, format!("{day}\n"));
            symlink(target, bench.path("link")).unwrap();
            bench.rename("link", "app.log");
            if day != "2" {
                assert!(!bench.send(&["app.log"]).contains("warning"));
            }
        }
        assert_eq!(bench.stored(), "1\n2\n3\n", "{target}");
    }
}

#[test]
fn an_empty_file_is_finished_from_a_dated_copy_also_under_a_follower() {
    let bench = sent_once("");
    let fill_and_rotate = |line, copy| {
        next_file_time(&bench);
        bench.append("app.log", line);
        bench.copy("app.log", copy);
        bench.write("app.log", "");
    };
    fill_and_rotate("1\n", "app-2030.log");
    let follower = bench.start(&["app.log", "--follow"]);
    bench.expect("1\n");
    follower.signal(Signal::STOP);
    fill_and_rotate("2\n", "app-2031.log");
    follower.signal(Signal::CONT);
    bench.expect("1\n2\n");
}

#[test]
fn what_may_be_another_log_is_named_and_not_sent() {
    for other in ["app-2.log", "app.2.log", "app-2031.log", "app-audit.log", "app.log.old"] {
        let bench = sent_once("1\n");
        bench.write(other, "SECRET\n");
        bench.rename("app.log", "app.log.1");
        bench.write("app.log", "2\n");
        let said = bench.send(&["app.log"]);
        assert_eq!(said.contains(&format!("{other} is not sent")), other.contains('2'), "{said}");
        assert_eq!(bench.stored(), "1\n2\n");
    }
}

#[test]
fn a_log_with_the_same_header_is_no_copy() {
    for other in ["app-audit.log", "app-2.log"] {
        let bench = sent_once("id,name\n");
        bench.write(other, "id,name\nSECRET\n");
        bench.write("app.log", "rewritten\n");
        bench.send(&["app.log"]);
        assert_eq!(bench.stored(), "id,name\nrewritten\n");
    }
}

#[test]
fn the_file_that_is_taken_as_the_copy_is_named() {
    let bench = sent_once("1\n");
    bench.append("app.log", "2\n");
    bench.copy("app.log", "app.log.1");
    bench.write("app.log", "3\n");
    assert_says(&bench.send(&["app.log"]), "app.log is finished from its copy");
}

#[test]
fn a_log_with_a_number_or_a_date_in_its_name_has_rotations_like_any_other() {
    for name in ["10.0.0.1.log", "10.0.0.1", "db-2030-01-01.log", "app.1.log"] {
        for (rotate, end) in
            [(Bench::rename as fn(&Bench, &str, &str), ""), (Bench::copy, ""), (Bench::copy, "*")]
        {
            let (bench, pattern) = (Bench::new(), format!("{name}{end}"));
            bench.write("app.log", "");
            bench.write(name, "1\n");
            bench.send(&[&pattern, "app.log"]);
            bench.append(name, "2\n");
            for (age, next) in [(2, "3\n"), (1, "4\n")] {
                rotate(&bench, name, &format!("{name}.{age}"));
                bench.write(name, next);
            }
            bench.send(&[&pattern, "app.log"]);
            assert_eq!(bench.stored(), "1\n2\n3\n4\n", "{pattern}");
        }
    }
}

#[test]
fn numbered_logs_are_followed_apart_and_their_unfinished_lines_wait() {
    let bench = Bench::new();
    let names = ["10.0.0.1.log", "10.0.0.2.log", "app.log.2030-01-01", "w.1.log"];
    bench.write("w.log", "");
    let _followers = names.map(|name| {
        bench.write(name, "1\nhalf");
        bench.start(&[&name.replace("w.1", "w*"), "--follow"])
    });
    bench.expect(&"1\n".repeat(4));
    names.iter().for_each(|name| bench.append(name, " line\n"));
    bench.expect(&("1\n".repeat(4) + &"half line\n".repeat(4)));
}

#[test]
fn a_wider_argument_sends_the_older_rotations_and_again_only_what_it_names() {
    let bench = Bench::new();
    bench.write("app.log.1", "old\n");
    bench.write("app.log", "new\n");
    for args in [&["app.log"][..], &["app.log*"], &["app.log.1", "--again"], &["app.log*"]] {
        bench.send(args);
    }
    assert_eq!(bench.stored(), "new\nold\nold\n");
}

#[test]
fn a_numbered_log_that_is_named_alone_has_nothing_to_do_with_its_neighbours() {
    let bench = Bench::new();
    ["worker.log", "worker.1.log", "worker.2.log"]
        .iter()
        .for_each(|name| bench.write(name, format!("{name}\n")));
    bench.send(&["worker.1.log"]);
    for (age, next) in [(2, "missed\n"), (1, "new\n")] {
        bench.rename("worker.1.log", &format!("worker.1.log.{age}"));
        bench.write("worker.1.log", next);
    }
    bench.send(&["worker.1.log"]);
    bench.send(&["worker.log", "--from-end"]);
    assert_eq!(bench.stored(), "worker.1.log\nmissed\nnew\n");
    bench.send(&["worker*.log"]);
    assert_eq!(bench.stored(), "worker.1.log\nmissed\nnew\nworker.2.log\n");
}

#[test]
fn rotations_from_before_the_first_run_stay_out_whatever_was_named_first() {
    let bench = Bench::new();
    ["app.log", "app.log.1", "app.log.2"]
        .iter()
        .for_each(|name| bench.write(name, format!("{name}\n")));
    for args in [&["app.log.2"][..], &["app.log"], &["app.log*", "--from-end"]] {
        bench.send(args);
    }
    assert_eq!(bench.stored(), "app.log.2\napp.log\n");
}
