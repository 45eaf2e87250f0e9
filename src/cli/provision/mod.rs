//! `pipit provision`: a boot folder for each row of a spreadsheet. Every site is checked before
//! anything is written.

mod sheet;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{Failure, counted, say, tls};
use crate::config::{self, Files, Given, Overrides};
use crate::runtime::tls::is_pem_text;
use crate::status::words::listed;

const NAME: &str = "name";
const SECRET: &str = "cluster.secret";
/// No two sites may have the same.
const OWN: [&str; 3] = [SECRET, "cluster.name", "uplink.prefix"];
const PEM_KEYS: [&str; 7] = [
    "tls.issuer",
    "tls.ca",
    "tls.certificate",
    "tls.key",
    "uplink.ca",
    "uplink.certificate",
    "uplink.key",
];
const SETTINGS_FILE: &str = "pipit.toml";
const HEADER: &str =
    "# Written by `pipit provision`. Every card of this site gets this file. Keep it secret.\n";
/// As the value of `tls.issuer` or `tls.ca`, it stands for a CA of the site's own.
const OWN_CA: &str = "{site-ca}";

/// Write a boot folder for each site in a spreadsheet
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit provision sites.csv                  with template.toml beside it, into the folder sites
  pipit provision sites.csv --template shop.toml --out boot

The sheet has a column \"name\". In the template, {town} stands for a site's cell in the column \"town\".
A column that is named like a setting, such as wifi.password, gives that setting.")]
pub struct Args {
    /// A row for each site, saved as CSV
    sheet: PathBuf,
    /// The settings that all sites share [default: template.toml beside the sheet]
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// Where the sites' folders are, with their secrets [default: the sheet's name without .csv]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

struct Site {
    name: String,
    row: usize,
    settings: Vec<Given>,
    is_new: bool,
}

impl Site {
    fn value(&self, key: &str) -> Option<&str> {
        self.settings.iter().find(|it| it.key == key).map(|it| it.text())
    }
}

/// A title in any case, but for the name of a topic or a user in it.
fn normal(title: &str) -> String {
    match title.split_once('.') {
        Some((section, rest)) if ["topic", "user"].contains(&&*section.to_lowercase()) => {
            format!("{}.{rest}", section.to_lowercase())
        }
        _ => title.to_lowercase(),
    }
}

fn ca_folder(out: &Path, name: &str) -> PathBuf {
    out.join(format!("{name}.tls"))
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let out = args.out.clone().unwrap_or_else(|| args.sheet.with_extension(""));
    let sites =
        plan(args, &out).map_err(|cause| Failure::usage(cause).and("nothing was written"))?;
    let mut changed = 0;
    for site in &sites {
        let failed = |cause| {
            Failure::failed(cause)
                .and("mend that and run this again; the sites so far keep their secrets")
        };
        changed += u64::from(write(site, &out).map_err(failed)? && !site.is_new);
    }
    let is_fragile = |it: &&Site| {
        it.value("cluster.size") == Some("2") && it.value("cluster.recover_after").is_none()
    };
    if sites.iter().any(|it| is_fragile(&it)) {
        say(format_args!(
            "warning: of two gateways one cannot be lost or swapped without `pipit cluster recover`, at {}; see cluster.recover_after",
            listed(&mut sites.iter().filter(is_fragile).map(|it| it.name.clone()))
        ));
    }
    let new = sites.iter().filter(|it| it.is_new).count();
    say(format_args!(
        "{} in {}: {new} new, {changed} changed; keep that folder, since it holds their secrets",
        counted(sites.len() as u64, "site"),
        out.display()
    ));
    Ok(())
}

fn plan(args: &Args, out: &Path) -> Result<Vec<Site>, String> {
    let template =
        args.template.clone().unwrap_or_else(|| args.sheet.with_file_name("template.toml"));
    let (template, shown) = (config::read_file(&template)?, args.sheet.display());
    if let Some(Given { origin, .. }) = template.iter().find(|it| it.key.starts_with(SECRET)) {
        return Err(format!("{origin}: each site gets a secret of its own; take this line out"));
    }
    let text =
        config::read_sheet(&args.sheet).map_err(|cause| format!("cannot read {shown}: {cause}"))?;
    let mut rows = sheet::rows(&text).map_err(|cause| format!("{shown}, {cause}"))?.into_iter();
    // A title or a note may stand above the columns' own.
    let first = rows.as_slice().first().map_or(1, |it| it.0);
    let (first, heading) = rows.find(|(_, cells)| cells.iter().any(|it| normal(it) == NAME)).ok_or_else(|| {
        format!("{shown}, row {first}: there is no column {NAME:?}; give the columns titles in the first row")
    })?;
    let heading: Vec<_> = heading.iter().map(|title| normal(title)).collect();
    if let Some((_, twin)) =
        heading.iter().enumerate().find(|(at, it)| !it.is_empty() && heading[..*at].contains(it))
    {
        return Err(format!("{shown}, row {first}: two columns are called {twin:?}; rename one"));
    }
    if heading.iter().any(|title| title.starts_with(SECRET)) {
        return Err(format!(
            "{shown}, row {first}: each site gets a secret of its own; take the column {SECRET} out"
        ));
    }
    let mut sites: Vec<Site> = Vec::new();
    for (row, cells) in rows {
        let place = format!("{shown}, row {row}");
        let site =
            plan_site(&template, &heading, cells, (row, &place), out).map_err(
                |cause| match cause.starts_with(&place) {
                    true => cause,
                    false => format!("{place}: {cause}"),
                },
            )?;
        let shares =
            |other: &Site, key| site.value(key).is_some_and(|own| other.value(key) == Some(own));
        let shared = |other: &Site| {
            OWN.into_iter()
                .find(|key| other.name != site.name && shares(other, key))
                .map(|key| (key, other.row))
        };
        if let Some((key, row)) = sites.iter().find_map(shared) {
            return Err(format!(
                "{place}: {key} is that of row {row} too; give each site its own, as with {{name}}"
            ));
        }
        if let Some(twin) = sites.iter().find(|it| it.name == site.name) {
            return Err(format!(
                "{place}: the name {:?} is in row {} too; give each site its own",
                site.name, twin.row
            ));
        }
        sites.push(site);
    }
    if sites.is_empty() {
        Err(format!("{shown} has no sites below its titles; add a row for each"))
    } else {
        Ok(sites)
    }
}

fn plan_site(
    template: &[Given],
    heading: &[String],
    mut cells: Vec<String>,
    (row, place): (usize, &str),
    out: &Path,
) -> Result<Site, String> {
    if let Some(missing) = heading.iter().skip(cells.len()).find(|title| !title.is_empty()) {
        return Err(format!("it ends before the column {missing:?}; fill it in"));
    } else if cells.iter().skip(heading.len()).any(|cell| !cell.is_empty()) {
        return Err("it has more cells than there are titles; put quotes around a cell that holds the separator".to_owned());
    }
    cells.resize(heading.len(), String::new());
    let at = heading.iter().position(|it| it == NAME).unwrap_or(0);
    cells[at] = config::host_name(&cells[at])
        .map_err(|expected| format!("the name cannot be {:?}: {expected}", cells[at]))?;
    let (name, mut settings) = (cells[at].clone(), Vec::new());
    let mut give = |key: &str, value: String, origin: &str| {
        settings.retain(|old: &Given| old.key != key);
        settings.push(Given { key: key.to_owned(), value, origin: origin.to_owned() });
    };
    let before = read_back(&out.join(&name).join(SETTINGS_FILE))?;
    let kept = before.iter().find(|it| it.key == SECRET).map(|it| it.value.clone());
    let is_new = kept.is_none();
    give(SECRET, kept.map_or_else(super::serve::new_secret, Ok).map_err(|it| it.message)?, place);
    give("cluster.name", name.clone(), place);
    if template.iter().map(|it| &it.key).chain(heading).any(|key| key == "uplink.bootstrap") {
        give("uplink.prefix", format!("{name}."), place);
    }
    for given @ Given { key, value, origin } in template {
        let explain = |cause| match given.is_secret() {
            true => format!(
                "{origin} has braces around no column, or an empty one; write {{{{ for a brace"
            ),
            false => format!("{cause}, which {origin} needs"),
        };
        give(key, fill(value, heading, &cells).map_err(explain)?, origin);
    }
    // Other titles, such as "Tel. no", are the sheet's own business.
    let is_setting = |title: &str| config::has_section_of(title) && !title.contains(' ');
    for (key, cell) in
        heading.iter().zip(&cells).filter(|(title, cell)| is_setting(title) && !cell.is_empty())
    {
        give(key, cell.clone(), place);
    }
    config::load(
        &Files::default(),
        &Overrides { flags: settings.clone(), ..Overrides::default() },
    )?;
    if !settings.iter().any(|it| ["cluster.size", "cluster.join"].contains(&&*it.key)) {
        return Err("cluster.size is missing, so no card would found the site; give it in the template or in a column".to_owned());
    }
    for Given { key, value, .. } in settings.iter().filter(|it| PEM_KEYS.contains(&&*it.key)) {
        let had_one = before.iter().any(|it| it.key == *key && is_pem_text(&it.value));
        if value == OWN_CA && had_one && !ca_folder(out, &name).exists() {
            return Err(format!(
                "its CA is gone from {}; put it back, or take {key} out of the site's file for a new one",
                ca_folder(out, &name).display()
            ));
        } else if value != OWN_CA && !is_pem_text(value) && !value.starts_with('/') {
            return Err(format!(
                "{key} names a file that no card will have; give the PEM text itself, or a whole path on the gateway"
            ));
        }
    }
    Ok(Site { name, row, settings, is_new })
}

/// A file that is there but has lost its secret stops everything: the site may be running on it.
fn read_back(path: &Path) -> Result<Vec<Given>, String> {
    if path.try_exists().is_ok_and(|exists| !exists) {
        return Ok(Vec::new());
    }
    Some(config::read_file(path)?).filter(|all| all.iter().any(|it| it.key == SECRET)).ok_or_else(
        || {
            format!(
                "{} has no {SECRET}; put it back, or remove that file to give the site a new one",
                path.display()
            )
        },
    )
}

/// Braces around anything but a title, as in a pattern's `{1,3}`, stay. `{{` is one brace.
fn fill(mut text: &str, heading: &[String], cells: &[String]) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = text.split_once('{').filter(|_| text != OWN_CA) {
        filled += before;
        let (insert, rest) =
            match after.split_once('}').filter(|(title, _)| title.starts_with(char::is_alphabetic))
            {
                Some((title, rest)) => {
                    let at = heading.iter().position(|it| *it == normal(title));
                    let cell = &cells[at.ok_or_else(|| format!("there is no column {title:?}"))?];
                    if cell.is_empty() {
                        return Err(format!("there is nothing in the column {title:?}"));
                    }
                    (&**cell, rest)
                }
                None => ("{", after.strip_prefix('{').unwrap_or(after)),
            };
        filled += insert;
        text = rest;
    }
    Ok(filled + text)
}

/// Says whether its file changed.
fn write(site: &Site, out: &Path) -> Result<bool, String> {
    let (folder, mut text) = (out.join(&site.name), HEADER.to_owned());
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
    for given in &site.settings {
        let value = match &*given.key {
            "tls.issuer" | "tls.ca" if given.value == OWN_CA => {
                tls::kept_or_made(&ca_folder(out, &site.name), given.key == "tls.ca")?
            }
            _ => given.value.clone(),
        };
        text += &Given { value, ..given.clone() }.line();
    }
    let path = folder.join(SETTINGS_FILE);
    let is_changed = std::fs::read(&path).ok().as_deref() != Some(text.as_bytes());
    if is_changed {
        config::replace_file(&path, &text)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(is_changed)
}
