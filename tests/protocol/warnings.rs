//! What a session says through `tracing`.

use std::io;
use std::sync::{Arc, Mutex};

use tracing::Level;

use crate::lab::{Lab, SECOND, version};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn each_outage_is_one_warning_and_so_is_a_sender_that_is_dropped_in_one() {
    let log = Log::default();
    let count = |text| String::from_utf8_lossy(&log.0.lock().unwrap()).matches(text).count();
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(move || writer.clone());
    // With one subscriber only, a thread that has none would turn these events off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _installed = tracing::subscriber::set_default(subscriber.finish());

    let lab = &mut Lab::new();
    let sender = lab.sender(version(1));
    lab.agent.cut();
    lab.pass(10 * SECOND);
    assert_eq!(count("keeps trying"), 0, "a reconnect that works is no outage");
    for outages in 1..=2 {
        lab.agent.set_reachable(true);
        lab.pass(10 * SECOND);
        lab.agent.set_reachable(false);
        lab.pass(60 * SECOND);
        assert_eq!(count("keeps trying"), outages);
    }
    lab.now(sender.feed("stuck")).unwrap();
    drop(sender);
    assert_eq!(count("dropped with records unconfirmed"), 1);
}
