//! Where a command takes a broker's settings from, and the way back after a bad edit.

use std::path::{Path, PathBuf};

use super::{Exit, Failure};
use crate::config::{self, Files, Given, LastGood, System};

#[derive(clap::Args)]
pub struct Source {
    /// Read settings from this TOML file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Read them as the service does: the board's, /etc/pipit/pipit.toml, then pipit.toml on the
    /// boot partition; all of them under ROOT if that is given
    #[arg(long, value_name = "ROOT", num_args = 0..=1, default_missing_value = "/", conflicts_with = "config")]
    system: Option<PathBuf>,
}

impl Source {
    pub fn system(&self) -> Option<System> {
        self.system.as_deref().map(System::at)
    }

    /// For a command that looks at the installed service unless it is told otherwise.
    pub fn system_or_installed(&self) -> Option<System> {
        self.system().or_else(|| System::installed().filter(|_| self.config.is_none()))
    }
}

pub fn environment() -> Vec<Given> {
    config::from_environment(std::env::vars_os().map(|(name, value)| {
        (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
    }))
}

pub struct Settled<T> {
    pub value: T,
    pub paths: Vec<PathBuf>,
    /// Why the last good settings were taken, if they were.
    pub rejected: Option<String>,
    /// To be saved as the last good settings, once they have worked.
    pub news: Option<String>,
}

pub fn with_file<T>(
    path: Option<&Path>,
    attempt: impl Fn(&Files) -> Result<T, Failure>,
) -> Result<Settled<T>, Failure> {
    let files = Files::of(path).map_err(Failure::usage)?;
    Ok(Settled { value: attempt(&files)?, paths: files.paths, rejected: None, news: None })
}

/// Tries the system's files, and if they fail, the last that worked.
pub fn with_fallback<T>(
    system: &System,
    last_good: &LastGood,
    attempt: impl Fn(&Files) -> Result<T, Failure>,
) -> Result<Settled<T>, Failure> {
    let old = last_good.files();
    let failure = match system.files().and_then(|files| last_good.check_nothing_vanished(files)) {
        Err(message) if old.as_ref().is_some_and(Files::is_open) && system.seems_closed() => {
            return Err(Failure::usage(message));
        }
        Err(message) => Failure::usage(message),
        Ok(files) => match (attempt(&files), last_good.news(&files)) {
            (Ok(value), news) => {
                return Ok(Settled { value, paths: files.paths, rejected: None, news });
            }
            (Err(failure), news) => {
                // A disk may be late, and records must not go to the folder that it was copied from.
                let blames_edit = |old| {
                    failure.exit == Exit::Usage || news.is_some() && files.has_same_data_dir(old)
                };
                if !old.as_ref().is_some_and(|old| blames_edit(old) && !files.closes(old)) {
                    return Err(failure);
                }
                failure
            }
        },
    };
    match old.map(|old| (attempt(&old), old.paths)) {
        Some((Ok(value), paths)) => {
            Ok(Settled { value, paths, rejected: Some(failure.message), news: None })
        }
        _ => Err(failure),
    }
}
