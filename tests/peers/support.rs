//! The library as an application uses it, on a transport chosen by name.

use std::sync::Arc;
use std::time::Duration;

use ackline::transport::Transport;
use ackline::transports::h2::{H2Transport, Smol};
use ackline::transports::tonic::{TokioClock, TonicTransport};
use ackline::{Client, Clock, Sender, Session, SessionConfig};

use crate::process::TRANSPORTS;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const HOW_TO_INSTALL: &str = "run the tests with tests/run, which installs it";

pub(crate) struct Stack {
    describe: Box<dyn Fn() -> String>,
    transport: Arc<dyn Transport>,
    clock: Arc<dyn Clock>,
}

/// Runs `test` for both transports at once, each on a thread of its name.
pub(crate) fn on_both_transports(test: impl Fn(&'static str) + Sync) {
    std::thread::scope(|scope| {
        for transport in TRANSPORTS {
            let (thread, test) = (std::thread::Builder::new().name(transport.into()), &test);
            thread.spawn_scoped(scope, move || test(transport)).unwrap();
        }
    });
}

pub(crate) fn as_application<T>(
    name: &str,
    address: &str,
    work: impl AsyncFnOnce(Stack) -> T,
) -> T {
    let address = address.parse().unwrap();
    let stack = match name {
        "tonic" => Stack::new(TonicTransport::new(address), TokioClock),
        _ => Stack::new(H2Transport::new(Smol, address), Smol),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work(stack)).await.expect("it hangs") })
}

/// Polls for something that another process causes, while this one's sessions go on.
pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Pings are a minute apart, so this looks at the setting instead of waiting for them.
pub(crate) fn expect_rarer_pings_after_sending(transport: &str, address: &str) {
    as_application(transport, address, async |stack| {
        assert!((stack.describe)().contains("ping_seconds: 60"));
        // A relay acts in the middle of a large request, so this one must stay large.
        let config = SessionConfig { compress: false, ..Default::default() };
        stack.sender(config).send(vec![b'x'; 1 << 20]).await.unwrap();
        assert!((stack.describe)().contains("ping_seconds: 120"), "{}", (stack.describe)());
    });
}

/// With its number, it takes 1,000 bytes.
pub(crate) fn record(number: usize) -> String {
    format!("{number:01000}")
}

pub(crate) fn lines(count: usize) -> String {
    (0..count).map(|number| record(number) + "\n").collect()
}

impl Stack {
    fn new(transport: impl Transport + std::fmt::Debug, clock: impl Clock) -> Self {
        let transport = Arc::new(transport);
        let shown = transport.clone();
        Self { describe: Box::new(move || format!("{shown:?}")), transport, clock: Arc::new(clock) }
    }

    pub(crate) fn sender(&self, config: SessionConfig) -> Sender {
        let (sender, session) = Session::new(self.transport.clone(), self.clock.clone(), config);
        tokio::spawn(session);
        sender
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.transport.clone(), self.clock.clone())
    }
}
