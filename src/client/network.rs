//! All that a client needs of the world.

use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

pub trait Network: Send + Sync {
    /// Never goes back.
    fn now(&self) -> Duration;
    fn nonce(&self) -> Result<[u8; 24], String>;
    /// `timeout` holds for connecting, and for each step of the TLS handshake.
    fn dial(
        &self,
        address: &Address,
        with_tls: bool,
        timeout: Duration,
    ) -> io::Result<Box<dyn Stream>>;
    /// The cause and the way out, if TLS failed and another try would end the same way.
    fn tls_refusal(&self, error: &io::Error, terms: &Terms) -> Option<String>;
}

pub trait Stream: Read + Send {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// For reads.
    fn set_timeout(&mut self, timeout: Duration) -> io::Result<()>;
    /// Whether nothing has arrived, not even the end.
    fn is_silent(&self) -> bool;
    /// Whether nobody on the network can read it.
    fn is_private(&self) -> bool;
    /// What has not left by the time it is dropped never will.
    fn abandon(&mut self);
}

/// What the user calls each choice, for messages: flags, or settings.
pub struct Terms {
    pub bootstrap: &'static str,
    pub tls: &'static str,
    pub ca: &'static str,
    pub certificate: &'static str,
    pub key: &'static str,
    pub login: &'static str,
    pub mechanism: &'static str,
    pub way_to_use_tls: &'static str,
    pub way_to_log_in: &'static str,
}

impl Terms {
    pub const FLAGS: Self = Self {
        bootstrap: "--bootstrap",
        tls: "--ca",
        ca: "--ca",
        certificate: "--certificate",
        key: "--certificate-key",
        login: "--login",
        mechanism: "--mechanism",
        way_to_use_tls: "name its CA's certificate with --ca",
        way_to_log_in: "give --login NAME, or set PIPIT_USER",
    };
}

impl Address {
    /// An address from a broker's answer. Port 0, which reaches nobody, stands in for a bad one.
    pub fn advertised(host: &str, port: i32) -> Self {
        Self { host: format!("{host:.253}"), port: port.try_into().unwrap_or(0) }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = super::harmless(&self.host);
        match host.contains(':') {
            true => write!(formatter, "[{host}]:{}", self.port),
            false => write!(formatter, "{host}:{}", self.port),
        }
    }
}

pub fn is_closure(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}
