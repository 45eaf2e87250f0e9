//! The forwarder's thread, and its sockets.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_rustls::rustls::ClientConfig;
use smol::channel::Sender;

use super::workers::{self, Done};
use super::{dialling, tls};
use crate::auth::Mechanism;
use crate::client::{Address, Login, Network, Stream, Terms};
use crate::uplink::{Forwarder, Host, SharedLedger, TERMS};

/// Where Debian, Alpine and most others keep the public CAs.
const SYSTEM_CAS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// How the far side lets this site in.
#[derive(Default)]
pub struct UplinkAccess {
    /// `None` follows the files below.
    pub tls: Option<bool>,
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub mechanism: Option<Mechanism>,
}

impl UplinkAccess {
    pub fn has_tls_files(&self) -> bool {
        self.ca.is_some() || self.certificate.is_some() || self.key.is_some()
    }

    fn has_tls(&self) -> bool {
        self.tls.unwrap_or(self.has_tls_files())
    }

    pub fn load_tls(&self) -> Result<Option<Arc<ClientConfig>>, String> {
        let ca = self.ca.as_deref().unwrap_or(Path::new(SYSTEM_CAS));
        let load =
            || tls::client_config(&TERMS, ca, self.certificate.as_deref(), self.key.as_deref());
        self.has_tls().then(load).transpose()
    }
}

struct Surroundings {
    access: UplinkAccess,
    core: Sender<Done>,
    started: Instant,
}

/// Unparking the thread tells it of news in the ledger. It ends with the process: it holds nothing
/// that a power cut could not take.
pub fn start(
    ledger: SharedLedger,
    access: UplinkAccess,
    core: Sender<Done>,
    started: Instant,
) -> io::Result<Thread> {
    let login = access.user.clone().map(|user| Login {
        user,
        password: access.password.clone().unwrap_or_default().into(),
        mechanism: access.mechanism.map_or_else(OnceLock::new, OnceLock::from),
    });
    let has_tls = access.has_tls();
    let host = Arc::new(Surroundings { access, core, started });
    let work = move || Forwarder::new(ledger, host, has_tls, login).run();
    workers::spawn("uplink", work).map(|handle| handle.thread().clone())
}

impl Network for Surroundings {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn nonce(&self) -> Result<[u8; 24], String> {
        super::random()
    }

    /// The files are read each time, so that renewed certificates need no restart.
    fn dial(&self, to: &Address, with_tls: bool, timeout: Duration) -> io::Result<Box<dyn Stream>> {
        let config = if with_tls { self.access.load_tls() } else { Ok(None) };
        dialling::dial(to, config.map_err(io::Error::other)?, timeout)
    }

    fn tls_refusal(&self, error: &io::Error, terms: &Terms) -> Option<String> {
        dialling::tls_refusal(error, terms)
    }
}

impl Host for Surroundings {
    fn wait(&self, until: Duration) -> bool {
        // A day at most, since a deadline must fit the kernel's clock.
        thread::park_timeout(until.saturating_sub(self.now()).min(Duration::from_secs(86_400)));
        !self.core.is_closed()
    }

    fn nudge(&self) {
        let _ = self.core.try_send(Done::Uplink);
    }
}
