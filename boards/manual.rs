//! What `boards/build` needs of pipit on the build host, where a board's binary does not run. It
//! writes the man pages and shell completions into a folder, and checks settings files.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap_complete::Shell;
use pipit::config::{self, Files, Overrides};

fn run() -> Result<(), Box<dyn Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let folder = paths.next().ok_or("usage: manual FOLDER [SETTINGS]...")?;
    for path in paths {
        config::load(&Files::of(Some(&path))?, &Overrides::default())?;
    }
    clap_mangen::generate_to(pipit::cli::definition(), &folder)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut pipit::cli::definition(), "pipit", &folder)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
