//! The queue alone, mostly on the fake disk: one test for each kind of damage and shortage.

mod atomic;
mod bench;
mod changes;
mod channel;
mod damage;
mod embedded;
mod expiry;
mod failures;
mod formats;
#[path = "../support/logs.rs"]
mod logs;
mod machine;
mod packing;
mod queries;
mod room;
mod rules;
mod shortages;
mod slow_disk;
