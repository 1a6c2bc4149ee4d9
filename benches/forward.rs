//! Forwarding.

fn main() {}
