//! A network around the loopback transport. Messages take time, and a link can fail at either
//! end. Where a real transport's pings would find a dead peer, this one does after the same time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use ackline::Clock;
use ackline::transport::{Reply, Requests, Status, Transport};
use ackline::transports::loopback::{self, LoopbackTransport};
use async_trait::async_trait;
use bytes::Bytes;
use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::{self, AbortHandle, Abortable};
use futures::{FutureExt, StreamExt, stream};

use crate::world::World;

const SERVER_NOTICES: Duration = Duration::from_secs(25);
const CLIENT_NOTICES: Duration = Duration::from_secs(65);

#[derive(Clone)]
pub(crate) struct Network {
    world: World,
    pub(crate) agent: Arc<Mutex<LoopbackTransport>>,
    /// Whether new links may be born with a fault.
    pub(crate) stormy: Arc<AtomicBool>,
    links: Arc<Mutex<Vec<Weak<Link>>>>,
}

struct Link {
    world: World,
    to_client: UnboundedSender<Down>,
    server_side: AbortHandle,
    /// Nothing more reaches the client.
    deaf: AtomicBool,
    /// Nothing reaches the server before this.
    held_until: Mutex<Instant>,
}

enum Down {
    Headers(Option<usize>),
    Message(Bytes),
    End(Option<Status>),
}

/// The client has dropped its call, of which the server may learn only late.
struct HangUp(Arc<Link>);

impl Network {
    pub(crate) fn new(world: &World) -> Self {
        let agent = Arc::new(Mutex::new(loopback::pair().0));
        Self { world: world.clone(), agent, stormy: Arc::default(), links: Arc::default() }
    }

    pub(crate) fn break_a_link(&self) {
        let links: Vec<_> = self.links.lock().unwrap().iter().filter_map(Weak::upgrade).collect();
        if !links.is_empty() {
            self.world.detach(self.world.choose(&links).fail());
        }
    }
}

#[async_trait]
impl Transport for Network {
    async fn call(&self, path: &'static str, requests: Requests) -> Result<Reply, Status> {
        let (world, (to_client, mut down)) = (&self.world, mpsc::unbounded());
        let (server_side, abort) = AbortHandle::new_pair();
        let held_until = Mutex::new(world.clock.now());
        let link = Arc::new(Link {
            world: world.clone(),
            to_client,
            server_side,
            deaf: false.into(),
            held_until,
        });
        self.links.lock().unwrap().push(Arc::downgrade(&link));
        if self.stormy.load(Ordering::Relaxed) && world.percent(15) {
            let (link, pause) = (link.clone(), world.pause(20));
            world.detach(pause.then(|()| link.fail()));
        }
        let relay = Abortable::new(link.clone().relay(self.agent.clone(), path, requests), abort);
        world.detach(relay.map(|_| ()));

        let hang_up = HangUp(link);
        let Some(Down::Headers(max_request_size)) = down.next().await else { return Err(broken()) };
        let messages = stream::try_unfold((down, hang_up), |(mut down, hang_up)| async {
            match down.next().await {
                Some(Down::Message(message)) => Ok(Some((message, (down, hang_up)))),
                Some(Down::End(status)) => status.map_or(Ok(None), Err),
                _ => Err(broken()),
            }
        });
        Ok(Reply { max_request_size, messages: messages.boxed() })
    }
}

impl Link {
    async fn relay(
        self: Arc<Self>,
        agent: Arc<Mutex<LoopbackTransport>>,
        path: &'static str,
        requests: Requests,
    ) {
        let link = self.clone();
        let up = stream::unfold((requests, link), |(mut requests, link)| async {
            let message = requests.next().await;
            link.travel().await;
            if message.is_none() && link.to_client.is_closed() {
                // A client that is gone has not half-closed.
                future::pending::<()>().await;
            }
            Some((message?, (requests, link)))
        });
        self.travel().await;
        let agent = agent.lock().unwrap().clone();
        let Ok(mut reply) = agent.call(path, up.boxed()).await else {
            return self.tell(Down::End(Some(broken())));
        };
        self.tell(Down::Headers(reply.max_request_size));
        loop {
            let item = reply.messages.next().await;
            self.world.pause(4).await;
            match item {
                Some(Ok(message)) => self.tell(Down::Message(message)),
                end => return self.tell(Down::End(end.and_then(Result::err))),
            }
        }
    }

    async fn travel(&self) {
        self.world.pause(4).await;
        let held_until = *self.held_until.lock().unwrap();
        self.world.sleep(held_until.saturating_duration_since(self.world.clock.now())).await;
    }

    fn tell(&self, down: Down) {
        if !self.deaf.load(Ordering::Relaxed) {
            let _ = self.to_client.unbounded_send(down);
        }
    }

    async fn fail(self: Arc<Self>) {
        let world = &self.world;
        let (hold, server_notices, client_notices) = match world.pick(..5) {
            // Cut at both ends.
            0 => (Duration::ZERO, Duration::ZERO, Duration::ZERO),
            // Cut at the client's end only, and what it has sent arrives late.
            1 => (world.delay(10_000), SERVER_NOTICES, Duration::ZERO),
            // Cut at the server's end only.
            2 => (Duration::ZERO, Duration::ZERO, CLIENT_NOTICES),
            // Silent.
            3 => (CLIENT_NOTICES, SERVER_NOTICES, CLIENT_NOTICES),
            // Data arrives, the replies are lost, and then the link is cut.
            _ => (Duration::ZERO, world.delay(2000), world.delay(2000)),
        };
        self.deaf.store(true, Ordering::Relaxed);
        *self.held_until.lock().unwrap() = world.clock.now() + hold;
        let server = async {
            world.sleep(server_notices).await;
            self.server_side.abort();
        };
        let client = async {
            world.sleep(client_notices).await;
            self.to_client.close_channel();
        };
        future::join(server, client).await;
    }
}

impl Drop for HangUp {
    fn drop(&mut self) {
        let link = self.0.clone();
        link.to_client.close_channel();
        self.0.world.detach(async move {
            link.world.pause(SERVER_NOTICES.as_millis() as u64).await;
            link.server_side.abort();
        });
    }
}

fn broken() -> Status {
    Status::unavailable("the link is broken")
}
