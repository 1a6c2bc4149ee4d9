//! Takes syslog over UDP, TCP, TLS, RELP or a unix socket. `docs/syslog.md` describes it.
//!
//! ```text
//! datagrams ─┬► inbox ─► queue
//! streams   ─┘
//! ```

mod address;
mod datagrams;
mod inbox;
mod listener;
mod peers;
mod quiet;
mod streams;

pub use address::{InvalidSyslogAddress, SyslogAddress};
pub use listener::{SyslogConfig, SyslogListener};
pub use peers::{InvalidNetwork, Network};
