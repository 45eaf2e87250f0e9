//! The settings of client listeners: the one in `[kafka]`, and any in `[listeners.NAME]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::keys::{Config, remote_address};
use super::values::{self, Parsed, switch};
use crate::auth::{Anonymous, Mechanism};
use crate::runtime::tls::ClientCertificates;
use crate::runtime::{KAFKA_PORT, Listening, Options};

pub const SECTION: &str = "listeners.";
const LISTENERS_MAX: usize = 8;
const NAME_BYTES_MAX: usize = 32;
/// A listener's address until it is given one.
const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::BROADCAST), 0);

type Setter = fn(&mut Listening, &str) -> Parsed<()>;

pub const KEYS: &[(&str, Setter)] = &[
    ("listen", |it, text| values::listen_address(text, KAFKA_PORT).map(|value| it.address = value)),
    ("advertise", |it, text| {
        remote_address(text, KAFKA_PORT).map(|value| it.advertise = Some(value))
    }),
    ("allow_anonymous", |it, text| anonymous(text).map(|value| it.anonymous = Some(value))),
    ("tls", |it, text| switch(text).map(|value| it.has_tls = value)),
    ("client_certificates", |it, text| {
        client_certificates(text).map(|value| it.client_certificates = value)
    }),
    ("mechanisms", |it, text| mechanisms(text).map(|value| it.mechanisms = value)),
];

/// The listener that a key belongs to, and the rest of the key.
pub fn split(key: &str) -> Option<(&str, &str)> {
    let named = || key.strip_prefix(SECTION)?.split_once('.').filter(|(name, _)| !name.is_empty());
    key.strip_prefix("kafka.").map(|rest| ("", rest)).or_else(named)
}

/// `None` if it is no listener's key.
pub fn set(config: &mut Config, key: &str, text: &str) -> Option<Parsed<()>> {
    let (name, setting) = split(key)?;
    let (_, set) = KEYS.iter().find(|(known, _)| *known == setting)?;
    let all = &mut config.options.listeners;
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    Some(match all.iter().position(|it| it.name == name) {
        Some(place) => set(&mut all[place], text),
        None if name.len() > NAME_BYTES_MAX || !name.chars().all(is_plain) => Err(format!(
            "name a listener with up to {NAME_BYTES_MAX} small letters, digits and hyphens"
        )),
        None if all.len() >= LISTENERS_MAX => {
            Err(format!("a node has at most {LISTENERS_MAX} listeners"))
        }
        None => set(all.push_mut(Listening { address: NOWHERE, ..Listening::new(name) }), text),
    })
}

pub fn anonymous(text: &str) -> Parsed<Anonymous> {
    match switch(text) {
        Ok(true) => Ok(Anonymous::Everything),
        Ok(false) => Ok(Anonymous::Nothing),
        Err(_) if text.eq_ignore_ascii_case("by-acl") => Ok(Anonymous::ByAcl),
        Err(_) => Err("give true, false or \"by-acl\"".to_owned()),
    }
}

fn client_certificates(text: &str) -> Parsed<ClientCertificates> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(ClientCertificates::None),
        "optional" => Ok(ClientCertificates::Optional),
        "required" => Ok(ClientCertificates::Required),
        _ => Err("give none, optional or required".to_owned()),
    }
}

fn mechanisms(text: &str) -> Parsed<Vec<Mechanism>> {
    let is_named = |it: &Mechanism, name: &str| it.name().eq_ignore_ascii_case(name);
    if !values::list(text).all(|name| Mechanism::ALL.iter().any(|it| is_named(it, name))) {
        return Err("give any of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512".to_owned());
    }
    Ok(Mechanism::ALL
        .into_iter()
        .filter(|it| values::list(text).any(|name| is_named(it, name)))
        .collect())
}

pub fn check(options: &Options) -> Result<(), String> {
    let (all, files) = (options.all_listeners(), &options.tls);
    for (place, it) in all.iter().enumerate() {
        let [listen, anonymous, tls, certificates] =
            ["listen", "allow_anonymous", "tls", "client_certificates"]
                .map(|setting| it.key(setting));
        let wants_certificates = it.client_certificates != ClientCertificates::None;
        let twin =
            all[..place].iter().find(|other| other.address == it.address && it.address.port() != 0);
        return Err(if it.address == NOWHERE {
            format!("{listen} is missing; give the listener an address, or check its name")
        } else if it.door().anonymous == Anonymous::Nothing
            && it.mechanisms.is_empty()
            && !wants_certificates
        {
            format!(
                "nobody could log in at {listen}; give {} or {certificates}",
                it.key("mechanisms")
            )
        } else if let Some(twin) = twin {
            format!(
                "{listen} and {} are both {}; give each a port of its own",
                twin.key("listen"),
                it.address
            )
        } else if wants_certificates && !it.has_tls {
            format!("{certificates} needs TLS; set {tls} = true")
        } else if wants_certificates && files.ca.is_none() {
            format!("{certificates} needs tls.ca, the CA whose certificates count")
        } else if it.has_tls && files.certificate.is_none() && files.issuer.is_none() {
            format!(
                "{tls} needs tls.issuer, which `pipit tls init` makes, or else tls.certificate and tls.key"
            )
        } else if !it.is_local()
            && it.anonymous.is_none()
            && !wants_certificates
            && options.admin_password.is_none()
            && !options.broker.cluster.declaration.has_a_password()
        {
            let allowed = if it.is_http { "see the status" } else { "read and write" };
            format!(
                "{listen} = {} is on the network, and nobody could log in; set auth.admin_password, or set {anonymous} = true to let anyone {allowed} (false if the cluster has users already)",
                it.address
            )
        } else {
            continue;
        });
    }
    let has_identity = files.certificate.is_some() || files.issuer.is_some();
    if has_identity && !options.has_tls() {
        return Err("[tls] is set, but no listener uses it; set kafka.tls = true".to_owned());
    }
    Ok(())
}
