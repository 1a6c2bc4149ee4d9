//! Whether clients can accept a chain now, as far as its dates go.

use std::path::Path;

use rustls::CertificateError::{ExpiredContext, NotValidYetContext};
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use webpki::EndEntityCert;

use super::{TlsError, about, provider};

/// The DER of the object identifier 2.5.4.3.
const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];

/// Fails for the first certificate, and for the intermediate that issued it. Any other only gets a
/// warning: it may be a root or a cross-signed copy of one, which clients pass over for their own.
pub(super) fn check_dates(chain: &[CertificateDer<'_>], path: &Path) -> Result<(), TlsError> {
    let Some((own, others)) = chain.split_first() else { return Ok(()) };
    if let Some(fault) = fault_in_dates(own) {
        return Err(about(path.display())(fault));
    }
    let Ok(own) = EndEntityCert::try_from(own) else { return Ok(()) };
    let (mut fatal, mut has_good_issuer) = (None, false);
    for (place, der) in (2..).zip(others) {
        let Ok(other) = EndEntityCert::try_from(der) else { continue };
        let (is_issuer, is_root) =
            (other.subject() == own.issuer(), other.subject() == other.issuer());
        let fault = fault_in_dates(der);
        has_good_issuer |= is_issuer && (is_root || fault.is_none());
        let Some(fault) = fault else { continue };
        let name = common_name(other.subject()).unwrap_or("no common name");
        let fault = format!("certificate {place} of the chain ({name:?}): {fault}");
        tracing::warn!(?path, "{fault}; clients that need it will reject the agent");
        fatal = fatal.or(is_issuer.then_some(fault));
    }
    fatal.filter(|_| !has_good_issuer).map_or(Ok(()), |fault| Err(about(path.display())(fault)))
}

/// The verifier looks at the dates first, so it needs no authority to tell.
fn fault_in_dates(der: &CertificateDer<'_>) -> Option<rustls::CertificateError> {
    let (parsed, nobody) = (ParsedCertificate::try_from(der).ok()?, RootCertStore::empty());
    let algorithms = provider().signature_verification_algorithms.all;
    match verify_server_cert_signed_by_trust_anchor(
        &parsed,
        &nobody,
        &[],
        UnixTime::now(),
        algorithms,
    ) {
        Err(rustls::Error::InvalidCertificate(
            dates @ (ExpiredContext { .. } | NotValidYetContext { .. }),
        )) => Some(dates),
        _ => None,
    }
}

/// It has 64 characters at most, so its length is one byte.
fn common_name(subject: &[u8]) -> Option<&str> {
    let at = memchr::memmem::find(subject, &COMMON_NAME)? + COMMON_NAME.len();
    let [_tag, len, rest @ ..] = subject.get(at..)? else { return None };
    str::from_utf8(rest.get(..usize::from(*len))?).ok()
}
