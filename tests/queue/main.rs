//! The queue alone, mostly on the fake disk: one test for each kind of damage and shortage.

mod atomic;
mod bench;
mod damage;
mod embedded;
mod failures;
mod formats;
mod room;
mod shortages;
