//! TLS between clients and brokers: the listeners' side, the client's side, and a site's CA.
//!
//! There are no revocation lists and no resumed sessions.

mod authority;
mod files;
mod server;
#[cfg(test)]
mod tests;
mod trust;

use std::path::Path;
use std::sync::Arc;

pub use authority::{Authority, Issued};
pub use files::is_pem_text;
use futures_rustls::rustls::client::Resumption;
use futures_rustls::rustls::crypto::ring::cipher_suite;
use futures_rustls::rustls::crypto::{self, CryptoProvider};
use futures_rustls::rustls::pki_types::UnixTime;
use futures_rustls::rustls::sign::SingleCertAndKey;
use futures_rustls::rustls::time_provider::TimeProvider;
use futures_rustls::rustls::{ClientConfig, ServerConnection};
pub use server::{ClientCertificates, ServerTls, TlsFiles};

use self::files::PemFile;
use self::trust::Trust;
use crate::client::Terms;
use crate::wire::x509::{self, Certificate, Usage};

/// The ciphers, with the fastest on this CPU first.
pub fn provider() -> Arc<CryptoProvider> {
    let mut cipher_suites = vec![
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    ];
    let chacha = [
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    ];
    cipher_suites.extend(chacha);
    if !has_aes_instructions() {
        cipher_suites.rotate_right(chacha.len());
    }
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the small one")]
    Arc::new(CryptoProvider { cipher_suites, ..crypto::ring::default_provider() })
}

/// No Pi before the 5 has them.
fn has_aes_instructions() -> bool {
    std::cfg_select! {
        target_arch = "x86_64" => { std::arch::is_x86_feature_detected!("aes") }
        target_arch = "aarch64" => { std::arch::is_aarch64_feature_detected!("aes") }
        _ => { false }
    }
}

/// rustls's own clock ends in 2038 on 32-bit boards.
pub fn date() -> Arc<dyn TimeProvider> {
    #[derive(Debug)]
    struct Date;

    impl TimeProvider for Date {
        fn current_time(&self) -> Option<UnixTime> {
            Some(UnixTime::since_unix_epoch(super::date::now()))
        }
    }

    Arc::new(Date)
}

/// The subject of the client's certificate, once the handshake has proved that it holds the key.
pub fn principal(connection: &ServerConnection) -> Option<String> {
    let chain = connection.peer_certificates().filter(|_| !connection.is_handshaking())?;
    x509::rfc2253(Certificate::parse(chain.first()?)?.subject)
}

pub fn client_config(
    terms: &Terms,
    ca: &Path,
    certificate: Option<&Path>,
    key: Option<&Path>,
) -> Result<Arc<ClientConfig>, String> {
    let trust = Trust::new(&PemFile::read(terms.ca, ca), Usage::Server)?;
    let builder = ClientConfig::builder_with_details(provider(), date())
        .with_safe_default_protocol_versions()
        .map_err(cannot_set_up)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust));
    let key = key.map(|path| PemFile::read(terms.key, path));
    let mut config = match certificate {
        Some(path) => {
            let identity = PemFile::read(terms.certificate, path).identity(key.as_ref())?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None if key.is_some() => {
            return Err(format!("{} needs {}; give both", terms.key, terms.certificate));
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

fn cannot_set_up(error: impl std::fmt::Display) -> String {
    format!("cannot set up TLS: {error}")
}
