//! What a node is started with.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::tls::{ClientCertificates, TlsFiles};
use super::{UplinkAccess, descriptors_for_clients, probes};
use crate::auth::{Anonymous, Door, Mechanism};
use crate::broker::{BrokerSettings, Limits, MEMORY_BYTES_MIN};
use crate::store::StoreSettings;

pub const KAFKA_PORT: u16 = 9092;
pub const HTTP_PORT: u16 = 9094;

pub struct Options {
    pub data_dir: PathBuf,
    /// The one in `[kafka]` first.
    pub listeners: Vec<Listening>,
    pub http: HttpOptions,
    pub tls: TlsFiles,
    pub admin_name: String,
    pub admin_password: Option<String>,
    /// `None` follows the machine.
    pub memory_bytes: Option<usize>,
    /// `None` for a node that stands alone.
    pub secret: Option<String>,
    pub peer_listen: SocketAddr,
    pub uses_mdns: bool,
    /// Without `.local`.
    pub site_name: Option<String>,
    pub uplink: UplinkAccess,
    pub broker: BrokerSettings,
    pub store: StoreSettings,
}

#[derive(Default)]
pub struct HttpOptions {
    pub address: Option<SocketAddr>,
    /// `None` follows the listener in `[kafka]`.
    pub anonymous: Option<Anonymous>,
    pub has_tls: bool,
}

/// A listener for clients.
#[derive(Clone)]
pub struct Listening {
    /// Empty for the one in `[kafka]`.
    pub name: String,
    pub is_http: bool,
    pub address: SocketAddr,
    pub advertise: Option<(String, u16)>,
    /// `None` follows the address.
    pub anonymous: Option<Anonymous>,
    pub has_tls: bool,
    pub client_certificates: ClientCertificates,
    pub mechanisms: Vec<Mechanism>,
}

impl Listening {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            is_http: false,
            address: SocketAddr::new(Ipv4Addr::LOCALHOST.into(), KAFKA_PORT),
            advertise: None,
            anonymous: None,
            has_tls: false,
            client_certificates: ClientCertificates::None,
            mechanisms: Mechanism::ALL.into(),
        }
    }

    /// The name of one of its settings.
    pub fn key(&self, setting: &str) -> String {
        match &*self.name {
            _ if self.is_http => format!("http.{setting}"),
            "" => format!("kafka.{setting}"),
            name => format!("listeners.{name}.{setting}"),
        }
    }

    pub fn is_local(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    pub fn door(&self) -> Door {
        let usual = if self.is_local() { Anonymous::Everything } else { Anonymous::Nothing };
        Door {
            anonymous: self.anonymous.unwrap_or(usual),
            mechanisms: self.mechanisms.clone(),
            has_tls: self.has_tls,
        }
    }
}

impl Options {
    /// Those for Kafka's clients, and then the one for HTTP if there is one.
    pub fn all_listeners(&self) -> Vec<Listening> {
        let (kafka, HttpOptions { address, anonymous, has_tls }) = (&self.listeners[0], &self.http);
        let http = address.map(|address| {
            // Being open to the gateway's own programs says nothing about the network.
            let usual =
                kafka.anonymous.filter(|&it| it != Anonymous::Everything || !kafka.is_local());
            let (anonymous, mechanisms) = (anonymous.or(usual), vec![Mechanism::Plain]);
            Listening {
                is_http: true,
                address,
                anonymous,
                has_tls: *has_tls,
                mechanisms,
                ..Listening::new("")
            }
        });
        self.listeners.iter().cloned().chain(http).collect()
    }

    pub fn has_tls(&self) -> bool {
        self.all_listeners().iter().any(|it| it.has_tls)
    }

    /// As they come out on this machine.
    pub fn limits(&self) -> Limits {
        let limits = self.broker.limits;
        let affordable = [probes::total_memory_bytes() / 4, probes::memory_cap_bytes() / 4 * 3];
        let usual = affordable.into_iter().fold(limits.memory_bytes as u64, u64::min) as usize;
        Limits {
            memory_bytes: self.memory_bytes.unwrap_or(usual.max(MEMORY_BYTES_MIN)),
            connections: limits.connections.min(descriptors_for_clients()),
            ..limits
        }
        .fitted()
    }

    /// What undoes the care that the other settings take.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let is_open =
            |it: &&Listening| !it.is_local() && it.anonymous == Some(Anonymous::Everything);
        self.listeners.iter().filter(is_open).filter(|_| self.admin_password.is_some()).map(|it| {
            let key = it.key("allow_anonymous");
            format!("anyone on the network may do all that an administrator may, since {key} = true; set it to \"by-acl\" or false")
        })
    }
}
