//! Many small files in one run.

use std::sync::atomic::Ordering::SeqCst;

use crate::bench::Bench;
use crate::proxy::{Fault, Proxy};

const FILES: usize = 200;

/// Sends the files through a proxy, and returns that.
fn send_in_order(fault: Option<(Fault, usize)>) -> Proxy {
    let mut bench = Bench::new();
    let proxy = Proxy::start(&bench.agent.address);
    let texts = Vec::from_iter((0..FILES).map(|number| format!("{number} a\n{number} b\n")));
    for (number, text) in texts.iter().enumerate() {
        bench.write(&format!("{number:03}x.log"), text);
    }
    proxy.arm(fault);
    let direct = std::mem::replace(&mut bench.agent.address, proxy.address.clone());
    bench.send(&["*x.log"]);
    bench.agent.address = direct;
    assert_eq!(bench.stored(), texts.concat());
    proxy
}

#[test]
fn they_arrive_in_order_over_few_connections() {
    let connections = send_in_order(None).state.connections.load(SeqCst);
    assert!(connections < FILES / 4, "{connections}");
}

#[test]
fn a_connection_that_breaks_changes_neither_their_order_nor_their_number() {
    for fault in [Fault::LostReply, Fault::LateRequest] {
        assert_eq!(send_in_order(Some((fault, FILES))).state.struck.load(SeqCst), 1);
    }
}
