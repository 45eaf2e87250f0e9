//! The listeners' certificates, which follow their files.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_rustls::rustls::crypto::CryptoProvider;
use futures_rustls::rustls::server::NoServerSessionStorage;
use futures_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use futures_rustls::rustls::{ServerConfig, ServerConnection};

use super::files::{PemFile, parsed};
use super::trust::{ClientCheck, Trust};
use super::{Authority, cannot_set_up};
use crate::wire::x509::Usage;

/// More addresses than a gateway has at one time.
const ISSUED_MAX: usize = 32;

/// The settings under `[tls]`.
#[derive(Clone, Default)]
pub struct TlsFiles {
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub issuer: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ClientCertificates {
    #[default]
    None,
    Optional,
    Required,
}

pub struct ServerTls {
    files: TlsFiles,
    names: Vec<String>,
    provider: Arc<CryptoProvider>,
    /// Of the last reading, good or bad.
    fingerprint: Mutex<u64>,
    /// Never held while a file is read, since the network thread takes it.
    loaded: Mutex<Loaded>,
}

#[derive(Hash)]
struct Reading {
    certificate: Option<PemFile>,
    key: Option<PemFile>,
    issuer: Option<PemFile>,
    ca: Option<PemFile>,
    host_name: String,
}

struct Loaded {
    identity: Identity,
    trust: Option<Arc<Trust>>,
}

enum Identity {
    Fixed(Arc<CertifiedKey>),
    Issuing { issuer: Authority, hosts: Vec<String>, issued: Vec<(IpAddr, Arc<CertifiedKey>)> },
}

impl ServerTls {
    /// `names` are the advertised hosts, for the certificates that the node issues itself.
    pub fn load(files: &TlsFiles, names: Vec<String>) -> Result<Self, String> {
        let reading = Reading::of(files);
        Ok(Self {
            files: files.clone(),
            provider: super::provider(),
            fingerprint: reading.fingerprint().into(),
            loaded: reading.load(&names)?.into(),
            names,
        })
    }

    /// Compares contents, which no date, rename or link can hide. It may wait for the card.
    pub fn reload_if_changed(&self) {
        match self.reload() {
            Some(Ok(())) => log::info!("the TLS files have changed; new connections use them"),
            Some(Err(error)) => log::warn!("{error}; until then the earlier TLS files stay in use"),
            None => {}
        }
    }

    pub(super) fn reload(&self) -> Option<Result<(), String>> {
        let reading = Reading::of(&self.files);
        let fingerprint = reading.fingerprint();
        let has_changed =
            std::mem::replace(&mut *lock(&self.fingerprint), fingerprint) != fingerprint;
        has_changed.then(|| reading.load(&self.names).map(|loaded| *lock(&self.loaded) = loaded))
    }

    /// For a client that has connected to the address `local`.
    pub fn accept(
        &self,
        local: IpAddr,
        certificates: ClientCertificates,
    ) -> Result<ServerConnection, String> {
        let mut loaded = lock(&self.loaded);
        let identity = loaded.identity.at(local.to_canonical())?;
        let builder = ServerConfig::builder_with_details(self.provider.clone(), super::date())
            .with_safe_default_protocol_versions()
            .map_err(cannot_set_up)?;
        let builder = if certificates == ClientCertificates::None {
            builder.with_no_client_auth()
        } else {
            let trust = loaded.trust.clone().ok_or("client certificates need tls.ca; set it")?;
            let is_required = certificates == ClientCertificates::Required;
            builder.with_client_cert_verifier(Arc::new(ClientCheck { trust, is_required }))
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        // With AES instructions any cipher is cheap here, so a client without them may choose.
        config.ignore_client_order = !super::has_aes_instructions();
        // A resumed session would outlive a change of tls.ca.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        ServerConnection::new(Arc::new(config)).map_err(cannot_set_up)
    }

    /// When the first of the certificates that clients are shown ends, in seconds since 1970.
    pub fn expiry(&self) -> u64 {
        let loaded = lock(&self.loaded);
        let chain = match &loaded.identity {
            Identity::Fixed(identity) => &identity.cert,
            Identity::Issuing { issuer, .. } => &issuer.0.cert,
        };
        parsed(chain).map(|it| it.not_after).min().unwrap_or_default()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reading {
    fn of(files: &TlsFiles) -> Self {
        let read = |setting, path: &Option<PathBuf>| Some(PemFile::read(setting, path.as_ref()?));
        Self {
            certificate: read("tls.certificate", &files.certificate),
            key: read("tls.key", &files.key),
            issuer: read("tls.issuer", &files.issuer),
            ca: read("tls.ca", &files.ca),
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        }
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }

    fn load(&self, names: &[String]) -> Result<Loaded, String> {
        let identity = match (&self.certificate, &self.issuer) {
            (Some(file), None) => self.fixed(file),
            (None, Some(file)) => self.issuing(file, names),
            (Some(_), Some(_)) => {
                Err("tls.certificate and tls.issuer are both set; keep one".into())
            }
            (None, None) => Err("TLS needs a certificate; set tls.issuer to the gateway.pem that \
                                 `pipit tls init` makes, or set tls.certificate and tls.key"
                .into()),
        }?;
        let trust = self.ca.as_ref().map(|file| Trust::new(file, Usage::Client)).transpose()?;
        Ok(Loaded { identity, trust: trust.map(Arc::new) })
    }

    fn fixed(&self, file: &PemFile) -> Result<Identity, String> {
        let identity = file.identity(self.key.as_ref())?;
        match parsed(&identity.cert).next() {
            Some(ours) if ours.is_ca() && !ours.is_self_issued() => {
                return Err(
                    file.unusable("its certificate is a CA's; name it in tls.issuer instead")
                );
            }
            Some(ours) if !ours.allows(Usage::Server) => return Err(not_for_servers(file)),
            _ => {}
        }
        Ok(Identity::Fixed(Arc::new(identity)))
    }

    fn issuing(&self, file: &PemFile, names: &[String]) -> Result<Identity, String> {
        let issuer = Authority::from_files(file, self.key.as_ref())?;
        if parsed(&issuer.0.cert).next().is_some_and(|it| !it.allows(Usage::Server)) {
            return Err(not_for_servers(file));
        }
        let first_label = self.host_name.split('.').next().unwrap_or_default();
        let own =
            [&self.host_name, &format!("{first_label}.local"), "localhost", "127.0.0.1", "::1"];
        let mut hosts = Vec::new();
        for host in names.iter().map(String::as_str).chain(own) {
            add(&mut hosts, host.trim_end_matches('.').to_owned());
        }
        Ok(Identity::Issuing { issuer, hosts, issued: Vec::new() })
    }
}

fn not_for_servers(file: &PemFile) -> String {
    file.unusable("its certificate is not for servers; get one with the serverAuth usage")
}

fn add(hosts: &mut Vec<String>, host: String) {
    if !hosts.contains(&host) {
        hosts.push(host);
    }
}

impl Identity {
    fn at(&mut self, local: IpAddr) -> Result<Arc<CertifiedKey>, String> {
        let (issuer, hosts, issued) = match self {
            Self::Fixed(identity) => return Ok(identity.clone()),
            Self::Issuing { issuer, hosts, issued } => (issuer, hosts, issued),
        };
        if let Some((_, identity)) = issued.iter().find(|it| it.0 == local) {
            return Ok(identity.clone());
        }
        if issued.len() == ISSUED_MAX {
            issued.remove(0);
        }
        let mut hosts = hosts.clone();
        add(&mut hosts, local.to_string());
        let identity = Arc::new(issuer.identity_for(&hosts)?);
        issued.push((local, identity.clone()));
        Ok(identity)
    }
}
