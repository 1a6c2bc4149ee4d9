//! Decompresses a stream's next responses on other threads.

use futures::{StreamExt, future};

use crate::queue::{Pieces, ReadError};
use crate::runtime::{Pool, Threads, unblock};
use crate::wire::v1::piece::Piece;
use crate::wire::{Malformed, v1};

const RESPONSES_AHEAD: usize = 3;

pub(super) fn decompress_ahead(responses: Pieces, threads: Threads) -> Pieces {
    let pool = Pool::default();
    let start = move |response: Result<Vec<v1::Piece>, ReadError>| {
        let is_compressed = |it: &v1::Piece| it.piece.as_ref().is_some_and(Piece::is_compressed);
        let mut pieces = match response {
            Ok(pieces) if pieces.iter().any(is_compressed) => pieces,
            other => return future::Either::Left(future::ready(other)),
        };
        let pool = pool.clone();
        let work = unblock(&threads, move || {
            let mut all = pieces.iter_mut().filter_map(|it| it.piece.as_mut());
            all.try_for_each(|piece| piece.decompress(&pool)).map(|()| pieces)
        });
        future::Either::Right(async {
            let pieces = work.await.unwrap_or(Err(Malformed("decompressing them has panicked")));
            pieces.map_err(|Malformed(cause)| ReadError::Malformed(cause))
        })
    };
    responses.map(start).buffered(RESPONSES_AHEAD).boxed()
}
