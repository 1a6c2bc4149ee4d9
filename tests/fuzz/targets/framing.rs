//! gRPC's framing, as the h2 transport reads it from a server in memory. The first byte is the size
//! of the DATA frames, and the rest is the body. The messages must be those that a plain parser finds.
#![no_main]

use std::io;
use std::sync::{Arc, Mutex};

use ackline::testing::ManualClock;
use ackline::transport::{Status, Transport};
use ackline::transports::h2::H2Transport;
use ackline::transports::{Address, Arrival, Bound, Io, Runtime};
use ackline::{Clock, Sleep};
use async_trait::async_trait;
use bytes::Bytes;
use futures::executor::LocalPool;
use futures::stream::{self, BoxStream, StreamExt};
use futures::task::LocalSpawnExt;
use http::{HeaderMap, HeaderValue, Response};
use tokio::io::DuplexStream;

/// A runtime whose one connection is made beforehand.
#[derive(Clone)]
struct Connected(ManualClock, Arc<Mutex<Option<DuplexStream>>>);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, body)) = input.split_first() else { return };
    let chunks = body.chunks(usize::from(size) + 1).map(Bytes::copy_from_slice).collect();
    let (near, far) = tokio::io::duplex(64 << 10);
    let mut pool = LocalPool::new();
    pool.spawner().spawn_local(serve(far, chunks)).unwrap();

    let runtime = Connected(ManualClock::default(), Arc::new(Mutex::new(Some(near))));
    let mut messages = Vec::new();
    let outcome: Result<(), Status> = pool.run_until(async {
        let transport = H2Transport::new(runtime, Address::default());
        let mut reply = transport.call("/fuzz/Call", stream::empty().boxed()).await?;
        while let Some(message) = reply.messages.next().await {
            messages.push(message?.to_vec());
        }
        Ok(())
    });
    assert_eq!((messages, outcome.is_ok()), parse(body), "{outcome:?}");
});

/// The messages before the first fault, and whether there is none.
fn parse(mut body: &[u8]) -> (Vec<Vec<u8>>, bool) {
    let mut messages = Vec::new();
    while let Some((&[0, ref len @ ..], rest)) = body.split_first_chunk::<5>()
        && let Some((message, rest)) = rest.split_at_checked(u32::from_be_bytes(*len) as usize)
    {
        messages.push(message.to_vec());
        body = rest;
    }
    (messages, body.is_empty())
}

async fn serve(socket: DuplexStream, chunks: Vec<Bytes>) {
    let mut connection = h2::server::handshake(socket).await.unwrap();
    let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
    let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    let mut body = respond.send_response(head, false).unwrap();
    for chunk in chunks {
        body.send_data(chunk, false).unwrap();
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    body.send_trailers(trailers).unwrap();
    // Waiting for another call is what sends this one's frames.
    connection.accept().await;
}

impl Clock for Connected {
    fn sleep(&self) -> Box<dyn Sleep> {
        self.0.sleep()
    }
}

#[async_trait]
impl Runtime for Connected {
    async fn connect(&self, _: &Address) -> io::Result<Box<dyn Io>> {
        let socket = self.1.lock().unwrap().take().ok_or(io::ErrorKind::ConnectionRefused)?;
        Ok(Box::new(socket))
    }

    fn incoming(&self, _: Bound) -> io::Result<BoxStream<'static, io::Result<Arrival>>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
