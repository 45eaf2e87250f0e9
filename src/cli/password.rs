//! Passwords come from a file, a pipe or the terminal. An argument would show in `ps` and in the
//! shell's history.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use super::Failure;
use super::lines::Lines;

pub fn from_file(path: &Path) -> Result<Vec<u8>, Failure> {
    File::open(path).and_then(|mut file| first_line(&mut file)).map_err(|cause| {
        Failure::usage(format!(
            "cannot take a password from {}: {cause}; check the file",
            path.display()
        ))
    })
}

/// Never from standard input, which may hold records.
pub fn to_log_in(user: &str) -> Result<Vec<u8>, Failure> {
    let way_out = "set PIPIT_PASSWORD, or give --login-password-file";
    if !io::stderr().is_terminal() {
        return Err(Failure::usage(format!("there is no password for {user:?}; {way_out}")));
    }
    ask(&format!("Password for {user:?}: ")).map_err(|failure| failure.and(way_out))
}

pub fn new_for(user: &str) -> Result<Vec<u8>, Failure> {
    if !io::stdin().is_terminal() {
        return first_line(&mut io::stdin()).map_err(|cause| {
            Failure::usage(format!(
                "cannot take a password from standard input: {cause}; pipe one in, or give \
                 --password-file"
            ))
        });
    }
    let password = ask(&format!("New password for {user:?}: "))?;
    if ask("The same again: ")? != password {
        return Err(Failure::usage("the two passwords differ, so nothing was changed; try again"));
    }
    Ok(password)
}

fn ask(prompt: &str) -> Result<Vec<u8>, Failure> {
    let asked = || {
        let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
        let usual = tcgetattr(&terminal)?;
        let mut silent = usual.clone();
        silent.local_modes = (usual.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        tcsetattr(&terminal, OptionalActions::Flush, &silent)?;
        let typed = terminal.write_all(prompt.as_bytes()).and_then(|()| first_line(&mut terminal));
        tcsetattr(&terminal, OptionalActions::Now, &usual)?;
        typed
    };
    asked().map_err(|cause: io::Error| {
        Failure::usage(format!("cannot take a password from the terminal: {cause}"))
    })
}

/// However the text was saved. Spaces belong to the password.
fn first_line(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let (mut lines, mut buffer) = (Lines::default(), [0; 256]);
    loop {
        let count = input.read(&mut buffer)?;
        lines.feed(&buffer[..count]);
        let cause = match lines.next() {
            Ok(None) if count > 0 => continue,
            Ok(None | Some([])) => "the first line is empty",
            // No client could send any other.
            Ok(Some(line)) if str::from_utf8(line).is_ok() && !line.contains(&0) => {
                return Ok(line.to_vec());
            }
            _ => "it is not a line of UTF-8 text",
        };
        return Err(io::Error::other(cause));
    }
}
