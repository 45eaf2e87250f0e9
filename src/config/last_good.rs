//! A copy of the last settings that worked, for after a bad edit. It is itself a settings file.

use std::path::{Path, PathBuf};

use super::host::is_host_key;
use super::{Files, file};

const HEADER: &str = "# The last settings that worked. pipit rewrites this file.\n";
const WITH_BOOT_FILE: &str = "# The boot partition had a pipit.toml.\n";

/// Each keeps its own keys, so that the broker's user cannot choose root's SSH key.
#[derive(Clone, Copy, PartialEq)]
pub enum Keeper {
    Broker,
    Host,
}

pub struct LastGood {
    path: PathBuf,
    keeper: Keeper,
    kept: Option<String>,
}

impl LastGood {
    pub fn in_folder(folder: &Path, keeper: Keeper) -> Self {
        let path = folder.join("last-good.toml");
        Self { kept: file::read_text(&path).ok(), path, keeper }
    }

    pub fn files(&self) -> Option<Files> {
        self.kept.as_ref().and_then(|_| Files::of(Some(&self.path)).ok())
    }

    /// A power cut can take a file from a FAT partition, and that must not pass for an edit.
    pub fn check_nothing_vanished(&self, files: Files) -> Result<Files, String> {
        let had_one = self.kept.as_ref().is_some_and(|text| text.contains(WITH_BOOT_FILE));
        if had_one && !files.has_boot_file {
            return Err("pipit.toml is gone from the boot partition, or empty; put it back, if only with a comment in it".to_owned());
        }
        Ok(files)
    }

    /// What to [`save`](Self::save) once these files have worked, unless it is there already.
    pub fn news(&self, files: &Files) -> Option<String> {
        let mut text = [HEADER, if files.has_boot_file { WITH_BOOT_FILE } else { "" }].concat();
        for given in files.effective() {
            if is_host_key(&given.key) == (self.keeper == Keeper::Host) {
                text += &given.line();
            }
        }
        Some(text).filter(|text| Some(text) != self.kept.as_ref())
    }

    pub fn save(&self, text: &str) -> Result<(), String> {
        let made = std::fs::create_dir_all(self.path.with_file_name(""));
        made.and_then(|()| file::replace_file(&self.path, text)).map_err(|error| {
            format!(
                "cannot keep the settings in {}: {error}; a bad edit will not be survived",
                self.path.display()
            )
        })
    }
}
