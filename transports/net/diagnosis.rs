//! Why a connection failed, in words that an operator can act on, and whether a retry may cure it.

use std::fmt::Display;
use std::io::{self, ErrorKind};

#[cfg(feature = "tls")]
use rustls::{AlertDescription as Alert, CertificateError};

use crate::model::{Code, Status};

/// A setting of the client's that may mend a refusal. It is attached to the status, so that a
/// program can give its own name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tls"), expect(dead_code))]
pub(crate) enum Remedy {
    UseTls,
    Authority,
    ServerName,
    ClientCertificate,
    None,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Diagnosis {
    /// Only an operator can help.
    Refusal(&'static str, Remedy),
    /// It may pass.
    Hint(&'static str),
    Unknown,
}

impl Diagnosis {
    pub(super) const SPEAKS_TLS: Self = Self::Refusal("turn TLS on", Remedy::UseTls);
    /// An agent that is stopping gives no greeting either.
    pub(super) const NO_GREETING: Self =
        Self::Hint("if this address does not serve gRPC, it may be the HTTP API's");

    pub(super) fn of(error: &io::Error) -> Self {
        #[cfg(feature = "tls")]
        if let Some(error) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
            return Self::of_tls(error);
        }
        match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::NotFound
                if error.raw_os_error().is_some() =>
            {
                Self::Hint("is `ackline agent` running there?")
            }
            ErrorKind::PermissionDenied => Self::Hint(
                "a unix socket takes write permission, which the agent's umask decides, and access to its folder",
            ),
            _ => Self::Unknown,
        }
    }

    /// The status of a call whose connection failed with this message.
    pub(super) fn status(self, message: impl Display) -> Status {
        match self {
            Self::Refusal(advice, remedy) => {
                Status::new(Code::Unauthenticated, format_args!("{message}; {advice}"))
                    .with_attachment(remedy)
            }
            Self::Hint(hint) => Status::unavailable(format_args!("{message}; {hint}")),
            Self::Unknown => Status::unavailable(message),
        }
    }

    #[cfg(feature = "tls")]
    fn of_tls(error: &rustls::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
        let (advice, remedy) = match error {
            _ if is_version_1(error) => (VERSION_1, Remedy::None),
            _ if matches!(pki_error(error), Some(webpki::Error::CaUsedAsEndEntity)) => {
                ("the agent's certificate is an authority's: issue one with CA:FALSE", Remedy::None)
            }
            InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
                ("the agent does not speak TLS on this address", Remedy::None)
            }
            InvalidCertificate(CertificateError::UnknownIssuer) => {
                ("the agent's certificate is from no trusted authority", Remedy::Authority)
            }
            InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => ("dial a name that the certificate has, or give one", Remedy::ServerName),
            InvalidCertificate(_) => ("the agent's certificate is rejected", Remedy::None),
            AlertReceived(Alert::CertificateRequired) => {
                ("the agent requires a client certificate", Remedy::ClientCertificate)
            }
            AlertReceived(alert) => match meaning_of(*alert) {
                Some(meaning) => (meaning, Remedy::None),
                None => return Self::Unknown,
            },
            _ => return Self::Unknown,
        };
        Self::Refusal(advice, remedy)
    }
}

#[cfg(feature = "tls")]
const VERSION_1: &str = "the certificate is X.509 version 1: reissue it with extensions, such as subjectAltName, which make it version 3";

/// rustls has no words of its own for an old certificate.
#[cfg(feature = "tls")]
pub(super) fn explain(error: &rustls::Error) -> String {
    if is_version_1(error) { VERSION_1.into() } else { error.to_string() }
}

#[cfg(feature = "tls")]
fn is_version_1(error: &rustls::Error) -> bool {
    matches!(pki_error(error), Some(webpki::Error::UnsupportedCertVersion))
}

#[cfg(feature = "tls")]
fn pki_error(error: &rustls::Error) -> Option<&webpki::Error> {
    let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return None;
    };
    other.0.downcast_ref()
}

#[cfg(feature = "tls")]
fn meaning_of(alert: Alert) -> Option<&'static str> {
    Some(match alert {
        Alert::CertificateExpired => "this client's certificate has expired, or is not valid yet",
        Alert::UnknownCA => "the agent does not trust the authority of this client's certificate",
        Alert::CertificateRevoked
        | Alert::CertificateUnknown
        | Alert::BadCertificate
        | Alert::UnsupportedCertificate
        | Alert::DecryptError => "the agent does not accept this client's certificate",
        Alert::NoApplicationProtocol => {
            "this address does not serve gRPC; it may be the HTTP API's"
        }
        Alert::HandshakeFailure => {
            "the two sides have no cipher in common, or a certificate is missing"
        }
        Alert::ProtocolVersion => "the two sides have no TLS version in common",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_of_another_user_gets_a_hint_and_a_retry() {
        let status = Diagnosis::of(&io::Error::from_raw_os_error(libc::EACCES)).status("denied");
        assert!(status.code() == Code::Unavailable && status.to_string().contains("umask"));
    }
}
