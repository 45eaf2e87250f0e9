//! Flags and values that several commands share.

mod file;

use std::ffi::OsString;
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures_rustls::rustls::ClientConfig;

use super::{Failure, password};
use crate::auth::Mechanism;
use crate::client::{Access, Address, Login, Terms};
use crate::runtime::{Dialler, tls};
use crate::wire::kafka::ApiKey;

const LOGGING_IN: &str = "Logging in";
const DEFAULT_PORT: u16 = 9092;
const MAX_TOPIC_NAME_BYTES: usize = 249;

#[derive(clap::Args)]
pub struct Bootstrap {
    /// Any broker of the cluster as HOST or HOST:PORT, or several with commas between
    /// [default: 127.0.0.1:9092]
    #[arg(
        short = 'b',
        long = "bootstrap",
        env = "PIPIT_BOOTSTRAP",
        value_name = "ADDR",
        value_delimiter = ',',
        value_parser = address,
        global = true,
    )]
    addresses: Vec<Address>,
    #[command(flatten)]
    credentials: Credentials,
}

impl Bootstrap {
    /// With what the flags and the environment leave open taken from the user's file.
    pub fn completed(self) -> Result<(Vec<Address>, Credentials), Failure> {
        let (credentials, from_file) = self.credentials.completed()?;
        let local = vec![Address { host: "127.0.0.1".to_owned(), port: DEFAULT_PORT }];
        let addresses = [self.addresses, from_file].into_iter().find(|it| !it.is_empty());
        Ok((addresses.unwrap_or(local), credentials))
    }
}

// An empty value counts as none, so that a flag can undo a variable.
#[derive(Clone, Default, clap::Args)]
pub struct Credentials {
    /// Log in as this user. The password comes from a file, PIPIT_PASSWORD or the terminal
    #[arg(long, env = "PIPIT_USER", value_name = "NAME", global = true, help_heading = LOGGING_IN)]
    login: Option<String>,
    /// Take the password from this file's first line
    #[arg(long, env = "PIPIT_PASSWORD_FILE", value_name = "FILE", global = true, help_heading = LOGGING_IN)]
    login_password_file: Option<OsString>,
    /// [default: the first SCRAM that works]
    #[arg(long, env = "PIPIT_MECHANISM", value_parser = mechanisms(), ignore_case = true, global = true, help_heading = LOGGING_IN)]
    mechanism: Option<Mechanism>,
    /// Use TLS, and trust this CA's certificate
    #[arg(long, env = "PIPIT_CA", value_name = "FILE", global = true, help_heading = LOGGING_IN)]
    ca: Option<OsString>,
    /// Show this client certificate
    #[arg(long, env = "PIPIT_CERTIFICATE", value_name = "FILE", global = true, help_heading = LOGGING_IN)]
    certificate: Option<OsString>,
    /// Its key, if that is in another file
    #[arg(long, env = "PIPIT_CERTIFICATE_KEY", value_name = "FILE", global = true, help_heading = LOGGING_IN)]
    certificate_key: Option<OsString>,
    /// Take these and the broker's address from this file [default: ~/.config/pipit/client.toml]
    #[arg(long, env = "PIPIT_CLIENT_CONFIG", value_name = "FILE", global = true, help_heading = LOGGING_IN)]
    client_config: Option<OsString>,
    #[arg(skip)]
    password_in_file: Option<String>,
}

fn path(value: &Option<OsString>) -> Option<&Path> {
    value.as_ref().filter(|it| !it.is_empty()).map(Path::new)
}

impl Credentials {
    pub fn access(&self) -> Result<Access, Failure> {
        let tls = match path(&self.ca) {
            Some(ca) => Some(self.tls_trusting(ca)?),
            None if self.has_certificate() || path(&self.certificate_key).is_some() => {
                return Err(Failure::usage("a client certificate needs TLS; give --ca too"));
            }
            None => None,
        };
        Ok(access(tls, self.login()?))
    }

    pub fn has_certificate(&self) -> bool {
        path(&self.certificate).is_some()
    }

    pub fn tls_trusting(&self, ca: &Path) -> Result<Arc<ClientConfig>, Failure> {
        tls::client_config(&Terms::FLAGS, ca, path(&self.certificate), path(&self.certificate_key))
            .map_err(Failure::usage)
    }

    pub fn login(&self) -> Result<Option<Login>, Failure> {
        let Some(user) = self.login.clone().filter(|it| !it.is_empty()) else { return Ok(None) };
        let given = password_variable().or(self.password_in_file.clone().map(OsString::from));
        let password = match (path(&self.login_password_file), given) {
            (Some(file), _) => password::from_file(file)?,
            (None, Some(password)) => password.into_vec(),
            (None, None) => password::to_log_in(&user)?,
        };
        let mechanism = self.mechanism.map_or_else(OnceLock::new, OnceLock::from);
        Ok(Some(Login { user, password, mechanism }))
    }
}

fn password_variable() -> Option<OsString> {
    std::env::var_os("PIPIT_PASSWORD").filter(|it| !it.is_empty())
}

pub fn access(tls: Option<Arc<ClientConfig>>, login: Option<Login>) -> Access {
    let (has_tls, network) = (tls.is_some(), Arc::new(Dialler::new(tls)));
    // Later versions name the topics of a group's positions by id alone.
    let newest_versions = &[(ApiKey::OffsetFetch, 9)];
    Access { network, has_tls, login, terms: &Terms::FLAGS, timeout: None, newest_versions }
}

fn mechanisms() -> impl TypedValueParser<Value = Mechanism> {
    PossibleValuesParser::new(Mechanism::ALL.map(Mechanism::name))
        .map(|name| Mechanism::named(&name).unwrap_or(Mechanism::Plain))
}

fn address(text: &str) -> Result<Address, String> {
    let text = text.trim();
    let unbracket = |host: &str| host.strip_prefix('[')?.strip_suffix(']').map(String::from);
    let (host, port) = match text.rsplit_once(':') {
        _ if text.contains("://") => return Err("leave out the scheme; write HOST:PORT".into()),
        Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
            let port = port.parse().ok().filter(|&port| port != 0);
            (host, port.ok_or("the port must be a number from 1 to 65535")?)
        }
        _ => (text, DEFAULT_PORT),
    };
    if host.is_empty() || host.contains(char::is_whitespace) {
        return Err("write HOST or HOST:PORT, with commas between several".into());
    }
    Ok(Address { host: unbracket(host).unwrap_or_else(|| host.into()), port })
}

pub fn topic_name(text: &str) -> Result<String, String> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || matches!(it, '.' | '_' | '-');
    let is_valid = (1..=MAX_TOPIC_NAME_BYTES).contains(&text.len())
        && text.chars().all(is_allowed)
        && !matches!(text, "." | "..");
    if is_valid {
        return Ok(text.into());
    }
    Err(format!("use 1 to {MAX_TOPIC_NAME_BYTES} ASCII letters, digits, '.', '_' and '-'"))
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|it| !it.0.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A tab is hard to type in a shell, so `\t` stands for one.
pub fn key_separator(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains('\n') {
        return Err(r"give one or more characters of a line, such as ',' or '\t'".into());
    }
    Ok(text.replace(r"\t", "\t"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_need_no_port() {
        for (typed, meant) in [
            ("gw1", "gw1:9092"),
            (" gw1.local:19092 ", "gw1.local:19092"),
            ("192.0.2.1", "192.0.2.1:9092"),
            ("::1", "[::1]:9092"),
            ("[::1]", "[::1]:9092"),
            ("[2001:db8::1]:1", "[2001:db8::1]:1"),
        ] {
            assert_eq!(address(typed).unwrap().to_string(), meant);
        }
        for wrong in ["", ":9092", "gw1:", "gw1:0", "gw1:65536", "kafka://gw1:9092", "gw1 gw2"] {
            assert!(address(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn topic_names_follow_kafkas_rules() {
        assert!(topic_name("site-4.sensor_1").is_ok());
        for wrong in ["", ".", "..", "a b", "a/b", "température", &"x".repeat(250)] {
            assert!(topic_name(wrong).is_err(), "{wrong:?}");
        }
    }
}
