//! A durable queue in this process, with no agent and no runtime. Each run prints only its own jobs.

use ackline::queue::QueueConfig;
use ackline::{Entry, Queue};
use futures::TryStreamExt;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    futures::executor::block_on(async {
        let queue = Queue::open("ackline-data/jobs", QueueConfig::default()).await?;
        queue.append(["resize 1.png", "resize 2.png"]).await?;

        let mut consumer = queue.consumer("worker").await?.up_to_present();
        while let Some(entry) = consumer.try_next().await? {
            match entry {
                Entry::Record(job) => {
                    println!("{}: {}", job.offset(), String::from_utf8_lossy(job.payload()))
                }
                Entry::Gap(gap) => eprintln!("{gap}"),
            }
            consumer.commit().await?;
        }
        Ok(queue.close().await?)
    })
}
