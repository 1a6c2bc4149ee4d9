//! Which file is new, and which was sent before.

use crate::bench::{Bench, numbered};

#[test]
fn a_file_that_is_truncated_and_regrows_is_read_from_its_start() {
    let banner = numbered("banner", 1000);
    let tiny = ["123456789\n".to_owned(), "987654321\n".to_owned()];
    let longer = [numbered("old", 10), numbered("new", 20)];
    let alike = [banner.clone() + "old\n", banner + "new\nand more\n"];
    for contents in [tiny, longer, alike] {
        let bench = Bench::new();
        for content in &contents {
            bench.write("app.log", content);
            bench.send(&["app.log"]);
        }
        bench.send(&["app.log"]);
        assert_eq!(bench.stored(), contents.concat());
        assert_eq!(bench.bookmarks().len(), 1);
    }
}

#[test]
fn a_new_file_in_a_reused_inode_is_read_from_its_start() {
    let bench = Bench::new();
    for (name, content) in
        [("a.txt", "one\n"), ("a.txt", "two\nthree\n"), ("b.txt", "four, longer\n")]
    {
        bench.write(name, content);
        bench.send(&["*.txt"]);
        bench.remove(name);
    }
    assert_eq!(bench.stored(), "one\ntwo\nthree\nfour, longer\n");
}

#[test]
fn files_that_begin_alike_or_are_equal_are_all_sent() {
    let (bench, banner) = (Bench::new(), numbered("banner", 1000));
    let contents = [banner.clone(), banner.clone(), banner + "more\n"];
    for (name, content) in ["app.log", "app-1.log", "app-2.log"].into_iter().zip(&contents) {
        bench.write(name, content);
        bench.send(&["app*"]);
    }
    assert_eq!(bench.stored(), contents.concat());
}

#[test]
fn a_successor_with_the_same_ten_bytes_is_a_new_file() {
    let bench = Bench::new();
    bench.write("app.log", "started..\n");
    bench.send(&["app.log"]);
    bench.rename("app.log", "app.log.1");
    bench.write("app.log", "started..\n");
    bench.send(&["app.log"]);
    assert_eq!(bench.stored(), "started..\nstarted..\n");
}

#[test]
fn another_name_for_a_file_sends_nothing_twice() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    bench.send(&["app.log"]);
    std::os::unix::fs::symlink("app.log", bench.path("link")).unwrap();
    bench.send(&["link", "./data/../app.log"]);

    std::fs::create_dir(bench.path("archive")).unwrap();
    bench.rename("app.log", "archive/app.log");
    bench.write("app.log", "b\n");
    bench.send(&["link"]);
    bench.send(&["archive/app.log"]);
    assert_eq!(bench.stored(), "a\nb\n");
}
