//! Logs through each of the library's ways to send and to append.

use std::time::Duration;

use ackline::queue::QueueConfig;
use ackline::transports::h2::{H2Transport, Smol};
use ackline::{BlockingSender, NewRecord, Queue, SessionConfig};
use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Figures;
use crate::logs::{LINES, lines};
use crate::subject::{OURS, Subject, subjects};
use crate::support::per_second;

const SINGLES: usize = 2000;

pub(crate) fn remote(figures: &mut Figures) {
    for it in subjects() {
        let sender = it.stack.sender();
        let feed = async {
            for line in lines().take(LINES) {
                sender.feed(line).await.unwrap();
            }
            sender.flush().await.unwrap();
        };
        it.time(figures, "feed", LINES, || block_on(feed));
        it.check_count(LINES);
    }
    let it = Subject::start(OURS, "");
    let sink = stream::iter(lines().take(LINES)).map(Ok).forward(it.stack.sender());
    it.time(figures, "sink", LINES, || block_on(sink).unwrap());
    it.check_count(LINES);
    drop(it);

    let it = Subject::start(OURS, "");
    let transport = H2Transport::new(Smol, it.address.parse().unwrap());
    let sender =
        BlockingSender::new(move || (transport.clone(), Smol), SessionConfig::default()).unwrap();
    it.time(figures, "blocking", LINES, || {
        lines().take(LINES).for_each(|line| drop(sender.feed(line).unwrap()));
        sender.close(Duration::from_secs(60)).unwrap();
    });
    it.check_count(LINES);
}

pub(crate) fn embedded(figures: &mut Figures) {
    let mut time = |what: &str, count: usize, work: &dyn Fn(&Queue)| {
        let dir = tempfile::tempdir().unwrap();
        let queue = Queue::open_blocking(dir.path(), QueueConfig::default()).unwrap();
        figures.add(OURS, what, per_second(count, || work(&queue)));
        assert_eq!(queue.status().next_offset, count as u64);
        if what == "append" {
            let consume = async {
                let mut consumer = queue.consumer("c").await.unwrap().up_to_present();
                assert_eq!(
                    consumer.by_ref().try_fold(0, async |count, _| Ok(count + 1)).await.unwrap(),
                    count
                );
                consumer.commit().await.unwrap();
            };
            figures.add(OURS, "local consume", per_second(count, || block_on(consume)));
        }
        queue.close_blocking().unwrap();
    };
    time("append", LINES, &|queue| _ = queue.append_blocking(lines().take(LINES)).unwrap());
    time("appender", LINES, &|queue| {
        block_on(stream::iter(lines().take(LINES)).map(Ok).forward(queue.appender())).unwrap()
    });
    time("append one", SINGLES, &|queue| {
        lines().take(SINGLES).for_each(|line| _ = block_on(queue.append([line])).unwrap())
    });
    time("try_append one", SINGLES, &|queue| {
        lines()
            .take(SINGLES)
            .for_each(|line| _ = block_on(queue.try_append(&[NewRecord::new(line)])).unwrap())
    });
}
