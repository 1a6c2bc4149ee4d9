//! What every transport and its listener must do.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ackline::agent::{Agent, AgentConfig};
use ackline::transport::{Code, Inbound, Incoming, Reply, Service, Status, Transport};
use ackline::{Client, Clock, Entry, Session, SessionConfig, Threads};
use bytes::Bytes;
use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::{self, BoxFuture, Either, poll_fn, select};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

const AWKWARD_TEXT: &str = "100% «wrong», %41";

type Serve = Box<dyn FnOnce(Arc<dyn Service>) -> BoxFuture<'static, io::Result<()>> + Send>;

pub(crate) struct Pair {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) serve: Serve,
    pub(crate) clock: Arc<dyn Clock>,
}

/// Says on its channel when the server's side of a call is dropped.
struct TestService(UnboundedSender<()>);

struct Farewell(UnboundedSender<()>);

impl Drop for Farewell {
    fn drop(&mut self) {
        let _ = self.0.unbounded_send(());
    }
}

impl Service for TestService {
    fn call(&self, path: &str, requests: Incoming) -> Reply {
        let whole = |inbound| {
            future::ok(if let Inbound::Message(message) = inbound { Some(message) } else { None })
        };
        let echo = requests.try_filter_map(whole);
        let messages = match path {
            "/test/Echo" => echo.boxed(),
            "/test/EchoOnceAndFail" => echo
                .take(1)
                .chain(stream::iter([Err(Status::new(Code::AlreadyExists, AWKWARD_TEXT))]))
                .boxed(),
            _ => stream::pending().chain(echo).boxed(),
        };
        let farewell = Farewell(self.0.clone());
        let messages = messages.inspect(move |_| {
            let _dropped_with_the_call = &farewell;
        });
        Reply { max_request_size: Some(12_345), messages: messages.boxed() }
    }
}

impl Pair {
    /// Runs `test` while the test service is served.
    async fn with_service<F: Future>(
        self,
        test: impl FnOnce(Arc<dyn Transport>, mpsc::UnboundedReceiver<()>) -> F,
    ) -> F::Output {
        let (farewells, heard) = mpsc::unbounded();
        beside((self.serve)(Arc::new(TestService(farewells))), test(self.transport, heard)).await
    }
}

async fn beside<T>(background: impl Future, test: impl Future<Output = T>) -> T {
    match select(pin!(background), pin!(test)).await {
        Either::Left(_) => panic!("the test outlasted what runs beside it"),
        Either::Right((result, _)) => result,
    }
}

pub(crate) async fn in_time(test: impl Future<Output = ()>) {
    let (mut sleep, deadline) =
        (Threads::default().sleep(), Instant::now() + Duration::from_secs(60));
    beside(poll_fn(move |cx| sleep.poll_until(deadline, cx)), test).await;
}

/// A call that has been answered once, and stays open.
async fn open_echo(transport: &dyn Transport) -> Reply {
    let requests = stream::iter([Bytes::from("hello")]).chain(stream::pending());
    let mut reply = transport.call("/test/Echo", requests.boxed()).await.unwrap();
    assert_eq!(reply.messages.try_next().await.unwrap().unwrap(), "hello");
    reply
}

pub(crate) async fn messages_arrive_whole_and_in_order_and_a_half_close_ends_in_ok(pair: Pair) {
    let message =
        |len: usize| Bytes::from((0..251).collect::<Vec<u8>>().repeat(len / 251 + 1)).slice(..len);
    let sent: Vec<_> =
        [0, 1, 5, 16_384, 9_000_000, 0, 70_000].into_iter().chain(0..300).map(message).collect();
    pair.with_service(|transport, _| async move {
        let reply = transport.call("/test/Echo", stream::iter(sent.clone()).boxed()).await.unwrap();
        assert_eq!(reply.max_request_size, Some(12_345));
        assert!(reply.messages.try_collect::<Vec<_>>().await.unwrap() == sent);
    })
    .await;
}

pub(crate) async fn a_status_keeps_its_code_and_text_after_the_messages_before_it(pair: Pair) {
    pair.with_service(|transport, _| async move {
        let endless = stream::repeat(Bytes::from(vec![1; 100_000]));
        let mut messages =
            transport.call("/test/EchoOnceAndFail", endless.boxed()).await.unwrap().messages;
        assert_eq!(messages.try_next().await.unwrap().unwrap().len(), 100_000);
        assert_eq!(messages.try_next().await, Err(Status::new(Code::AlreadyExists, AWKWARD_TEXT)));
    })
    .await;
}

pub(crate) async fn dropping_a_call_drops_the_servers_side(pair: Pair) {
    pair.with_service(|transport, mut farewells| async move {
        drop(transport.call("/test/Deaf", stream::pending().boxed()).await.unwrap());
        assert_eq!(farewells.next().await, Some(()));
    })
    .await;
}

pub(crate) async fn a_server_that_does_not_read_holds_the_client_back_and_no_other_call(
    pair: Pair,
) {
    pair.with_service(|transport, _| async move {
        let (taken, mebibyte) = (Arc::new(AtomicUsize::new(0)), Bytes::from(vec![0; 1 << 20]));
        let count = taken.clone();
        let requests = stream::repeat(mebibyte)
            .take(100)
            .inspect(move |_| _ = count.fetch_add(1, Ordering::Relaxed))
            .boxed();
        let mut deaf = transport.call("/test/Deaf", requests).await.unwrap();
        let others = async {
            for _ in 0..20 {
                open_echo(&*transport).await;
            }
        };
        beside(deaf.messages.next(), others).await;
        assert!(taken.load(Ordering::Relaxed) <= 6);
    })
    .await;
}

pub(crate) async fn a_listener_that_is_gone_fails_open_and_new_calls(pair: Pair) {
    let transport = pair.transport.clone();
    let mut open =
        pair.with_service(|transport, _| async move { open_echo(&*transport).await }).await;
    assert_eq!(open.messages.try_next().await.unwrap_err().code(), Code::Unavailable);
    let late = async {
        transport.call("/test/Echo", stream::pending().boxed()).await?.messages.try_next().await
    };
    assert_eq!(late.await.unwrap_err().code(), Code::Unavailable);
}

pub(crate) async fn a_session_stores_and_a_consumer_commits(
    Pair { transport, serve, clock }: Pair,
) {
    let dir = tempfile::tempdir().unwrap();
    let config = AgentConfig { data_directory: dir.path().into(), ..AgentConfig::default() };
    let agent = Agent::open(config, clock.clone()).await.unwrap();
    let payload = |number: u64| format!("{number:0200}");
    let (sender, session) =
        Session::new(transport.clone(), clock.clone(), SessionConfig::default());
    let session = session.boxed();
    let test = async {
        let sending = async {
            sender.send(payload(0)).await.unwrap();
            for number in 1..20_000 {
                sender.feed(payload(number)).await.unwrap();
            }
            sender.close(Duration::from_secs(50)).await.unwrap();
        };
        future::join(session, sending).await;

        let client = Client::new(transport, clock);
        let mut consumer = client.consumer("default", "c").await.unwrap().up_to_present();
        for number in 0..20_000 {
            let Some(Entry::Record(record)) = consumer.try_next().await.unwrap() else {
                panic!("no record")
            };
            assert_eq!((record.offset(), record.payload()), (number, payload(number).as_bytes()));
        }
        consumer.commit().await.unwrap();
        assert!(
            client.consumer("default", "c").await.unwrap().up_to_present().next().await.is_none()
        );
        agent.shutdown().await;
    };
    beside(serve(Arc::new(agent.clone())), test).await;
}
