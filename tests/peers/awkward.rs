//! Peers that are slow or leave. Nobody deadlocks, and nobody spins while waiting.

use std::fs::{self, File};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::process::{AgentProcess, Running, ackline, wait_until};
use crate::relay::{Quirk, Relay, Side, TINY_WINDOW};
use crate::support::*;

const NO_ERROR: u32 = 0;
const INTERNAL_ERROR: u32 = 2;
const ENHANCE_YOUR_CALM: u32 = 11;

/// User and system time, in hundredths of a second.
fn cpu_ticks(process: &Running) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

/// Runs a command through the relay, and returns its standard output.
fn meet(agent: &AgentProcess, relay: &Relay, args: &[&str]) -> String {
    let mut command = ackline(agent.dir.path());
    command.args(args).args(["--agent", &relay.address]);
    command.stdin(File::open(agent.path("input")).unwrap());
    let mut client = Running::spawn(command.stdout(File::create(agent.path("output")).unwrap()));

    wait_until("the quirk", || relay.state.is_stalled.load(SeqCst));
    wait_until("both ends to wait without spinning", || {
        let ticks = || cpu_ticks(&client) + cpu_ticks(agent.running());
        let before = ticks();
        std::thread::sleep(Duration::from_millis(300));
        ticks() - before <= 1
    });
    relay.state.is_stalled.store(false, SeqCst);
    assert!(client.wait().success());
    fs::read_to_string(agent.path("output")).unwrap()
}

/// Sends `count` records past the quirk, and lets `check` look at the relay.
fn sending_meets(victim: Side, quirk: Quirk, count: usize, check: impl Fn(&Relay) + Sync) {
    on_both_transports(|transport| {
        let agent = AgentProcess::start(&["--transport", transport], "compress = false");
        fs::write(agent.path("input"), lines(count)).unwrap();
        let relay = Relay::start(&agent.address, victim, quirk);
        meet(&agent, &relay, &["send", "--transport", transport]);
        assert!(agent.run(&["read"], "") == lines(count), "{quirk:?}");
        check(&relay);
    });
}

fn reading_meets(victim: Side, quirk: Quirk, count: usize, check: impl Fn(&Relay) + Sync) {
    on_both_transports(|transport| {
        let agent = AgentProcess::start(&["--transport", transport], "compress = false");
        fs::write(agent.path("input"), "").unwrap();
        agent.run(&["send"], &lines(count));
        let relay = Relay::start(&agent.address, victim, quirk);
        assert!(
            meet(&agent, &relay, &["read", "--transport", transport]) == lines(count),
            "{quirk:?}"
        );
        check(&relay);
    });
}

fn connections(expected: usize) -> impl Fn(&Relay) {
    move |relay| assert_eq!(relay.state.connections.load(SeqCst), expected)
}

fn kept_to_the_window(relay: &Relay) {
    assert_eq!(relay.state.largest_data.load(SeqCst), TINY_WINDOW as usize);
    connections(1)(relay);
}

fn goaway(last_stream: u32, code: u32) -> Quirk {
    Quirk::GoAway { last_stream, code, reason: "" }
}

#[test]
fn a_client_sends_through_a_tiny_window() {
    sending_meets(Side::Client, Quirk::TinyWindow, 50, kept_to_the_window);
}

#[test]
fn an_agent_serves_through_a_tiny_window() {
    reading_meets(Side::Agent, Quirk::TinyWindow, 50, kept_to_the_window);
}

#[test]
fn a_client_speaks_first_to_a_peer_that_holds_back_its_headers() {
    sending_meets(Side::Client, Quirk::LateHeaders, 50, connections(1));
    reading_meets(Side::Client, Quirk::LateHeaders, 50, connections(1));
}

#[test]
fn a_call_outlives_a_goaway_that_spares_it() {
    sending_meets(Side::Client, goaway(1, NO_ERROR), 3000, connections(1));
    sending_meets(Side::Agent, goaway(0, NO_ERROR), 3000, connections(1));
}

#[test]
fn a_goaway_that_ends_the_call_in_mid_batch_costs_one_reconnect() {
    for code in [NO_ERROR, INTERNAL_ERROR] {
        sending_meets(Side::Client, goaway(0, code), 3000, connections(2));
    }
    reading_meets(Side::Client, goaway(0, NO_ERROR), 3000, connections(2));
}

#[test]
fn a_goaway_for_too_many_pings_makes_them_rarer() {
    on_both_transports(|transport| {
        let agent = AgentProcess::start(&[], "");
        let quirk =
            Quirk::GoAway { last_stream: 0, code: ENHANCE_YOUR_CALM, reason: "too_many_pings" };
        let relay = Relay::start(&agent.address, Side::Client, quirk);
        expect_rarer_pings_after_sending(transport, &relay.address);
    });
}
