//! The settings files of an installed service: the board's, the one in /etc, and the one on the
//! card's boot partition.

use std::path::{Path, PathBuf};

use super::{Files, Given, file};

const BOARD: &str = "usr/share/pipit/board.toml";
const ETC: &str = "etc/pipit/pipit.toml";
const HOST_SCRIPT: &str = "usr/libexec/pipit/set-up-host";
const STATE: &str = "var/lib/pipit";
/// Where Raspberry Pi OS mounts the FAT partition since Bookworm, and where it did before.
const BOOT: [&str; 2] = ["boot/firmware", "boot"];

pub struct System {
    root: PathBuf,
}

/// Editors add extensions of their own, and Windows then hides them.
fn is_settings_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    matches!(name.strip_prefix("pipit.toml"), Some("" | ".txt" | ".toml" | ".rtf"))
}

impl System {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn installed() -> Option<Self> {
        Some(Self::at(Path::new("/"))).filter(|system| system.root.join(BOARD).exists())
    }

    /// Whether something applies the `[host]` and `[wifi]` settings.
    pub fn is_the_image(&self) -> bool {
        self.root.join(HOST_SCRIPT).exists()
    }

    /// The default data folder.
    pub fn state(&self) -> PathBuf {
        self.root.join(STATE)
    }

    pub fn files(&self) -> Result<Files, String> {
        let value = self.state().display().to_string();
        let data_dir = Given { key: "node.data_dir".into(), value, origin: "--system".into() };
        let mut files = Files { layers: vec![vec![data_dir]], ..Files::default() };
        if !self.root.is_dir() {
            return Err(format!("{} is not a folder; give the system's root", self.root.display()));
        }
        // One that may not be looked at is there, and its error is reported.
        let is_there = |path: &PathBuf| path.try_exists().unwrap_or(true);
        for path in [BOARD, ETC].map(|path| self.root.join(path)).into_iter().filter(is_there) {
            files.add(&path)?;
        }
        if let Some(path) = self.boot_file()? {
            files.add(&path)?;
            files.has_boot_file = true;
        }
        Ok(files)
    }

    /// Whether files that cannot be parsed look meant to shut out anonymous clients.
    pub fn seems_closed(&self) -> bool {
        let paths = [self.root.join(ETC)].into_iter().chain(self.boot_paths());
        let text: String =
            paths.flat_map(|path| file::read_text(&path)).map(|it| it + "\n").collect();
        let mut settings = text.lines().flat_map(|line| line.split('#').next()?.split_once('='));
        let has_admin = settings.clone().any(|(key, _)| key.contains("admin_password"));
        let last = settings.rfind(|(key, _)| key.contains("allow_anonymous"));
        last.map_or(has_admin, |(_, value)| {
            ["false", "acl"].iter().any(|it| value.to_ascii_lowercase().contains(it))
        })
    }

    fn boot_paths(&self) -> Vec<PathBuf> {
        let entries = BOOT.iter().flat_map(|folder| std::fs::read_dir(self.root.join(folder)));
        let named = entries
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name().to_str().is_some_and(is_settings_name));
        let is_blank = |path: &PathBuf| file::read_text(path).is_ok_and(|it| it.trim().is_empty());
        let mut paths: Vec<PathBuf> =
            named.map(|entry| entry.path()).filter(|path| !is_blank(path)).collect();
        paths.sort_unstable();
        paths
    }

    /// Of several, the one that has settings: "Save as" leaves the commented original beside it.
    fn boot_file(&self) -> Result<Option<PathBuf>, String> {
        let paths = self.boot_paths();
        let mut with_settings = Vec::new();
        for path in &paths {
            with_settings.extend((!file::read(path)?.is_empty()).then_some(path));
        }
        match with_settings[..] {
            [first, second, ..] => Err(format!(
                "both {} and {} have settings; delete one of them",
                first.display(),
                second.display()
            )),
            _ => Ok(with_settings.first().copied().or(paths.first()).cloned()),
        }
    }
}
