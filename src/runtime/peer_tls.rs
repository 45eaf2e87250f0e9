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
use ring::hkdf;

/// The PKCS #8 wrapping of an Ed25519 seed (RFC 8410), up to the seed itself.
const PKCS8_PREFIX: [u8; 16] = [
    0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20,
];

pub struct PeerTls {
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
}

/// Accepts exactly our own public key.
#[derive(Debug)]
struct SameKey {
    key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// rustls asks for the date even where it has no use for it, and its own way ends in 2038.
#[derive(Debug)]
struct Date;

impl rustls::time_provider::TimeProvider for Date {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(super::date::now()))
    }
}

impl PeerTls {
    pub fn new(secret: &str) -> Result<Self, Error> {
        let chacha = crypto::ring::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256;
        // The Pi 3 and 4 have no AES instructions. A listener takes what the dialler prefers.
        let mut cipher_suites = vec![chacha, crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
        if has_aes_instructions() {
            cipher_suites.reverse();
        }
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the small one")]
        let provider =
            Arc::new(CryptoProvider { cipher_suites, ..crypto::ring::default_provider() });
        let mut pkcs8 = [0; PKCS8_PREFIX.len() + 32];
        let (prefix, seed) = pkcs8.split_at_mut(PKCS8_PREFIX.len());
        prefix.copy_from_slice(&PKCS8_PREFIX);
        let derived =
            hkdf::Salt::new(hkdf::HKDF_SHA256, b"pipit cluster secret").extract(secret.as_bytes());
        let underivable = || Error::General("no key can be derived".to_owned());
        derived
            .expand(&[b"peer link key 1"], hkdf::HKDF_SHA256)
            .and_then(|key| key.fill(seed))
            .map_err(|_| underivable())?;
        let private = crypto::ring::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(&pkcs8[..]))?;
        let key = private.public_key().ok_or_else(underivable)?.into_owned();
        let ours = Arc::new(CertifiedKey::new(vec![CertificateDer::from(key.to_vec())], private));
        let verifier =
            Arc::new(SameKey { key, algorithms: provider.signature_verification_algorithms });
        let versions = [&rustls::version::TLS13];
        let mut server = ServerConfig::builder_with_details(provider.clone(), Arc::new(Date))
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(ours.clone())));
        server.send_tls13_tickets = 0;
        server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        let mut client = ClientConfig::builder_with_details(provider, Arc::new(Date))
            .with_protocol_versions(&versions)?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(ours)));
        client.resumption = rustls::client::Resumption::disabled();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

fn has_aes_instructions() -> bool {
    std::cfg_select! {
        target_arch = "x86_64" => { std::arch::is_x86_feature_detected!("aes") }
        target_arch = "aarch64" => { std::arch::is_aarch64_feature_detected!("aes") }
        _ => { false }
    }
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
