//! Tells the failures that a retry may cure from those that take an operator.

use super::greeting::{NO_GREETING, SPEAKS_TLS};
use crate::transport::{Code, Status};
use crate::transports::net::OLD_VERSION;

const CLIENT_REJECTED: &str = "the agent does not accept this client's certificate";

/// Words in an error, and what they mean. The first match counts. h2 passes on only the text of a
/// socket's error, so that is what there is to go by.
const REFUSALS: [(&str, &str); 17] = [
    (SPEAKS_TLS, "turn TLS on (--tls or --tls-ca)"),
    ("message of type InvalidContentType", "the agent does not speak TLS on this address"),
    (
        "certificate: UnknownIssuer",
        "the agent's certificate is from no trusted authority (--tls-ca)",
    ),
    ("CaUsedAsEndEntity", "the agent's certificate is an authority's: issue one with CA:FALSE"),
    OLD_VERSION,
    ("not valid for name", "dial a name that the certificate has, or give one (--tls-name)"),
    ("invalid peer certificate", "the agent's certificate is rejected"),
    ("alert: CertificateRequired", "the agent requires a client certificate (--tls-cert)"),
    ("alert: CertificateExpired", "this client's certificate has expired, or is not valid yet"),
    ("alert: UnknownCA", "the agent does not trust the authority of this client's certificate"),
    ("alert: Certificate", CLIENT_REJECTED),
    ("alert: BadCertificate", CLIENT_REJECTED),
    ("alert: UnsupportedCertificate", CLIENT_REJECTED),
    ("alert: DecryptError", CLIENT_REJECTED),
    ("alert: NoApplicationProtocol", "this address does not serve gRPC; it may be the HTTP API's"),
    (
        "alert: HandshakeFailure",
        "the two sides have no cipher in common, or a certificate is missing",
    ),
    ("alert: ProtocolVersion", "the two sides have no TLS version in common"),
];

const IS_IT_RUNNING: &str = "is `ackline agent` running there?";

/// The same for failures that may pass. An agent that is stopping gives no greeting either.
const HINTS: [(&str, &str); 4] = [
    (NO_GREETING, "if this address does not serve gRPC, it may be the HTTP API's"),
    ("Connection refused", IS_IT_RUNNING),
    ("No such file or directory", IS_IT_RUNNING),
    (
        "Permission denied",
        "a unix socket takes write permission, which the agent's umask decides, and access to its folder",
    ),
];

/// The status of a call whose connection failed with this message.
pub(super) fn failure(message: String) -> Status {
    let explain = |table: &[(&str, &str)]| {
        let (_, meaning) = table.iter().find(|(sign, _)| message.contains(sign))?;
        Some(format!("{message}; {meaning}"))
    };
    match explain(&REFUSALS) {
        Some(refusal) => Status::new(Code::Unauthenticated, refusal),
        None => Status::unavailable(explain(&HINTS).unwrap_or(message)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_of_another_user_gets_a_hint_and_a_retry() {
        let status = failure(std::io::Error::from_raw_os_error(libc::EACCES).to_string());
        assert!(status.code() == Code::Unavailable && status.to_string().contains("umask"));
    }
}
