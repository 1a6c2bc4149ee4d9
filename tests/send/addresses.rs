//! One agent under two addresses, and two agents.

use crate::bench::{Bench, next_file_time};
use crate::process::{self, ackline};

fn addresses(bench: &Bench) -> [String; 2] {
    [bench.agent.address.clone(), bench.agent.address.replace("127.0.0.1", "localhost")]
}

#[track_caller]
fn send_quietly(bench: &Bench, address: &str, args: &[&str]) {
    let mut command = ackline(&bench.path(""));
    let output = process::run(command.args(["send", "--agent", address]).args(args), b"");
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success() && !said.contains("warning"), "{said}");
}

#[test]
fn rotations_between_two_addresses_lose_and_repeat_nothing() {
    for argument in ["app.log", "app.log*"] {
        for rotate in [Bench::rename, Bench::copy] {
            let (bench, mut expected) = (Bench::new(), String::new());
            bench.write("app.log", "");
            for (round, which) in [0, 1, 1, 0, 1, 0, 0].into_iter().enumerate() {
                send_quietly(&bench, &addresses(&bench)[which], &[argument]);
                assert_eq!(bench.stored(), expected, "{argument}");
                next_file_time(&bench);
                bench.append("app.log", format!("end {round}\n"));
                rotate(&bench, "app.log", &format!("app.log.{round}"));
                next_file_time(&bench);
                bench.write("app.log", format!("start {round}\n"));
                expected += &format!("end {round}\nstart {round}\n");
            }
        }
    }
}

#[test]
fn from_end_skips_once_for_all_addresses() {
    let bench = Bench::new();
    for (round, address) in addresses(&bench).iter().cycle().take(4).enumerate() {
        bench.append("app.log", format!("{round}\n"));
        send_quietly(&bench, address, &["app.log", "--from-end"]);
    }
    assert_eq!(bench.stored(), "1\n2\n3\n");
}

#[test]
fn a_file_that_rotated_with_no_successor_is_finished_through_another_address() {
    let bench = Bench::new();
    bench.write("app.log", "1\n");
    bench.send(&["app.log"]);
    bench.append("app.log", "2\n");
    bench.rename("app.log", "app.log.1");
    send_quietly(&bench, &addresses(&bench)[1], &["app.log"]);
    assert_eq!(bench.stored(), "1\n2\n");
}

#[test]
fn another_agent_gets_the_rotated_file_whole_and_nothing_twice_after_again() {
    let (bench, other) = (Bench::new(), Bench::new());
    bench.write("app.log", "1\n");
    bench.send(&["app.log"]);
    bench.rename("app.log", "app.log.1");
    bench.write("app.log", "2\n");
    send_quietly(&bench, &other.agent.address, &["app.log"]);
    bench.append("app.log", "3\n");
    bench.send(&["app.log", "--again"]);
    send_quietly(&bench, &other.agent.address, &["app.log"]);
    assert_eq!(other.stored(), "1\n2\n3\n");
}

#[test]
fn a_file_that_one_address_saw_empty_is_not_taken_for_its_successor() {
    let bench = Bench::new();
    bench.write("app.log", "");
    send_quietly(&bench, &addresses(&bench)[1], &["app.log"]);
    for content in ["1\n", "2\n"] {
        bench.write("app.log", content);
        bench.send(&["app.log"]);
    }
    bench.append("app.log", "3\n");
    send_quietly(&bench, &addresses(&bench)[1], &["app.log"]);
    assert_eq!(bench.stored(), "1\n2\n3\n");
}
