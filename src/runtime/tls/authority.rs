//! Issuing certificates: a site's root, what `pipit tls` makes with it, and a node's own.

use std::path::Path;
use std::sync::Arc;

use futures_rustls::rustls::SignatureScheme;
use futures_rustls::rustls::crypto::ring::sign::any_supported_type;
use futures_rustls::rustls::pki_types::{AlgorithmIdentifier, PrivateKeyDer, alg_id};
use futures_rustls::rustls::sign::{CertifiedKey, SigningKey};
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use ring::{digest, rand};

use super::cannot_set_up;
use super::files::{PemFile, parsed};
use crate::runtime::random;
use crate::wire::x509::{self, Certificate, Draft, Role, pem};

/// One for each kind of key that a CA may have.
const SIGNATURES: [(SignatureScheme, AlgorithmIdentifier); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ED25519, alg_id::ED25519),
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
];

/// A new certificate with its new P-256 key.
pub struct Issued {
    certificate: Vec<u8>,
    pkcs8: Vec<u8>,
    key: Arc<dyn SigningKey>,
}

impl Issued {
    pub fn certificate_pem(&self) -> String {
        pem::write("CERTIFICATE", &self.certificate)
    }

    pub fn key_pem(&self) -> String {
        pem::write("PRIVATE KEY", &self.pkcs8)
    }
}

/// A CA's certificate, those above it, and its key.
pub struct Authority(pub(super) CertifiedKey);

impl Authority {
    pub fn new_root(name: &str) -> Result<(Self, Issued), String> {
        let root = issue(Role::Root, name, None)?;
        let chain = vec![root.certificate.clone().into()];
        Ok((Self(CertifiedKey::new(chain, root.key.clone())), root))
    }

    pub fn open(certificate: &Path, key: &Path) -> Result<Self, String> {
        Self::from_files(
            &PemFile::read("the CA", certificate),
            Some(&PemFile::read("its key", key)),
        )
    }

    pub(super) fn from_files(file: &PemFile, key: Option<&PemFile>) -> Result<Self, String> {
        let identity = file.identity(key)?;
        if !parsed(&identity.cert).next().is_some_and(|it| it.is_ca()) {
            return Err(file.unusable(
                "its certificate is not a CA's, so it cannot issue others; `pipit tls init` makes \
                 one, and a server's own belongs in tls.certificate",
            ));
        }
        Ok(Self(identity))
    }

    pub fn issue(&self, role: Role<'_>, name: &str) -> Result<Issued, String> {
        issue(role, name, Some(&self.0))
    }

    pub(super) fn identity_for(&self, hosts: &[String]) -> Result<CertifiedKey, String> {
        let Issued { certificate, key, .. } = self.issue(Role::Server(hosts), "pipit broker")?;
        Ok(CertifiedKey::new([&[certificate.into()], &self.0.cert[..]].concat(), key))
    }
}

fn issue(role: Role<'_>, common_name: &str, by: Option<&CertifiedKey>) -> Result<Issued, String> {
    let pkcs8 =
        EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &rand::SystemRandom::new());
    let pkcs8 = pkcs8.map_err(|_| "the kernel gives no random numbers")?.as_ref().to_vec();
    let key = any_supported_type(&PrivateKeyDer::Pkcs8(pkcs8[..].into())).map_err(cannot_set_up)?;
    let key_info = key.public_key().ok_or_else(|| cannot_set_up("a key has no public half"))?;
    let signing_key = by.map_or(&key, |issuer| &issuer.key);
    let (signer, algorithm) = SIGNATURES
        .iter()
        .find_map(|(scheme, algorithm)| Some((signing_key.choose_scheme(&[*scheme])?, algorithm)))
        .ok_or_else(|| cannot_set_up("the CA's key cannot sign"))?;
    let key_id = digest::digest(&digest::SHA256, &key_info);
    let draft = Draft {
        role,
        common_name,
        key_info: &key_info,
        key_id: &key_id.as_ref()[..20],
        serial: random()?,
        issuer: by.and_then(|issuer| Certificate::parse(issuer.cert.first()?)),
    };
    let body = draft.body(algorithm);
    let signature = signer.sign(&body).map_err(cannot_set_up)?;
    Ok(Issued { certificate: x509::signed(&body, algorithm, &signature), pkcs8, key })
}
