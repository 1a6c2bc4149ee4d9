//! gRPC's framing: a flag for compression, a big-endian length of four bytes, then the message.

use std::task::{Poll, ready};

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use futures::stream::{self, Stream, StreamExt};

use crate::model::{Code, Status};
use crate::runtime::transport::{GRPC_PREFIX_BYTES as PREFIX_BYTES, Inbound, grpc_prefix};
use crate::runtime::{Buffer, Pool};
use crate::wire::MAX_MESSAGE_BYTES;

/// The largest batch, and what a response may carry along with it.
pub(crate) const MAX_FRAMED_BYTES: usize = MAX_MESSAGE_BYTES + (4 << 20);

pub(crate) type Framed = Chain<Bytes, Bytes>;

pub(crate) fn frame(message: Bytes) -> Framed {
    Bytes::copy_from_slice(&grpc_prefix(message.len())).chain(message)
}

/// The messages in a stream of chunks. Each is announced before any memory is taken for it.
pub(crate) fn deframe(
    mut chunks: impl Stream<Item = Result<Bytes, Status>> + Unpin,
    pool: Pool,
) -> impl Stream<Item = Result<Inbound, Status>> {
    let mut deframer =
        Deframer { pool, chunk: Bytes::new(), state: State::Prefix([0; PREFIX_BYTES], 0) };
    stream::poll_fn(move |cx| {
        loop {
            if let Some(inbound) = deframer.next()? {
                return Poll::Ready(Some(Ok(inbound)));
            }
            match ready!(chunks.poll_next_unpin(cx)).transpose()? {
                Some(chunk) => deframer.chunk = chunk,
                None if matches!(deframer.state, State::Prefix(_, 0)) => return Poll::Ready(None),
                None => {
                    return Poll::Ready(Some(Err(Status::new(
                        Code::Internal,
                        "a message is cut short",
                    ))));
                }
            }
        }
    })
}

struct Deframer {
    pool: Pool,
    chunk: Bytes,
    state: State,
}

enum State {
    Prefix([u8; PREFIX_BYTES], usize),
    Message { len: usize, is_compressed: bool, gathered: Option<Buffer> },
}

impl Deframer {
    /// `None` once the chunk is used up.
    fn next(&mut self) -> Result<Option<Inbound>, Status> {
        let is_compressed = matches!(self.state, State::Message { is_compressed: true, .. });
        let message = match &mut self.state {
            State::Message { len, gathered: None, .. } if *len <= self.chunk.len() => {
                self.chunk.split_to(*len)
            }
            _ if self.chunk.is_empty() => {
                // Even an empty slice would keep the connection's read buffer alive.
                self.chunk = Bytes::new();
                return Ok(None);
            }
            State::Prefix(prefix, filled) => {
                let count = self.chunk.len().min(PREFIX_BYTES - *filled);
                self.chunk.copy_to_slice(&mut prefix[*filled..*filled + count]);
                *filled += count;
                if *filled < PREFIX_BYTES {
                    return Ok(None);
                }
                let len = parse_prefix(*prefix)?;
                self.state = State::Message { len, is_compressed: prefix[0] == 1, gathered: None };
                return Ok(Some(Inbound::Arriving(len)));
            }
            State::Message { len, gathered, .. } => {
                let buffer = gathered.get_or_insert_with(|| self.pool.take(*len));
                let count = self.chunk.len().min(*len - buffer.len());
                buffer.extend_from_slice(&self.chunk.split_to(count));
                match gathered.take_if(|buffer| buffer.len() == *len) {
                    Some(whole) => whole.freeze(),
                    None => return Ok(Some(Inbound::Arriving(*len))),
                }
            }
        };
        self.state = State::Prefix([0; PREFIX_BYTES], 0);
        Ok(Some(if is_compressed {
            Inbound::Compressed(message)
        } else {
            Inbound::Message(message)
        }))
    }
}

fn parse_prefix([compressed, len @ ..]: [u8; PREFIX_BYTES]) -> Result<usize, Status> {
    match u32::from_be_bytes(len) as usize {
        _ if compressed > 1 => Err(Status::new(Code::Internal, "a message has an unknown flag")),
        len if len > MAX_FRAMED_BYTES => Err(Status::new(
            Code::ResourceExhausted,
            format_args!("a message of {len} bytes is above every limit"),
        )),
        len => Ok(len),
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on_stream;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::wire::tests::seeded;

    /// The messages, and whether the stream ended cleanly.
    fn read(wire: &[u8], cuts: &[usize]) -> (Vec<Bytes>, bool) {
        let (mut rest, mut chunks) = (Bytes::copy_from_slice(wire), Vec::new());
        for cut in cuts {
            chunks.push(Ok(rest.split_to(rest.len().min(*cut))));
        }
        chunks.push(Ok(rest));
        let (mut messages, mut announced) = (Vec::new(), None);
        for inbound in block_on_stream(deframe(stream::iter(chunks), Pool::default())) {
            match inbound {
                Ok(Inbound::Arriving(len)) => announced = Some(len),
                Ok(Inbound::Message(message) | Inbound::Compressed(message)) => {
                    assert_eq!(announced.take(), Some(message.len()));
                    messages.push(message);
                }
                Err(_) => return (messages, false),
            }
        }
        (messages, true)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn messages_survive_any_chunking(messages in vec(vec(any::<u8>(), 0..40), 0..8), cuts in vec(0..20usize, 0..30)) {
            let mut wire = Vec::new();
            for message in &messages {
                let mut framed = frame(Bytes::copy_from_slice(message));
                wire.extend(framed.copy_to_bytes(framed.remaining()));
            }
            let expected: Vec<_> = messages.into_iter().map(Bytes::from).collect();
            prop_assert_eq!(read(&wire, &cuts), (expected, true));
            if wire.pop().is_some() {
                prop_assert!(!read(&wire, &cuts).1);
            }
        }

        #[test]
        fn noise_reads_the_same_in_any_chunking(wire in vec(prop_oneof![4 => 0..2u8, 1 => any::<u8>()], 0..60), cuts in vec(0..9usize, 0..30)) {
            prop_assert_eq!(read(&wire, &cuts), read(&wire, &[]));
        }
    }
}
