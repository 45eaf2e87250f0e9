//! `pipit tls`: a site's own CA, with no internet and no openssl.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Failure, say};
use crate::runtime::random;
use crate::runtime::tls::Authority;
use crate::wire::x509::Role;

const CA: &str = "ca.pem";
const CA_KEY: &str = "ca-key.pem";
const GATEWAY: &str = "gateway.pem";
/// X.509's limit for a common name.
const NAME_BYTES_MAX: usize = 64;

/// Make a site's certificates
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit tls init site42            once, on your own computer
  pipit tls client site42 press-7  for a client that logs in with a certificate")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a CA, and the file with which gateways issue their own certificates
    Init { folder: PathBuf },
    /// Make a certificate and a key for the user CN=NAME
    Client {
        /// What `pipit tls init` filled
        folder: PathBuf,
        #[arg(value_parser = client_name)]
        name: String,
    },
}

struct NewFile<'a> {
    name: &'a str,
    text: String,
    purpose: &'a str,
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.command {
        Command::Init { folder } => init(&folder, true),
        Command::Client { folder, name } => client(&folder, &name),
    }
    .map_err(Failure::failed)
}

fn client_name(text: &str) -> Result<String, String> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || matches!(it, '.' | '_' | '-' | '@');
    let starts_well = text.starts_with(|it: char| it.is_ascii_alphanumeric());
    if !starts_well || text.len() > NAME_BYTES_MAX || !text.chars().all(is_allowed) {
        return Err(format!(
            "use 1 to {NAME_BYTES_MAX} ASCII letters, digits, '.', '_', '-' and '@', starting with \
             a letter or a digit"
        ));
    }
    // The folder may be on a file system that ignores case.
    let lower = text.to_ascii_lowercase();
    if matches!(&*lower, "ca" | "gateway") || lower.ends_with("-key") {
        return Err("ca, gateway and names that end in -key belong to other files".to_owned());
    }
    Ok(text.to_owned())
}

/// The text of a site's `gateway.pem`, or of its `ca.pem`.
pub(super) fn kept_or_made(folder: &Path, wants_ca: bool) -> Result<String, String> {
    if !folder.join(CA).exists() {
        init(folder, false)?;
    }
    let path = folder.join(if wants_ca { CA } else { GATEWAY });
    fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn init(folder: &Path, explains: bool) -> Result<(), String> {
    // A client that trusts several sites tells their CAs apart by name.
    let site = format!("pipit site {:08x}", u32::from_le_bytes(random()?));
    let (authority, root) = Authority::new_root(&format!("{site} CA"))?;
    let gateway = authority.issue(Role::Gateway, &format!("{site} gateways"))?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| {
        format!("cannot make the folder {}: {error}; name another", folder.display())
    })?;
    let files = [
        NewFile {
            name: CA,
            text: root.certificate_pem(),
            purpose: "public: for every client, and for tls.ca if clients have certificates",
        },
        NewFile {
            name: CA_KEY,
            text: root.key_pem(),
            purpose: "secret: keep it off the gateways; `pipit tls client` needs it",
        },
        NewFile {
            name: GATEWAY,
            text: gateway.certificate_pem() + &gateway.key_pem(),
            purpose: "secret: copy it to each gateway, and name it in tls.issuer",
        },
    ];
    write_all(folder, &files, "keep using that CA, or name another folder")?;
    if explains {
        explain(folder, &files);
    }
    Ok(())
}

fn client(folder: &Path, name: &str) -> Result<(), String> {
    if folder.join(CA).try_exists().is_ok_and(|exists| !exists) {
        let folder = folder.display();
        return Err(format!(
            "{folder} holds no {CA}; name the folder that `pipit tls init` filled"
        ));
    }
    let authority = Authority::open(&folder.join(CA), &folder.join(CA_KEY))?;
    let issued = authority.issue(Role::Client, name)?;
    let files = [
        NewFile {
            name: &format!("{name}.pem"),
            text: issued.certificate_pem(),
            purpose: &format!("the certificate of the user CN={name}"),
        },
        NewFile {
            name: &format!("{name}-key.pem"),
            text: issued.key_pem(),
            purpose: "secret: its key",
        },
    ];
    write_all(folder, &files, "choose another name, or delete that client's files first")?;
    explain(folder, &files);
    Ok(())
}

/// Writes all of them or none, and replaces nothing.
fn write_all(folder: &Path, files: &[NewFile<'_>], if_taken: &str) -> Result<(), String> {
    for (index, file) in files.iter().enumerate() {
        let path = folder.join(file.name);
        let Err(error) = write_new(&path, &file.text) else { continue };
        for written in &files[..index] {
            let _ = fs::remove_file(folder.join(written.name));
        }
        return Err(match error.kind() {
            ErrorKind::AlreadyExists => format!("{} exists already; {if_taken}", path.display()),
            _ => format!("cannot write {}: {error}; check the folder", path.display()),
        });
    }
    // Not every file system can flush a folder.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

fn explain(folder: &Path, files: &[NewFile<'_>]) {
    let width = files.iter().map(|file| file.name.len()).max().unwrap_or_default();
    say(format_args!("wrote in {}:", folder.display()));
    files.iter().for_each(|file| say(format_args!("  {:width$}  {}", file.name, file.purpose)));
}

fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let mode = if text.contains("PRIVATE KEY") { 0o600 } else { 0o644 };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })
}
