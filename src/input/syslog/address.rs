//! Where and how syslog arrives.

use std::fmt;
use std::str::FromStr;

use crate::transports::Address;

/// `udp://host:port`, the same with `tcp`, `tls` or `relp`, or `unix:///path`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyslogAddress {
    pub(super) scheme: Scheme,
    pub(super) place: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Udp,
    Tcp,
    Tls,
    Relp,
    Unix,
}

/// Text that is no [`SyslogAddress`].
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("use udp://host:port, the same with tcp, tls or relp, or unix:///path")]
pub struct InvalidSyslogAddress;

impl Scheme {
    fn prefix(self) -> &'static str {
        match self {
            Self::Udp => "udp://",
            Self::Tcp => "tcp://",
            Self::Tls => "tls://",
            Self::Relp => "relp://",
            // It is part of the address.
            Self::Unix => "",
        }
    }
}

impl FromStr for SyslogAddress {
    type Err = InvalidSyslogAddress;

    fn from_str(text: &str) -> Result<Self, InvalidSyslogAddress> {
        let parse = |scheme: Scheme| {
            let place: Address = text.strip_prefix(scheme.prefix())?.parse().ok()?;
            (place.unix_path().is_some() == (scheme == Scheme::Unix))
                .then_some(Self { scheme, place })
        };
        let schemes = [Scheme::Udp, Scheme::Tcp, Scheme::Tls, Scheme::Relp, Scheme::Unix];
        schemes.into_iter().find_map(parse).ok_or(InvalidSyslogAddress)
    }
}

impl fmt::Display for SyslogAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.scheme.prefix(), self.place)
    }
}
