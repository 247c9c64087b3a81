//! Whom to trust, and why a server was not trusted.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, ClientConfig, InvalidMessage, RootCertStore};

use crate::OptionsError;

/// Trusts the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name, and those of `ca_file` too.
pub fn config(ca_file: Option<&Path>) -> Result<ClientConfig, OptionsError> {
    let (mut roots, system) = (RootCertStore::empty(), rustls_native_certs::load_native_certs());
    roots.add_parsable_certificates(system.certs);
    if let Some(path) = ca_file {
        let unusable = |reason: String| OptionsError::CaFile { path: path.to_owned(), reason };
        let bytes = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        let (added, _) =
            roots.add_parsable_certificates(certificates.map_err(|error| unusable(error.to_string()))?);
        if added == 0 {
            return Err(unusable("it holds no PEM certificate".to_owned()));
        }
    }
    if roots.is_empty() {
        let cause = system.errors.first().map(|error| format!(" ({error})"));
        return Err(OptionsError::NoAuthorities(cause.unwrap_or_default()));
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// The one that the program has installed, or else ring. rustls's own choice panics in a build that has two.
#[allow(deprecated, reason = "only because ring has no post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| rustls::crypto::ring::default_provider().into())
}

/// For the usual mistakes, rustls gives only the name of a variant, or a count of seconds.
pub(crate) fn explain(error: &rustls::Error) -> String {
    let flaw = match error {
        rustls::Error::InvalidCertificate(flaw) => flaw,
        rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            return "the server does not speak TLS at this port".to_owned();
        }
        _ => return error.to_string(),
    };
    let flaw = match flaw {
        CertificateError::UnknownIssuer => "is not signed by an authority that this device trusts".to_owned(),
        CertificateError::NotValidForNameContext { expected, .. } => {
            format!(
                "is not for {}; use an address that it lists as a subject alternative name",
                expected.to_str()
            )
        }
        CertificateError::ExpiredContext { time, not_after } => {
            format!("expired at {}, and this device's clock says {}", shown(*not_after), shown(*time))
        }
        CertificateError::NotValidYetContext { time, not_before } => {
            format!(
                "is not valid before {}, and this device's clock says {}",
                shown(*not_before),
                shown(*time)
            )
        }
        // This is what `openssl req -x509` makes by default.
        CertificateError::Other(other) if other.to_string() == "CaUsedAsEndEntity" => {
            "is marked as an authority's; make it with `-addext basicConstraints=critical,CA:FALSE`"
                .to_owned()
        }
        other => format!("is not valid: {other}"),
    };
    format!("the server's certificate {flaw}")
}

fn shown(time: UnixTime) -> jiff::Timestamp {
    let seconds = time.as_secs().try_into().unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX)
}
