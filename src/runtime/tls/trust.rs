//! Whose certificates count, in either direction.
//!
//! webpki checks chains. Three things that it refuses are accepted here: a certificate that is
//! itself in the CA file, a client's certificate of version 1 straight from a CA in that file, and
//! one from the future while the date cannot be believed.

use std::sync::Arc;
use std::time::Duration;

use futures_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use futures_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use futures_rustls::rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime,
};
use futures_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use futures_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use futures_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme, client,
};

use super::files::{PemFile, parsed};
use crate::wire::x509::{self, Certificate, Usage};

/// webpki follows no longer chain.
const CHAIN_MAX: usize = 8;

#[derive(Debug)]
pub struct Trust {
    listed: Vec<CertificateDer<'static>>,
    /// Those of `listed` that may issue others.
    roots: Arc<RootCertStore>,
    /// `None` without roots, and for checking servers.
    client_chains: Option<Arc<dyn ClientCertVerifier>>,
    hints: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    pub is_date_sure: fn() -> bool,
}

impl Trust {
    pub fn new(file: &PemFile, usage: Usage) -> Result<Self, String> {
        let mut listed = file.certificates()?;
        // webpki ignores a root's own limits, so a gateway's CA would vouch for clients.
        listed.retain(|der| Certificate::parse(der).is_some_and(|it| it.allows(usage)));
        if listed.is_empty() {
            let whom = if usage == Usage::Client { "clients" } else { "servers" };
            return Err(file.unusable(&format!(
                "no certificate in it may vouch for {whom}; name the CA's own, such as ca.pem"
            )));
        }
        let (mut roots, mut hints) = (RootCertStore::empty(), Vec::new());
        for certificate in parsed(&listed) {
            let is_root = certificate.is_ca() && roots.add(certificate.der.into()).is_ok();
            let issuer = if is_root { certificate.subject } else { certificate.issuer };
            hints.push(DistinguishedName::in_sequence(issuer));
        }
        let (roots, provider) = (Arc::new(roots), super::provider());
        let algorithms = provider.signature_verification_algorithms;
        let client_chains = (usage == Usage::Client)
            .then(|| WebPkiClientVerifier::builder_with_provider(roots.clone(), provider))
            .and_then(|builder| builder.build().ok());
        let is_date_sure = crate::runtime::date::is_synchronised;
        Ok(Self { listed, roots, client_chains, hints, algorithms, is_date_sure })
    }

    /// A certificate from the future shows that an unsure clock is behind, so the check is repeated
    /// at that certificate's first second. Time only moves forward, so nothing expired comes back.
    fn check(
        &self,
        presented: &Certificate<'_>,
        mut now: UnixTime,
        check_chain: &dyn Fn(UnixTime) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let is_listed = self.listed.iter().any(|listed| **listed == *presented.der);
        let check_at = |now| {
            check_dates(presented, now)?;
            if is_listed { Ok(()) } else { check_chain(now) }
        };
        for _ in 0..CHAIN_MAX {
            match check_at(now) {
                Err(Error::InvalidCertificate(CertificateError::NotValidYetContext {
                    not_before,
                    ..
                })) if !(self.is_date_sure)() => now = not_before,
                outcome => return outcome,
            }
        }
        check_at(now)
    }

    /// `openssl x509 -req` makes these unless it is given extensions, and Kafka accepts them.
    fn check_version_1(&self, presented: &Certificate<'_>) -> Result<(), Error> {
        let mut algorithms = self.algorithms.all.to_vec();
        algorithms.retain(|it| *it.signature_alg_id() == *presented.signature_algorithm);
        let is_free_root = |ca: &Certificate<'_>| {
            let mut same = self.roots.roots.iter().filter(|root| *root.subject == *ca.subject);
            ca.is_ca() && same.all(|root| root.name_constraints.is_none())
        };
        parsed(&self.listed)
            .filter(|ca| ca.subject == presented.issuer && is_free_root(ca))
            .find(|ca| has_signed(ca, &algorithms, presented.body, presented.signature))
            .map(drop)
            .ok_or(CertificateError::UnknownIssuer.into())
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<Certificate<'a>, Error> {
    Certificate::parse(der).ok_or(CertificateError::BadEncoding.into())
}

fn check_dates(certificate: &Certificate<'_>, time: UnixTime) -> Result<(), CertificateError> {
    let [not_before, not_after] = [certificate.not_before, certificate.not_after]
        .map(|seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds)));
    if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after })
    } else if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before })
    } else {
        Ok(())
    }
}

fn has_signed(
    signer: &Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let mut fitting =
        algorithms.iter().filter(|it| *it.public_key_alg_id() == *signer.key_algorithm);
    fitting.any(|it| it.verify_signature(signer.key, message, signature).is_ok())
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        above: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = parse(presented)?;
        let check_chain = |now| {
            if certificate.is_self_issued() {
                return Err(CertificateError::UnknownIssuer.into());
            }
            let (leaf, all) = (ParsedCertificate::try_from(presented)?, self.algorithms.all);
            client::verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, above, now, all)?;
            client::verify_server_name(&leaf, name)
        };
        self.check(&certificate, now, &check_chain).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let signer = parse(certificate)?;
        let mut offered = self.algorithms.mapping.iter().filter(|it| it.0 == signed.scheme);
        match offered.any(|it| has_signed(&signer, it.1, message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.key_info.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// What a listener asks of its clients.
#[derive(Debug)]
pub struct ClientCheck {
    pub trust: Arc<Trust>,
    pub is_required: bool,
}

impl ClientCertVerifier for ClientCheck {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.hints
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        above: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let certificate = parse(presented)?;
        // Without a name it could be nobody's identity.
        x509::rfc2253(certificate.subject).ok_or(CertificateError::BadEncoding)?;
        let check_chain = |now| match &self.trust.client_chains {
            Some(_) if certificate.is_version_1 => self.trust.check_version_1(&certificate),
            Some(chains) => chains.verify_client_cert(presented, above, now).map(drop),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        self.trust.check(&certificate, now, &check_chain).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.supported_verify_schemes()
    }
}
