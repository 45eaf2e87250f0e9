//! The user's own file of brokers and credentials.

use std::path::{Path, PathBuf};

use super::{Credentials, address, password_variable, path};
use crate::auth::Mechanism;
use crate::client::{Address, Failure};
use crate::config::{self, Given};

fn usual_file() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let folder = folder("XDG_CONFIG_HOME").or_else(|| Some(folder("HOME")?.join(".config")))?;
    Some(folder.join("pipit/client.toml")).filter(|file| file.exists())
}

impl Credentials {
    /// These, filled up from the user's file, and the brokers that it names.
    pub fn completed(mut self) -> Result<(Self, Vec<Address>), Failure> {
        let file = match &self.client_config {
            Some(_) => path(&self.client_config).map(Path::to_owned),
            None => usual_file(),
        };
        let Some(file) = file else { return Ok((self, Vec::new())) };
        let (saved, addresses) = Self::read(&file).map_err(Failure::usage)?;
        // One user's password is not tried for another, and a variable outranks the file.
        let is_its_user =
            self.login.is_none() || saved.login.is_none() || self.login == saved.login;
        if is_its_user && self.login_password_file.is_none() && password_variable().is_none() {
            self.login_password_file = saved.login_password_file;
            self.password_in_file = saved.password_in_file;
        }
        if self.certificate.is_none() {
            self.certificate = saved.certificate;
            self.certificate_key = self.certificate_key.or(saved.certificate_key);
        }
        self.login = self.login.or(saved.login);
        self.mechanism = self.mechanism.or(saved.mechanism);
        self.ca = self.ca.or(saved.ca);
        Ok((self, addresses))
    }

    fn read(file: &Path) -> Result<(Self, Vec<Address>), String> {
        let (mut saved, mut addresses) = (Self::default(), Vec::new());
        for Given { key, value, origin } in config::read_file(file)? {
            let wrong = |cause: String| format!("{origin}: {key} is wrong; {cause}");
            let text = value.trim();
            let beside = (!text.is_empty()).then(|| file.with_file_name(text).into_os_string());
            match &*key {
                "bootstrap" => {
                    addresses =
                        config::list(text).map(address).collect::<Result<_, _>>().map_err(wrong)?;
                }
                "login" => saved.login = Some(text.to_owned()),
                "password" => saved.password_in_file = Some(value),
                "password_file" => saved.login_password_file = beside,
                "mechanism" => {
                    let choices = || {
                        wrong(format!(
                            "give one of {}",
                            Mechanism::ALL.map(Mechanism::name).join(", ")
                        ))
                    };
                    saved.mechanism =
                        Some(Mechanism::named(&text.to_uppercase()).ok_or_else(choices)?);
                }
                "ca" => saved.ca = beside,
                "certificate" => saved.certificate = beside,
                "certificate_key" => saved.certificate_key = beside,
                _ => {
                    return Err(format!(
                        "{origin}: there is no setting {key:?}; this file takes bootstrap, login, \
                         password, password_file, mechanism, ca, certificate and certificate_key"
                    ));
                }
            }
        }
        Ok((saved, addresses))
    }
}
