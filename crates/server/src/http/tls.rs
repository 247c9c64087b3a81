use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::{StartError, Tls};

pub fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor, StartError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| unusable(certificate, "it holds no PEM certificate"))?;
    // The parser's own message can quote the key.
    let private_key = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| unusable(key, "it holds no unencrypted PEM private key"))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => unusable(key, "it is not the certificate's key"),
            rustls::Error::InvalidCertificate(flaw) => unusable(certificate, flaw),
            error => unusable(key, error),
        })?;
    Ok(Arc::new(config).into())
}

/// The program's crypto provider, or else ring. rustls's own choice panics in a build that has two.
#[allow(deprecated, reason = "only because ring has no post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| rustls::crypto::ring::default_provider().into())
}

fn read(path: &Path) -> Result<String, StartError> {
    let text = std::fs::read_to_string(path).map_err(|error| unusable(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn unusable(path: &Path, reason: impl Display) -> StartError {
    StartError::Tls { path: path.to_owned(), reason: reason.to_string() }
}
