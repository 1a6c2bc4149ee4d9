//! Forwarding: to an agent in memory, and from the binary to a real JetStream cluster.

mod to_agent;
