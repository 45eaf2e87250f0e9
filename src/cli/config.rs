//! `pipit config`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Failure, counted, print_report, say, settings};
use crate::config::{self, Files, Keeper, LastGood, Overrides, System};
use crate::runtime::Options;
use crate::runtime::tls::{ServerTls, TlsFiles};

/// Work with settings files
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Test a settings file, and list what it sets
    #[command(after_help = "\
Examples:
  pipit config check /media/PIPIT/pipit.toml  a card's file, before it goes into the gateway
  sudo pipit config check                     all the files that the service reads")]
    Check {
        /// [default: the installed service's files]
        file: Option<PathBuf>,
        /// Test the service's files under this folder
        #[arg(long, value_name = "ROOT", conflicts_with = "file")]
        system: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// For the SD image: write the files that [host] and [wifi] call for
    #[command(hide = true)]
    Host {
        out: PathBuf,
        /// Where to keep the last good settings
        state: PathBuf,
    },
}

#[derive(Default, Serialize)]
struct Report {
    files: Vec<String>,
    /// Secrets are shown as `(hidden)`.
    settings: BTreeMap<String, String>,
    error: Option<String>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.command {
        Command::Check { file, system, json } => {
            let is_for_here = file.is_none() && system.is_none();
            let system = system.as_deref().map(System::at).or_else(System::installed);
            let files = match (file, system) {
                (Some(path), _) => Files::of(Some(&path)),
                (None, Some(system)) => system.files().and_then(|files| {
                    LastGood::in_folder(&system.state(), Keeper::Broker)
                        .check_nothing_vanished(files)
                }),
                (None, None) => {
                    Err("pipit is not installed as a service here; name a file".to_owned())
                }
            };
            check(files, is_for_here, json)
        }
        Command::Host { out, state } => write_host_files(&out, &state),
    }
}

fn check(files: Result<Files, String>, is_for_here: bool, as_json: bool) -> Result<(), Failure> {
    let checked = files.and_then(|files| {
        let options = config::load(&files, &Overrides::default())?.options;
        check_tls(&options, is_for_here).map(|()| files)
    });
    let mut report = Report { error: checked.as_ref().err().cloned(), ..Report::default() };
    if let Ok(files) = checked {
        report.files = files.paths.iter().map(|path| path.display().to_string()).collect();
        for given in files.effective() {
            let value = if given.is_secret() { "(hidden)" } else { given.text() };
            report.settings.insert(given.key.clone(), value.to_owned());
        }
    }
    if as_json || report.error.is_none() {
        print_report(as_json, &report, show)?;
    }
    report.error.map_or(Ok(()), |error| Err(Failure::usage(error)))
}

fn check_tls(options: &Options, is_for_here: bool) -> Result<(), String> {
    let (TlsFiles { certificate, key, issuer, ca }, uplink) = (&options.tls, &options.uplink);
    if options.has_tls() && (is_for_here || are_here(&[certificate, key, issuer, ca])) {
        ServerTls::load(&options.tls, Vec::new())?;
    }
    let files = [&uplink.ca, &uplink.certificate, &uplink.key];
    if is_for_here || uplink.has_tls_files() && are_here(&files) {
        uplink.load_tls()?;
    }
    Ok(())
}

/// Settings for another machine name files that need not be on this one.
fn are_here(paths: &[&Option<PathBuf>]) -> bool {
    let is_pem_text = |path: &Path| crate::runtime::tls::is_pem_text(&path.to_string_lossy());
    let mut absent = paths.iter().copied().flatten().filter(|path| !path.exists());
    match absent.next() {
        Some(path) if !is_pem_text(path) && !absent.any(|other| is_pem_text(other)) => {
            say(format_args!(
                "warning: {} is not here, so the TLS files are not checked",
                path.display()
            ));
            false
        }
        _ => true,
    }
}

fn show(report: &Report) -> Vec<String> {
    let count = counted(report.settings.len() as u64, "setting");
    let lines = report.settings.iter().map(|(key, value)| format!("{key} = {value}"));
    lines.chain([format!("no mistake in {}: {count}", report.files.join(", "))]).collect()
}

fn write_host_files(out: &Path, state: &Path) -> Result<(), Failure> {
    let load = |files: &Files| {
        config::load(&files.host_only(), &Overrides::default()).map_err(Failure::usage)
    };
    let last_good = LastGood::in_folder(state, Keeper::Host);
    let settled = settings::with_fallback(&System::at(Path::new("/")), &last_good, load)?;
    for (name, text) in settled.value.host.files() {
        let path = out.join(name);
        std::fs::write(&path, text).map_err(|error| {
            Failure::failed(format!("cannot write {}: {error}", path.display()))
        })?;
    }
    settled.news.map_or(Ok(()), |news| last_good.save(&news).map_err(Failure::failed))
}
