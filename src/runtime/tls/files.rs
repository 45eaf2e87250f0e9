//! Certificates and keys from PEM files, with errors that say what to do.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use futures_rustls::rustls::crypto::ring::sign::any_supported_type;
use futures_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::sign::{CertifiedKey, SigningKey};

use crate::wire::x509::{self, Certificate, pem};

/// Several times a bundle of all public CAs.
const FILE_BYTES_MAX: u64 = 1 << 20;

/// One reading of a file, so that what is compared is also what is used.
#[derive(Hash)]
pub struct PemFile {
    /// The setting and the path.
    title: String,
    contents: Result<Vec<u8>, String>,
}

pub fn is_pem_text(value: &str) -> bool {
    value.contains("-----") || value.contains('\n')
}

impl PemFile {
    /// A setting may hold the text itself, which then appears in no message.
    pub fn read(setting: &str, path: &Path) -> Self {
        let shown = path.display().to_string();
        if is_pem_text(&shown) {
            return Self { title: setting.to_owned(), contents: Ok(shown.into_bytes()) };
        }
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|it| it.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
        let contents = match read {
            Ok(count) if (count as u64) < FILE_BYTES_MAX => Ok(bytes),
            Ok(_) => Err("it is too large for a PEM file; check the path".to_owned()),
            Err(error) => Err(match error.kind() {
                ErrorKind::NotFound => "there is no such file; check the path".to_owned(),
                ErrorKind::PermissionDenied => {
                    "permission is denied; let the user that runs pipit read it".to_owned()
                }
                _ => format!("{error}; check the path"),
            }),
        };
        Self { title: format!("{setting} ({shown})"), contents }
    }

    pub fn unusable(&self, cause: &str) -> String {
        format!("cannot use {}: {cause}", self.title)
    }

    fn blocks(&self) -> Result<Vec<pem::Block>, String> {
        let bytes = self.contents.as_ref().map_err(|cause| self.unusable(cause))?;
        pem::read(bytes).map_err(|cause| self.unusable(cause))
    }

    /// At least one, and all of them parse.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let blocks = self.blocks()?.into_iter().filter(|block| block.label == "CERTIFICATE");
        let all: Vec<CertificateDer> = blocks.filter_map(|it| it.der.map(Into::into)).collect();
        if all.is_empty() {
            let cause = "it holds no certificate; name a PEM file with a BEGIN CERTIFICATE line";
            return Err(self.unusable(cause));
        }
        if parsed(&all).count() < all.len() {
            return Err(self.unusable("a certificate in it is damaged; copy the file again"));
        }
        Ok(all)
    }

    fn key(&self, certificates: &[Certificate<'_>]) -> Result<Arc<dyn SigningKey>, String> {
        let Some(block) = self.blocks()?.into_iter().find(|it| it.label.ends_with("PRIVATE KEY"))
        else {
            return Err(self.unusable(
                "it holds no private key; name the PEM file with the BEGIN PRIVATE KEY line as \
                 the key",
            ));
        };
        let Some(der) = block.der else {
            return Err(self.unusable(
                "its key is encrypted; remove the passphrase with `openssl pkey -in OLD -out NEW`",
            ));
        };
        let load = |key: PrivateKeyDer<'_>| any_supported_type(&key).ok();
        let completed = |certificate: &Certificate<'_>| {
            load(PrivateKeyDer::Sec1(x509::with_public_point(&der, certificate.key)?.into()))
        };
        let key = PrivateKeyDer::try_from(&der[..]).ok().and_then(load);
        key.or_else(|| certificates.iter().find_map(completed)).ok_or_else(|| {
            self.unusable(
                "its key is damaged or of an unsupported kind; use RSA of 2048 to 4096 bits, \
                 P-256, P-384 or Ed25519",
            )
        })
    }

    /// The key, from this file unless another is given, with its certificate first in the chain
    /// and each issuer after what it issued.
    pub fn identity(&self, key_file: Option<&Self>) -> Result<CertifiedKey, String> {
        let all = self.certificates()?;
        let mut chain: Vec<_> = parsed(&all).collect();
        let key_file = key_file.unwrap_or(self);
        let key = key_file.key(&chain)?;
        let is_ours = |it: &Certificate<'_>| key.public_key().as_deref() == Some(it.key_info);
        let Some(ours) = chain.iter().position(is_ours) else {
            return Err(self.unusable(&format!(
                "no certificate in it belongs to the key in {}; use the key that the certificate \
                 was made for",
                key_file.title
            )));
        };
        chain.swap(0, ours);
        for next in 1..chain.len() {
            let issuer = chain[next - 1].issuer;
            let found = chain[next..].iter().position(|it| it.subject == issuer);
            chain.swap(next, next + found.unwrap_or(0));
        }
        Ok(CertifiedKey::new(chain.iter().map(|it| it.der.to_vec().into()).collect(), key))
    }
}

pub fn parsed<'a>(all: &'a [CertificateDer<'_>]) -> impl Iterator<Item = Certificate<'a>> {
    all.iter().filter_map(|der| Certificate::parse(der))
}
