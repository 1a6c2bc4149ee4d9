//! Running it again stores nothing twice, and takes nobody else's records for its own.

use std::fs;
use std::time::Duration;

use crate::process::{AgentProcess, Running, failed, run, succeeded, wait_until};
use crate::support::*;

/// Restarts the agent so that it forgets idle sessions at once, and waits until it has.
fn forget_the_import(agent: &mut AgentProcess, config: &str) {
    use ackline::transports::h2::{H2Transport, Smol};

    fs::write(agent.path("agent.toml"), format!("{config}\nsession_retention = '1ms'")).unwrap();
    agent.restart();
    let id = "765f717565756520696d706f72742031";
    wait_until("the session to expire", || {
        let config = ackline::SessionConfig { queue: "q".parse().ok(), ..Default::default() };
        let transport = H2Transport::new(Smol, agent.address.parse().unwrap());
        let ticket = format!("ticket1:{id}:{id}").parse().unwrap();
        let (sender, session) = ackline::Session::with_ticket(transport, Smol, config, ticket);
        let _session = smol::spawn(session);
        smol::block_on(async {
            let last = sender.last_seq_no().await.unwrap();
            sender.close(Duration::from_secs(5)).await.unwrap();
            // Asking counts as activity, so leave the session alone for a while.
            smol::Timer::after(Duration::from_millis(if last == 0 { 0 } else { 1500 })).await;
            last == 0
        })
    });
}

#[test]
fn killed_again_and_again_it_stores_each_record_once() {
    let old = Installation::with(&long_lines(0..8000));
    let agent = AgentProcess::start(&[], "compress = false");
    old.consume("q", "c", 7000);
    old.add_part("q", &long_lines(8000..16_000));
    let on_disk = || {
        let files = fs::read_dir(agent.path("data/q")).into_iter().flatten().flatten();
        files.map(|file| file.metadata().map_or(0, |file| file.len())).sum::<u64>()
    };
    for bytes in [1, 2 << 20, 6 << 20, 10 << 20] {
        let _killed = old.spawn(&agent, &[]);
        wait_until("some progress", || on_disk() >= bytes);
    }
    succeeded(old.import(&agent, &[]));
    assert!(stored(&agent, "q") == long_lines(0..16_000));
    assert!(unread(&agent, "q", "c") == long_lines(7000..16_000));
}

#[test]
fn a_later_run_adds_what_is_new_and_moves_positions_only_forward() {
    let (old, agent) = (Installation::with(&lines(0..5)), agent());
    old.consume("q", "moved-on", 1);
    old.consume("q", "still-old", 1);
    succeeded(old.import(&agent, &[]));
    assert_eq!(unread(&agent, "q", "moved-on"), lines(1..5));
    old.add_part("q", &lines(5..8));
    old.consume("q", "still-old", 5);
    assert_says(&succeeded(old.import(&agent, &[])), "q: 3 new records");

    fs::remove_dir_all(old.path("q-0")).unwrap();
    old.add_part("q", &lines(8..9));
    assert_says(&succeeded(old.import(&agent, &[])), "q: 1 new records");
    assert_eq!(stored(&agent, "q"), lines(0..9));
    assert_eq!(unread(&agent, "q", "moved-on"), lines(5..9));
    assert_eq!(unread(&agent, "q", "still-old"), lines(6..9));
}

#[test]
fn it_resumes_after_the_agent_has_forgotten_the_session() {
    let (old, mut agent) = (Installation::with(&lines(0..5)), agent());
    succeeded(old.import(&agent, &[]));
    forget_the_import(&mut agent, "");
    old.add_part("q", &lines(5..8));
    succeeded(old.import(&agent, &[]));
    assert_eq!(stored(&agent, "q"), lines(0..8));
}

#[test]
fn it_does_not_guess_once_the_imported_records_are_deleted() {
    let config = "compress = false\nmax_queue_size = '256KiB'\nwhen_full = 'drop-oldest'";
    let (old, mut agent) = (Installation::with(&lines(0..5)), AgentProcess::start(&[], config));
    succeeded(old.import(&agent, &[]));
    for _ in 0..4 {
        agent.run(&["send", "--queue", "q"], &long_lines(0..200).join("\n"));
    }
    assert_says(&failed(old.import(&agent, &[])), "may be another installation's");
    assert_says(&succeeded(old.import(&agent, &["--trust"])), "q: 0 new records");

    forget_the_import(&mut agent, config);
    assert_says(&failed(old.import(&agent, &[])), "may have been imported before");
    assert_says(&succeeded(old.import(&agent, &["--trust"])), "q: 5 new records");
}

#[test]
fn another_installation_with_the_same_queue_name_is_refused_until_it_is_renamed() {
    let agent = agent();
    succeeded(Installation::with(&lines(0..5)).import(&agent, &[]));
    let mut alike = lines(0..7);
    alike[2] = "RECORD 00002".into();
    for (records, name) in [(alike, "alike"), (lines(0..3), "shorter")] {
        let other = Installation::with(&records);
        other.consume("q", "c", 3);
        assert_says(&failed(other.import(&agent, &["--trust"])), "another installation's");
        succeeded(other.import(&agent, &["--rename", &format!("q={name}")]));
        assert_eq!(stored(&agent, name), records);
    }
    assert_eq!(unread(&agent, "q", "c"), lines(0..5));
}

#[test]
fn a_directory_that_was_moved_is_the_same_source() {
    let (old, agent) = (Installation::with(&lines(0..5)), agent());
    succeeded(old.import(&agent, &[]));
    fs::rename(old.dir(), agent.path("moved")).unwrap();
    assert_says(&succeeded(run(&mut agent.command(&["import", "moved"]), b"")), "q: 0 new records");
}

#[test]
fn a_later_run_does_not_disturb_a_consumer_that_has_moved_to_the_agent() {
    let (old, agent) = (Installation::with(&lines(0..3)), agent());
    old.consume("q", "c", 1);
    succeeded(old.import(&agent, &[]));
    let output = fs::File::create(agent.path("output")).unwrap();
    let mut read = agent.command(&["read", "--queue", "q", "--consumer", "c", "--follow"]);
    let _reader = Running::spawn(read.stdout(output));
    let has_read =
        |end| fs::read_to_string(agent.path("output")).unwrap().lines().eq(lines(1..end));
    wait_until("the first records", || has_read(3));
    old.add_part("q", &lines(3..5));
    succeeded(old.import(&agent, &[]));
    wait_until("the later records", || has_read(5));
}

#[test]
fn the_target_s_rules_and_its_other_gaps_do_not_stop_a_later_run() {
    let rules = "redact = ['c', '0+']\ndrop = ['[14]$']\n[queues.none]\ndrop = ['.']";
    let (old, agent) = (Installation::with(&lines(0..5)), AgentProcess::start(&[], rules));
    old.consume("q", "c", 2);
    let url = format!("http://{}/api/v1/queues/none/messages?msg_type=gap", agent.http_address);
    ureq::Agent::config_builder().proxy(None).build().new_agent().post(url).send("lost").unwrap();
    for arguments in [&[][..], &["--rename", "q=none"]] {
        succeeded(old.import(&agent, arguments));
        assert_says(&succeeded(old.import(&agent, arguments)), "0 new records");
    }
    let redacted = ["", "2", "3"].map(|end| format!("re[REDACTED]ord [REDACTED]{end}"));
    assert_eq!(stored(&agent, "q"), redacted);
    assert_eq!(unread(&agent, "q", "c"), redacted[1..]);
}
