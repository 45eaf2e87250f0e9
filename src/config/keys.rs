//! Every setting but a listener's: its name, and what it does to the options. `docs/settings.md`
//! describes each.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use log::LevelFilter;

use super::file::read_text;
use super::host::{self, Host};
use super::values::{self, Parsed, count, size, switch};
use super::{listeners, uplink};
use crate::broker::{BrokerSettings, MEMORY_BYTES_MIN};
use crate::runtime::{HTTP_PORT, Listening, Options};
use crate::store::{MaxSize, StoreSettings};
use crate::wire::access::USER_BYTES_MAX;
use crate::wire::ids::NodeId;

const PEER_PORT: u16 = 9093;
/// Anyone who can reach the peer port may guess at the secret offline.
const SECRET_CHARS_MIN: usize = 20;
const PASSWORD_CHARS_MIN: usize = 8;
const SEEDS_MAX: usize = 32;
const ANY: std::ops::RangeInclusive<u32> = 1..=i32::MAX as u32;

pub struct Config {
    pub options: Options,
    pub log_level: LevelFilter,
    pub host: Host,
}

impl Default for Config {
    fn default() -> Self {
        let options = Options {
            data_dir: "pipit-data".into(),
            listeners: vec![Listening::new("")],
            http: Default::default(),
            tls: Default::default(),
            admin_name: "admin".to_owned(),
            admin_password: None,
            memory_bytes: None,
            secret: None,
            peer_listen: SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), PEER_PORT),
            uses_mdns: true,
            site_name: None,
            uplink: Default::default(),
            broker: BrokerSettings::default(),
            store: StoreSettings::default(),
        };
        Self { options, log_level: LevelFilter::Info, host: Host::default() }
    }
}

pub type Setter = fn(&mut Config, &str) -> Parsed<()>;

macro_rules! settings {
    ($($key:literal => $($field:ident).+ = $parse:expr;)*) => {
        pub const KEYS: &[(&str, Setter)] = &[$(($key, |config, text| {
            let parse: fn(&str) -> Parsed<_> = $parse;
            config.$($field).+ = parse(text)?;
            Ok(())
        })),*];
    };
}

settings! {
    "node.id" => options.broker.cluster.node_id = |text| Ok(Some(NodeId(count(text, 0..=i32::MAX as u32)? as i32)));
    "node.data_dir" => options.data_dir = |text| if text.is_empty() { Err("give a folder".to_owned()) } else { Ok(text.into()) };
    "node.witness" => options.broker.cluster.is_witness = switch;
    "kafka.max_connections" => options.broker.limits.connections = |text| Ok(count(text, ANY)? as usize);
    "kafka.max_request_size" => options.broker.limits.request_bytes = |text| Ok(size(text, 64 << 10..=256 << 20)? as usize);
    "tls.certificate" => options.tls.certificate = file;
    "tls.key" => options.tls.key = file;
    "tls.issuer" => options.tls.issuer = file;
    "tls.ca" => options.tls.ca = file;
    "auth.admin_name" => options.admin_name = user_name;
    "auth.admin_password" => options.admin_password = password;
    "auth.admin_password_file" => options.admin_password = |path| password(&first_line_of(path)?);
    "auth.reauthenticate_after" => options.broker.auth.reauthenticate_after = |text| match text {
        "never" => Ok(None),
        _ => duration_within(text, "1s", "36500 days").map(Some).map_err(|expected| format!("{expected}, or never")),
    };
    "cluster.secret" => options.secret = |text| secret(text).map(Some);
    "cluster.secret_file" => options.secret = |path| secret_in(Path::new(path)).map(Some);
    "cluster.listen" => options.peer_listen = |text| values::listen_address(text, PEER_PORT);
    "cluster.join" => options.broker.cluster.seeds = seeds;
    "cluster.size" => options.broker.cluster.size = |text| Ok(Some(count(text, 1..=SEEDS_MAX as u32)? as u16));
    "cluster.name" => options.site_name = |text| host::name(text.strip_suffix(".local").unwrap_or(text)).map(Some);
    "cluster.mdns" => options.uses_mdns = switch;
    "cluster.replace_after" => options.broker.cluster.replace_after = |text| duration_within(text, "5s", "365 days").map(Some);
    "cluster.recover_after" => options.broker.cluster.recover_after = |text| match text {
        "never" => Ok(None),
        _ => duration_within(text, "5s", "365 days").map(Some).map_err(|expected| format!("{expected}, or never")),
    };
    "cluster.revision" => options.broker.cluster.revision = |text| count(text, ANY).map(Some);
    "cluster.copy_rate" => options.broker.replicas.copy_bytes_per_second = copy_rate;
    "topics.auto_create" => options.broker.auto_create = switch;
    "topics.default_partitions" => options.broker.default_partitions = |text| count(text, ANY).map(Some);
    "storage.max_size" => options.store.max_size = max_size;
    "storage.when_full" => options.broker.replicas.when_full = |text| text.to_ascii_lowercase().parse().map_err(|()| "give drop-oldest or reject".to_owned());
    "storage.flushes_per_second" => options.store.flushes_per_second = flushes_per_second;
    "storage.segment_size" => options.store.segment_bytes = |text| Ok(size(text, 64 << 10..=1 << 30)? as u32);
    "storage.scrub_rate" => options.store.scrub_bytes_per_second = |text| size(text, 1 << 10..=1 << 30);
    "storage.upkeep_interval" => options.broker.replicas.upkeep_interval = |text| duration_within(text, "10ms", "1h");
    "groups.initial_rebalance_delay" => options.broker.groups.initial_rebalance_delay = values::duration;
    "groups.heartbeat_interval" => options.broker.groups.consumer_heartbeat_interval = |text| duration_within(text, "50ms", "15s");
    "groups.session_timeout" => options.broker.groups.consumer_session_timeout = |text| duration_within(text, "1s", "30min");
    "groups.leave_delay" => options.broker.groups.leave_delay = |text| duration_within(text, "0s", "1min");
    "groups.offsets_retention" => options.broker.groups.offsets_retention = |text| duration_within(text, "1s", "36500 days");
    "limits.memory" => options.memory_bytes = |text| Ok(Some(size(text, MEMORY_BYTES_MIN as u64..=1 << 30)? as usize));
    "limits.connections_per_address" => options.broker.limits.connections_per_address = |text| Ok(count(text, ANY)? as usize);
    "limits.request_elements" => options.broker.limits.request_elements = |text| Ok(count(text, 100..=1_000_000)? as usize);
    "limits.decompressed_size" => options.broker.limits.decompressed_bytes = |text| Ok(size(text, 64 << 10..=16 << 20)? as usize);
    "limits.login_timeout" => options.broker.limits.login_timeout = |text| duration_within(text, "100ms", "1h");
    "limits.request_timeout" => options.broker.limits.request_timeout = |text| duration_within(text, "100ms", "1h");
    "limits.warn_replicas_per_broker" => options.broker.cluster.limits.warn_replicas_per_broker = |text| Ok(count(text, ANY)? as usize);
    "limits.max_replicas_per_broker" => options.broker.cluster.limits.max_replicas_per_broker = |text| Ok(count(text, ANY)? as usize);
    "limits.max_partitions" => options.broker.cluster.limits.max_partitions = |text| Ok(count(text, 1..=100_000)? as usize);
    "http.listen" => options.http.address = |text| if switch(text) == Ok(false) { Ok(None) } else { values::listen_address(text, HTTP_PORT).map(Some) };
    "http.allow_anonymous" => options.http.anonymous = |text| listeners::anonymous(text).map(Some);
    "http.tls" => options.http.has_tls = switch;
    "uplink.bootstrap" => options.broker.uplink.bootstrap = uplink::bootstrap;
    "uplink.topics" => options.broker.uplink.topics = uplink::patterns;
    "uplink.exclude" => options.broker.uplink.exclude = uplink::patterns;
    "uplink.priority" => options.broker.uplink.priority = uplink::patterns;
    "uplink.prefix" => options.broker.uplink.prefix = uplink::prefix;
    "uplink.origin" => options.broker.uplink.origin = |text| uplink::prefix(text).map(|name| Some(name).filter(|it| !it.is_empty()));
    "uplink.tls" => options.uplink.tls = |text| switch(text).map(Some);
    "uplink.ca" => options.uplink.ca = file;
    "uplink.certificate" => options.uplink.certificate = file;
    "uplink.key" => options.uplink.key = file;
    "uplink.user" => options.uplink.user = |text| user_name(text).map(Some);
    "uplink.password" => options.uplink.password = far_password;
    "uplink.password_file" => options.uplink.password = |path| far_password(&first_line_of(path)?);
    "uplink.mechanism" => options.uplink.mechanism = uplink::mechanism;
    "uplink.delivery" => options.broker.uplink.delivery = uplink::delivery;
    "uplink.interval" => options.broker.uplink.interval = |text| duration_within(text, "0s", "1 day");
    "uplink.max_rate" => options.broker.uplink.bytes_per_second = uplink::rate;
    "uplink.compression" => options.broker.uplink.compression = uplink::compression;
    "uplink.timeout" => options.broker.uplink.timeout = |text| duration_within(text, "1s", "15min");
    "uplink.transaction_timeout" => options.broker.uplink.transaction_timeout = |text| duration_within(text, "1s", "15min");
    "uplink.dead_letter_topic" => options.broker.uplink.dead_letter_topic = uplink::topic;
    "uplink.status_topic" => options.broker.uplink.status_topic = uplink::topic;
    "uplink.status_interval" => options.broker.uplink.status_interval = |text| duration_within(text, "1s", "30 days");
    "log.level" => log_level = |text| text.parse().ok().filter(|level| (LevelFilter::Error..=LevelFilter::Debug).contains(level)).ok_or("give error, warn, info or debug".to_owned());
    "host.name" => host.name = |text| host::name(text).map(Some);
    "host.ssh_key" => host.ssh_keys = host::ssh_keys;
    "host.address" => host.address = |text| host::address(text).map(Some);
    "host.gateway" => host.gateway = |text| host::ip(text).map(Some);
    "host.dns" => host.dns = |text| values::list(text).map(host::ip).collect();
    "wifi.name" => host.wifi_name = |text| host::wifi_name(text).map(Some);
    "wifi.password" => host.wifi_password = |text| host::wifi_password(text).map(Some);
    "wifi.country" => host.wifi_country = |text| host::country(text).map(Some);
}

fn file(text: &str) -> Parsed<Option<PathBuf>> {
    if text.is_empty() { Err("give a file".to_owned()) } else { Ok(Some(text.into())) }
}

pub fn secret_in(path: &Path) -> Parsed<String> {
    secret(text_in(path)?.trim())
}

fn text_in(path: &Path) -> Parsed<String> {
    read_text(path).map_err(|cause| format!("{cause}; check the path"))
}

fn first_line_of(path: &str) -> Parsed<String> {
    Ok(text_in(Path::new(path))?.lines().next().unwrap_or_default().to_owned())
}

fn far_password(text: &str) -> Parsed<Option<String>> {
    if text.is_empty() { Err("it is empty".to_owned()) } else { Ok(Some(text.to_owned())) }
}

fn user_name(text: &str) -> Parsed<String> {
    let is_sound = (1..=USER_BYTES_MAX).contains(&text.len());
    is_sound
        .then(|| text.to_owned())
        .ok_or_else(|| format!("give a name of 1 to {USER_BYTES_MAX} bytes"))
}

fn password(text: &str) -> Parsed<Option<String>> {
    if text.chars().count() < PASSWORD_CHARS_MIN {
        return Err(format!(
            "a password needs at least {PASSWORD_CHARS_MIN} characters; `pipit secret` makes a good one"
        ));
    }
    Ok(Some(text.to_owned()))
}

fn copy_rate(text: &str) -> Parsed<u64> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(u64::MAX);
    }
    size(text.strip_suffix("/s").unwrap_or(text), 1 << 10..=1 << 40)
        .map_err(|expected| format!("{expected}, or unlimited"))
}

fn max_size(text: &str) -> Parsed<MaxSize> {
    let parsed = match text.strip_suffix('%') {
        Some(percent) => {
            count(percent.trim(), 1..=100).map(|percent| MaxSize::Percent(percent as u8))
        }
        None => size(text, 16 << 20..=1 << 50).map(MaxSize::Bytes),
    };
    parsed.map_err(|_| "give a share of the volume such as \"80%\", or a size of 16 MiB or more such as \"2 GiB\"".to_owned())
}

fn flushes_per_second(text: &str) -> Parsed<Option<u32>> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(None),
        "unlimited" => Ok(Some(u32::MAX)),
        _ => count(text, ANY)
            .map(Some)
            .map_err(|_| "give a whole number from 1 up, auto or unlimited".to_owned()),
    }
}

fn duration_within(text: &str, shortest: &str, longest: &str) -> Parsed<Duration> {
    let allowed = values::duration(shortest)?..=values::duration(longest)?;
    let duration = Some(values::duration(text)?).filter(|duration| allowed.contains(duration));
    duration.ok_or_else(|| format!("give a duration from {shortest} to {longest}"))
}

fn secret(text: &str) -> Parsed<String> {
    if text.chars().count() < SECRET_CHARS_MIN {
        return Err(format!(
            "a secret needs at least {SECRET_CHARS_MIN} characters; make one with `pipit secret`"
        ));
    }
    Ok(text.to_owned())
}

pub fn remote_address(text: &str, default_port: u16) -> Parsed<(String, u16)> {
    let (host, port) = values::host_and_port(text, default_port)?;
    if port == 0 || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return Err("nobody can connect to that; give an address that others can reach".to_owned());
    }
    Ok((host, port))
}

fn seeds(text: &str) -> Parsed<Vec<String>> {
    if values::list(text).count() > SEEDS_MAX {
        return Err(format!("give at most {SEEDS_MAX} addresses; any one member will do"));
    }
    let show = |(host, port): (String, u16)| {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    };
    values::list(text).map(|address| remote_address(address, PEER_PORT).map(show)).collect()
}
