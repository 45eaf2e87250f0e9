//! Peer links are TLS 1.3 in which both ends prove that they hold one Ed25519 key, derived from
//! the cluster secret. There are no certificates to manage, and the date plays no part.

use std::sync::Arc;

use futures_rustls::rustls::client::AlwaysResolvesClientRawPublicKeys;
use futures_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use futures_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use futures_rustls::rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use futures_rustls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use futures_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use futures_rustls::rustls::sign::CertifiedKey;
use futures_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    ServerConfig, SignatureScheme,
};
use futures_rustls::{TlsAcceptor, TlsConnector};

use super::tls;
use crate::wire::secret::LinkKey;

/// The PKCS #8 wrapping of an Ed25519 seed (RFC 8410), up to the seed itself.
const PKCS8_PREFIX: [u8; 16] = [
    0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20,
];

/// Accepts exactly our own public key.
#[derive(Debug)]
struct SameKey {
    key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// This node's key as TLS wants it, and the verifier of the other end's.
fn identity(
    LinkKey(seed): LinkKey,
    provider: &CryptoProvider,
) -> Result<(Arc<CertifiedKey>, Arc<SameKey>), Error> {
    let pkcs8 = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
    let private = crypto::ring::sign::any_eddsa_type(&pkcs8)?;
    let key = private
        .public_key()
        .ok_or(Error::InconsistentKeys(rustls::InconsistentKeys::Unknown))?
        .into_owned();
    let ours = CertifiedKey::new(vec![CertificateDer::from(key.to_vec())], private);
    Ok((
        ours.into(),
        SameKey { key, algorithms: provider.signature_verification_algorithms }.into(),
    ))
}

pub fn acceptor(key: LinkKey) -> Result<TlsAcceptor, Error> {
    let provider = tls::provider();
    let (ours, verifier) = identity(key, &provider)?;
    let mut config = ServerConfig::builder_with_details(provider, tls::date())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(ours)));
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    Ok(Arc::new(config).into())
}

pub fn connector(key: LinkKey) -> Result<TlsConnector, Error> {
    let provider = tls::provider();
    let (ours, verifier) = identity(key, &provider)?;
    let mut config = ClientConfig::builder_with_details(provider, tls::date())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(ours)));
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
}

/// Whether a failed handshake means that the other end has another secret.
pub fn is_wrong_secret(error: &std::io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer))
    )
}

impl SameKey {
    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        if presented.as_ref() == self.key.as_ref() {
            Ok(())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }
}

/// The half of both verifier traits that is the same.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature_with_raw_key(
                message,
                &self.key,
                signed,
                &self.algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
