//! The doctor's look at certificates and secrets, and its own way into a guarded broker.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Level, Report};
use crate::auth::Anonymous;
use crate::cli::client::Cluster;
use crate::cli::options::Credentials;
use crate::cli::options::access;
use crate::cli::{Failure, counted, settings};
use crate::client::{Address, Login};
use crate::config::Files;
use crate::runtime::tls::{ClientCertificates, ServerTls};
use crate::runtime::{self, Listening, Options};

const DAY_SECONDS: u64 = 86_400;
/// Time enough to get a new certificate to a site.
const NOTICE_DAYS: u64 = 30;
const CENTURY_DAYS: u64 = 36_500;

impl Report {
    pub(super) fn certificates(&mut self, options: &Options) {
        if !options.has_tls() {
            return;
        }
        let expiry = match ServerTls::load(&options.tls, Vec::new()) {
            Ok(tls) => tls.expiry(),
            Err(error) => {
                let advice =
                    "mend that before the broker next starts; the service's files need sudo";
                return self.add("tls", Level::Problem, error, advice);
            }
        };
        let left = expiry.checked_sub(runtime::date::now().as_secs());
        let (level, fate) = match left.map(|seconds| seconds / DAY_SECONDS) {
            None => (Level::Problem, "has expired".to_owned()),
            Some(CENTURY_DAYS..) => (Level::Ok, "does not expire".to_owned()),
            Some(days) => (
                if days < NOTICE_DAYS { Level::Warning } else { Level::Ok },
                format!("expires in {}", counted(days, "day")),
            ),
        };
        let advice = "replace its file, which needs no restart, or check this machine's date";
        self.add("tls", level, format!("the node's certificate {fate}"), advice);
    }

    pub(super) fn secrets(&mut self, options: &Options, settings_files: &[PathBuf]) {
        let tls = &options.tls;
        let key = tls.key.as_ref().or(tls.issuer.as_ref()).or(tls.certificate.as_ref());
        let far_key = options.uplink.key.as_ref().or(options.uplink.certificate.as_ref());
        let mut holders = Vec::from_iter(key.into_iter().chain(far_key).cloned());
        let mut given = settings::environment();
        for path in settings_files {
            let Ok(file) = Files::of(Some(path)) else { continue };
            // An SSH key there is a public one.
            if file.effective().iter().any(|it| it.is_secret() && it.key != "host.ssh_key") {
                holders.push(path.clone());
            }
            given.extend(file.effective().into_iter().cloned());
        }
        let named = given.iter().filter(|it| it.key.ends_with("_file"));
        holders.extend(named.map(|it| PathBuf::from(it.text())));
        for path in holders.iter().filter(|path| path.exists()) {
            let is_exposed = anyone_may_read(path);
            let readers = if is_exposed { "every user of this machine" } else { "not everyone" };
            let found = format!("{} holds a secret, and {readers} can read it", path.display());
            let advice = "`chgrp pipit` and `chmod 640` it; from a boot partition, move the secret to /etc/pipit";
            self.warn_if(is_exposed, "secrets", found, advice);
        }
    }
}

fn anyone_may_read(path: &Path) -> bool {
    let allows =
        |path: &Path, bit| path.metadata().is_ok_and(|it| it.permissions().mode() & bit != 0);
    let Ok(path) = path.canonicalize() else { return false };
    allows(&path, 0o004) && path.ancestors().skip(1).all(|folder| allows(folder, 0o001))
}

fn is_open(listener: &Listening) -> bool {
    listener.door().anonymous == Anonymous::Everything
}

/// How hard it is to get in, with 0 for not at all.
pub fn hurdles(listener: &Listening) -> u8 {
    4 * u8::from(listener.client_certificates == ClientCertificates::Required)
        + 2 * u8::from(!is_open(listener))
        + u8::from(listener.has_tls)
}

/// With the user's credentials, or else as the administrator in the settings.
pub fn connect(
    options: &Options,
    listener: &Listening,
    credentials: &Credentials,
) -> Result<Cluster, Failure> {
    let (credentials, _) = credentials.clone().completed()?;
    let (mut tls, mut login) = (None, None);
    let own = options.tls.issuer.as_ref().or(options.tls.certificate.as_ref());
    if let Some(own) = own.filter(|_| listener.has_tls) {
        tls = Some(credentials.tls_trusting(own)?);
    }
    let is_certified =
        credentials.has_certificate() && listener.client_certificates != ClientCertificates::None;
    if !is_open(listener) && !is_certified {
        login = credentials.login()?.or_else(|| {
            let password = options.admin_password.clone()?.into();
            Some(Login {
                user: options.admin_name.clone(),
                password,
                mechanism: Default::default(),
            })
        });
    }
    let ip = Some(listener.address.ip()).filter(|ip| !ip.is_unspecified());
    let host = ip.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string();
    Cluster::connect_with(vec![Address { host, port: listener.address.port() }], access(tls, login))
}
