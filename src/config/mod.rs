//! Settings: from a flag, else the environment, else the file, else the default.
//!
//! Every value passes through one table of keys, wherever it came from. An unknown key or a wrong
//! value stops the node before it has touched anything, even if a later source overrides it.

mod file;
mod keys;
mod values;

use std::path::Path;

pub use keys::{Config, KEYS};

const ENV_PREFIX: &str = "PIPIT_";

/// A value for a setting, and where it was given.
pub struct Given {
    pub key: String,
    pub value: String,
    pub origin: String,
}

/// `found` is the `--found` flag, which is never a setting.
pub fn load(
    file: Option<&Path>,
    environment: impl Iterator<Item = (String, String)>,
    flags: Vec<Given>,
    found: bool,
) -> Result<Config, String> {
    let mut config = Config::default();
    for layer in [
        file.map(file::read).transpose()?.unwrap_or_default(),
        from_environment(environment),
        flags,
    ] {
        if let [first, _, ..] = layer
            .iter()
            .filter(|given| matches!(&*given.key, "cluster.secret" | "cluster.secret_file"))
            .collect::<Vec<_>>()[..]
        {
            return Err(format!(
                "{}: the cluster secret is given twice; keep either cluster.secret or cluster.secret_file",
                first.origin
            ));
        }
        layer.iter().try_for_each(|given| apply(&mut config, given))?;
    }
    let Config { options, allow_anonymous, .. } = &mut config;
    let cluster = &mut options.broker.cluster;
    cluster.has_secret = options.secret.is_some();
    cluster.may_found = found || !cluster.has_secret;
    if !cluster.has_secret && (found || cluster.is_witness || !cluster.seeds.is_empty()) {
        return Err("a cluster needs a secret; make one with `pipit secret` and give it to every node as cluster.secret (PIPIT_CLUSTER_SECRET)".to_owned());
    }
    if !options.kafka_listen.ip().to_canonical().is_loopback() && !*allow_anonymous {
        return Err(format!(
            "kafka.listen = {} would let anyone on the network read and write; to allow that, set kafka.allow_anonymous = true",
            options.kafka_listen
        ));
    }
    Ok(config)
}

/// Only variables that begin with the name of a section are settings: the rest of `PIPIT_*`
/// belongs to other commands.
fn from_environment(environment: impl Iterator<Item = (String, String)>) -> Vec<Given> {
    let setting = |(name, value): (String, String)| {
        let key = name.strip_prefix(ENV_PREFIX)?.to_ascii_lowercase().replacen('_', ".", 1);
        let section = key.split_inclusive('.').next().filter(|section| section.ends_with('.'))?;
        KEYS.iter().any(|(known, _)| known.starts_with(section)).then_some(())?;
        Some(Given { key, value, origin: name })
    };
    environment.filter_map(setting).collect()
}

fn apply(config: &mut Config, Given { key, value, origin }: &Given) -> Result<(), String> {
    let Some((_, set)) = KEYS.iter().find(|(known, _)| known == key) else {
        let advice = suggestion(key)
            .map_or("docs/settings.md lists them all".to_owned(), |known| {
                format!("did you mean {known}?")
            });
        return Err(format!("{origin}: there is no setting {}; {advice}", key.escape_debug()));
    };
    set(config, value.trim()).map_err(|expected| match key.as_str() {
        "cluster.secret" => format!("{origin}: {key} cannot be used: {expected}"),
        _ => format!("{origin}: {key} cannot be {value:?}: {expected}"),
    })
}

/// A key that is spelled nearly alike, or that has the same name in another section.
fn suggestion(key: &str) -> Option<&'static str> {
    let (key, known) = (key.to_ascii_lowercase(), KEYS.iter().map(|&(known, _)| known));
    let nearest =
        known.clone().map(|known| (strsim::damerau_levenshtein(&key, known), known)).min();
    let misplaced =
        || known.clone().find(|known| known.rsplit('.').next() == key.rsplit('.').next());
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
        load(Some(&path), environment, flags.collect(), false)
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
            (options.data_dir.to_str(), options.kafka_listen.to_string()),
            (Some("env"), "127.0.0.1:3".into())
        );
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
                (options.data_dir.to_str(), options.kafka_listen.port()),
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
    }

    #[test]
    fn the_manual_lists_every_setting() {
        let manual = include_str!("../../docs/settings.md");
        let listed: Vec<_> = manual
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .filter(|key| !key.starts_with('-'))
            .collect();
        assert_eq!(listed, KEYS.iter().map(|(key, _)| *key).collect::<Vec<_>>());
    }
}
