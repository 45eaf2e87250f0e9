//! Settings: from a flag, else the environment, else the file, else the default.
//!
//! Every value passes through one table of keys, wherever it came from. An unknown key or a wrong
//! value stops the node before it has touched anything, even if a later source overrides it.

mod declared;
mod file;
mod host;
mod keys;
mod last_good;
mod listeners;
mod system;
mod uplink;
mod values;

use std::path::{Path, PathBuf};

pub use declared::{password_hash, topic_value};
pub use file::{read as read_file, read_sheet, replace_file};
pub use host::{Host, name as host_name};
pub use keys::{Config, KEYS, secret_in};
pub use last_good::{Keeper, LastGood};
pub use system::System;
pub use values::{duration, list};

use crate::auth::Anonymous;
use crate::runtime::Listening;
use crate::runtime::tls::is_pem_text;
use crate::wire::lean::sort_few;
use crate::wire::secret::LinkKey;

const ENV_PREFIX: &str = "PIPIT_";
/// Their values appear in no message.
const SECRET_KEYS: [&str; 5] =
    ["auth.admin_password", "cluster.secret", "host.ssh_key", "uplink.password", "wifi.password"];

/// What other tools call some of our settings.
const OTHER_NAMES: [(&str, &str); 4] = [
    ("uplink.username", "uplink.user"),
    ("host.hostname", "host.name"),
    ("wifi.psk", "wifi.password"),
    ("wifi.ssid", "wifi.name"),
];

/// A value for a setting, and where it was given.
#[derive(Clone)]
pub struct Given {
    pub key: String,
    pub value: String,
    pub origin: String,
}

impl Given {
    pub fn is_secret(&self) -> bool {
        let is_password = self.key.starts_with(declared::USER) && self.key.contains(".pass");
        SECRET_KEYS.contains(&&*self.key)
            || is_password
            || is_pem_text(&self.value) && self.value.contains("KEY")
    }

    /// As a settings file has it.
    pub fn line(&self) -> String {
        // TOML's strings are JSON's, but for one more character that needs an escape.
        let value = serde_json::Value::from(&*self.value).to_string();
        format!("{} = {}\n", self.key, value.replace('\x7f', "\\u007f"))
    }

    /// Spaces around it are a slip, but for Wi-Fi and passwords, where they may be meant.
    pub fn text(&self) -> &str {
        let is_exact = matches!(
            &*self.key,
            "wifi.name" | "wifi.password" | "auth.admin_password" | "uplink.password"
        );
        if is_exact { &self.value } else { self.value.trim() }
    }

    /// The same for a secret and for its file.
    fn setting(&self) -> &str {
        self.key.strip_suffix("_file").unwrap_or(&self.key)
    }
}

/// Settings files, each of which overrides those before it.
#[derive(Default)]
pub struct Files {
    pub paths: Vec<PathBuf>,
    layers: Vec<Vec<Given>>,
    has_boot_file: bool,
}

impl Files {
    pub fn of(path: Option<&Path>) -> Result<Self, String> {
        let mut files = Self::default();
        path.into_iter().try_for_each(|path| files.add(path))?;
        Ok(files)
    }

    fn add(&mut self, path: &Path) -> Result<(), String> {
        self.layers.push(file::read(path)?);
        self.paths.push(path.to_owned());
        Ok(())
    }

    /// So that a mistake in the broker's settings does not take the gateway off the network.
    pub fn host_only(&self) -> Self {
        let keep = |layer: &Vec<Given>| {
            layer.iter().filter(|given| host::is_host_key(&given.key)).cloned().collect()
        };
        Self { layers: self.layers.iter().map(keep).collect(), ..Self::default() }
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.layers.iter().flatten().rfind(|given| given.key == key).map(Given::text)
    }

    pub fn has_same_data_dir(&self, other: &Self) -> bool {
        self.value("node.data_dir") == other.value("node.data_dir")
    }

    /// Whether these shut out anonymous clients that `other` lets in.
    pub fn closes(&self, other: &Self) -> bool {
        let has_admin = self.layers.iter().flatten().any(|given| {
            given.setting() == "auth.admin_password" || given.key.ends_with(".password_hash")
        });
        other.open_listeners().any(|key| match self.value(key) {
            Some(value) => listeners::anonymous(value).is_ok_and(|it| it != Anonymous::Everything),
            None => has_admin,
        })
    }

    pub fn is_open(&self) -> bool {
        self.open_listeners().next().is_some()
    }

    /// The keys by which they are.
    fn open_listeners(&self) -> impl Iterator<Item = &str> {
        let is_open = |it: &&Given| {
            it.key.ends_with(".allow_anonymous") && values::switch(it.text()) == Ok(true)
        };
        self.effective().into_iter().filter(is_open).map(|given| &*given.key)
    }

    /// The settings that nothing later overrides, in the order of their keys.
    pub fn effective(&self) -> Vec<&Given> {
        let mut kept: Vec<&Given> = Vec::new();
        for given in self.layers.iter().flatten() {
            kept.retain(|old| old.setting() != given.setting());
            kept.push(given);
        }
        sort_few(&mut kept, |given| &given.key);
        kept
    }
}

/// What is given besides the files.
#[derive(Default)]
pub struct Overrides {
    pub environment: Vec<Given>,
    pub flags: Vec<Given>,
    /// The `--found` flag, which is never a setting.
    pub found: bool,
}

pub fn load(files: &Files, overrides: &Overrides) -> Result<Config, String> {
    let (mut config, found) = (Config::default(), overrides.found);
    for layer in files.layers.iter().chain([&overrides.environment, &overrides.flags]) {
        let has_file = |it: &&Given| {
            layer.iter().any(|other| other.key != it.key && other.setting() == it.key)
        };
        if let Some(Given { key, origin, .. }) =
            layer.iter().filter(|it| it.is_secret()).find(has_file)
        {
            return Err(format!(
                "{origin}: the secret is given twice; keep either {key} or {key}_file"
            ));
        }
        layer.iter().try_for_each(|given| apply(&mut config, given))?;
    }
    config.host.check()?;
    let options = &mut config.options;
    let cluster = &mut options.broker.cluster;
    cluster.key = options.secret.as_deref().map(LinkKey::from_secret);
    cluster.may_found = found || cluster.key.is_none();
    cluster.discovers =
        cluster.key.is_some() && options.uses_mdns && !options.peer_listen.ip().is_loopback();
    let groups = &options.broker.groups;
    if groups.consumer_heartbeat_interval >= groups.consumer_session_timeout {
        return Err("groups.heartbeat_interval must be shorter than groups.session_timeout, or every member would be dropped; lower the first or raise the second".to_owned());
    }
    if cluster.key.is_none()
        && (found || cluster.is_witness || !cluster.seeds.is_empty() || cluster.size.is_some())
    {
        return Err("a cluster needs a secret; make one with `pipit secret` and give it to every node as cluster.secret (PIPIT_CLUSTER_SECRET)".to_owned());
    }
    if cluster.recover_after.is_some() && cluster.size > Some(2) {
        return Err("cluster.recover_after is for sites of two, and larger ones fail over by themselves; take it out".to_owned());
    }
    if options.site_name.is_some() && options.listeners[0].is_local() {
        return Err("cluster.name is for clients on the network, but kafka.listen serves only this machine; set it to \"0.0.0.0:9092\"".to_owned());
    }
    if options.site_name.is_some() && options.site_name == config.host.name {
        return Err("cluster.name and host.name are the same, and would answer against each other; take host.name out".to_owned());
    }
    listeners::check(options)?;
    uplink::check(options)?;
    Ok(config)
}

/// Only variables that begin with the name of a section are settings: the rest of `PIPIT_*`
/// belongs to other commands.
pub fn from_environment(environment: impl Iterator<Item = (String, String)>) -> Vec<Given> {
    let setting = |(name, value): (String, String)| {
        let key = name.strip_prefix(ENV_PREFIX)?.to_ascii_lowercase().replacen('_', ".", 1);
        let section = key.split_inclusive('.').next().filter(|section| section.ends_with('.'))?;
        if section == listeners::SECTION {
            return Some(Given { key: key.replacen('_', ".", 1), value, origin: name });
        }
        KEYS.iter().any(|(known, _)| known.starts_with(section)).then_some(())?;
        Some(Given { key, value, origin: name })
    };
    environment.filter_map(setting).collect()
}

fn apply(config: &mut Config, given @ Given { key, value, origin }: &Given) -> Result<(), String> {
    let set = KEYS.iter().find(|(known, _)| known == key).map(|(_, set)| set(config, given.text()));
    let set = set.or_else(|| {
        declared::set(&mut config.options.broker.cluster.declaration, key, given.text())
    });
    let Some(outcome) = set.or_else(|| listeners::set(config, key, given.text())) else {
        let advice = suggestion(key)
            .map_or("docs/settings.md lists them all".to_owned(), |known| {
                format!("did you mean {known}?")
            });
        return Err(format!("{origin}: there is no setting {}; {advice}", key.escape_debug()));
    };
    outcome.map_err(|expected| match given.is_secret() {
        true => format!("{origin}: {key} cannot be used: {expected}"),
        false => format!("{origin}: {key} cannot be {value:?}: {expected}"),
    })
}

pub fn has_section_of(key: &str) -> bool {
    let Some((section, _)) = key.split_once('.') else { return false };
    let others = [declared::TOPIC, declared::USER, listeners::SECTION].into_iter();
    KEYS.iter()
        .map(|(known, _)| *known)
        .chain(others)
        .any(|it| it.split('.').next() == Some(section))
}

/// A key that is spelled nearly alike, or that has the same name in another section.
fn suggestion(key: &str) -> Option<String> {
    let key = key.to_ascii_lowercase();
    if let Some(&(_, meant)) = OTHER_NAMES.iter().find(|(name, _)| *name == key) {
        return Some(meant.to_owned());
    }
    let listener = Listening::new(listeners::split(&key).map_or("", |(name, _)| name));
    let known = listeners::KEYS.iter().map(|(setting, _)| listener.key(setting));
    let mut known = known.chain(KEYS.iter().map(|&(known, _)| known.to_owned()));
    let nearest =
        known.clone().map(|known| (strsim::damerau_levenshtein(&key, &known), known)).min();
    let misplaced = || known.find(|known| known.rsplit('.').next() == key.rsplit('.').next());
    nearest.filter(|&(distance, _)| distance <= 2).map(|(_, known)| known).or_else(misplaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# Café\n[node]\nid = 101\ndata_dir = \"/var/lib/pipit\"\n\n[kafka]\nlisten = \"127.0.0.1:1\"\n";

    fn load_from(
        file: &[u8],
        environment: &[(&str, &str)],
        flags: &[(&str, &str)],
    ) -> Result<Config, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipit.toml");
        std::fs::write(&path, file).unwrap();
        let environment =
            environment.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        let flags = flags.iter().map(|&(key, value)| Given {
            key: key.into(),
            value: value.into(),
            origin: "--set".into(),
        });
        let (environment, flags) = (from_environment(environment), flags.collect());
        Files::of(Some(&path))
            .and_then(|files| load(&files, &Overrides { environment, flags, found: false }))
            .map_err(|error| error.replace(&format!("{}/", folder.path().display()), ""))
    }

    #[test]
    fn a_flag_beats_the_environment_which_beats_the_file() {
        let environment = [
            ("PIPIT_NODE_DATA_DIR", "env"),
            ("PIPIT_KAFKA_LISTEN", "127.0.0.1:2"),
            ("PIPIT_BOOTSTRAP", "x"),
        ];
        let options = load_from(FILE.as_bytes(), &environment, &[("kafka.listen", "localhost:3")])
            .unwrap()
            .options;
        assert_eq!(options.broker.cluster.node_id.unwrap().0, 101);
        assert_eq!(
            (options.data_dir.to_str(), options.listeners[0].address.to_string()),
            (Some("env"), "127.0.0.1:3".into())
        );
    }

    #[test]
    fn each_listener_has_its_own_rules() {
        let file = b"auth.admin_password = ' 1234567'\n[listeners.shop-floor]\nlisten = '0.0.0.0:1'\nmechanisms = ['plain']";
        let environment = [("PIPIT_LISTENERS_GUESTS_ALLOW_ANONYMOUS", "by-acl")];
        let flags = [("listeners.guests.listen", "0.0.0.0:2")];
        let options = load_from(file, &environment, &flags).unwrap().options;
        let doors = options
            .listeners
            .iter()
            .map(Listening::door)
            .map(|it| (it.anonymous, it.mechanisms.len()));
        assert!(doors.eq([
            (Anonymous::Everything, 3),
            (Anonymous::Nothing, 1),
            (Anonymous::ByAcl, 3)
        ]));
        assert_eq!(options.admin_password.unwrap(), " 1234567");
        let error = |file: &str| load_from(file.as_bytes(), &[], &[]).err().unwrap();
        assert!(error("listeners.a.lisen = 1").ends_with("did you mean listeners.a.listen?"));
        assert!(error("listeners.a.tls = false").starts_with("listeners.a.listen is missing"));
        assert!(error("listeners.a.listen = 'localhost'").contains("a port of its own"));
        assert!(error("kafka.tls = true").contains("pipit tls init"));
        assert!(error("tls.issuer = 'x'").contains("no listener uses it"));
        assert!(!error("auth.admin_password = 'hunter2'").contains("hunter2"));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        let latin1 = FILE.chars().map(|c| c as u8).collect();
        let saved = [
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
            utf16(FILE, u16::to_le_bytes),
            latin1,
            FILE.replace('\n', "\r").into(),
            windows.into(),
        ];
        for bytes in saved {
            let options = load_from(&bytes, &[], &[]).unwrap().options;
            assert_eq!(
                (options.data_dir.to_str(), options.listeners[0].address.port()),
                (Some("/var/lib/pipit"), 1)
            );
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_place_and_the_way_out() {
        let error = |file: &str| load_from(file.as_bytes(), &[], &[]).err().unwrap();
        assert_eq!(
            error("[kafka]\nlisen = 1"),
            "pipit.toml, line 2: there is no setting kafka.lisen; did you mean kafka.listen?"
        );
        assert_eq!(
            error("data_dir = 'x'"),
            "pipit.toml, line 1: there is no setting data_dir; did you mean node.data_dir?"
        );
        assert_eq!(
            error("\n[node]\ndata_dir = “x”"),
            "pipit.toml, line 3: it has curly quotes; type straight ones (\") instead"
        );
        assert!(
            error("node.id = -1")
                .starts_with("pipit.toml, line 1: node.id cannot be \"-1\": give a whole number")
        );
        assert!(error("kafka.listen = '0.0.0.0'").contains("kafka.allow_anonymous = true"));
        assert!(!error("cluster.secret = 'hunter2'").contains("hunter2"));
        assert!(error("wifi.ssid = 'x'").ends_with("did you mean wifi.name?"));
        assert!(error(r#"wifi.password = "a\qb""#).contains("single quotes"));
        assert!(error("[kafka]\n[kafka]").contains("line 2: it is there twice"));
        assert!(error("topics.auto_create = True").ends_with("in small letters"));
        let host = |gateway| format!("[host]\naddress = '192.0.2.11/25'\ngateway = '{gateway}'");
        assert!(error(&host("192.0.2.129")).contains("outside the network"));
        assert!(load_from(host("192.0.2.126").as_bytes(), &[], &[]).is_ok());
        let spaced = load_from(b"wifi.name = ' Cafe '", &[], &[]).unwrap();
        assert_eq!(spaced.host.wifi_name.unwrap(), " Cafe ");
        assert!(!error("wifi.password = 'hunter2'").contains("hunter2"));
        assert!(error("{\\rtf1\\ansi [node]}").contains("save it as plain text"));
    }

    #[test]
    fn every_example_in_the_packaged_file_can_be_switched_on() {
        let example = |line: &'static str| {
            line.strip_prefix('#')
                .filter(|rest| rest.starts_with(char::is_alphabetic))
                .unwrap_or(line)
        };
        let packaged = include_str!("../../boards/service/pipit.toml");
        let text: Vec<&str> = packaged.lines().map(example).collect();
        assert!(load_from(packaged.as_bytes(), &[], &[]).unwrap().options.secret.is_none());
        // Those with dots are to be filled in, and must not work as they are.
        let (unfinished, finished): (Vec<&str>, Vec<&str>) =
            text.iter().partition(|line| line.contains("...\""));
        assert_eq!(unfinished.len(), 4);
        let secret = [("cluster.secret", "0123456789abcdefghij")];
        assert!(load_from(finished.join("\n").as_bytes(), &[], &secret).is_ok());
        for line in unfinished {
            let others = text.iter().filter(|other| **other == line || finished.contains(other));
            let file = others.copied().collect::<Vec<_>>().join("\n");
            assert!(
                load_from(file.as_bytes(), &[], &secret).err().unwrap().contains("cannot be used")
            );
        }
    }

    #[test]
    fn the_manual_lists_every_setting() {
        let manual = include_str!("../../docs/settings.md");
        let listed: Vec<_> = manual
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .filter(|key| !key.starts_with('-'))
            .collect();
        let mut all: Vec<_> = KEYS.iter().map(|(key, _)| key.to_string()).collect();
        all.splice(3..3, listeners::KEYS.iter().map(|(key, _)| format!("kafka.{key}")));
        assert_eq!(listed, all);
    }
}
