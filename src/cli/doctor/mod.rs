//! `pipit doctor`: whether this machine is fit to run a broker with these settings. It works beside
//! a running broker, and leaves nothing behind.

mod security;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::options::Credentials;
use super::settings::{self, Settled, Source};
use super::{Exit, Failure, counted, print_report};
use crate::cluster::ClusterSettings;
use crate::config::{self, Config, Files, Keeper, LastGood, Overrides};
use crate::runtime::probes::{self, Reach, Volume};
use crate::runtime::{self, Options};
use crate::wire::manage::{Question, Status};
use crate::wire::secret::LinkKey;

const MIB: u64 = 1 << 20;
/// Less than the journal and one checkpoint.
const FREE_BYTES_MIN: u64 = 32 * MIB;
/// A sound SD card takes 2 to 20 ms.
const SLOW_FLUSH: Duration = Duration::from_millis(50);
/// What a busy broker needs besides its largest request.
const WORKING_BYTES: u64 = 32 * MIB;

/// Check that this machine is fit to run a broker, and say what to do if it is not
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo pipit doctor                 the installed service
  pipit doctor --config pipit.toml

The exit code is 1 if there is a problem. Warnings alone leave it 0.")]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Check this data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    found: String,
    advice: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    findings: Vec<Finding>,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let mut report = Report::default();
    if let Some(Settled { value: Config { options, .. }, news, paths, .. }) = report.settings(args)
    {
        let is_running = probes::is_in_use(&options.data_dir);
        let is_service = args.source.system_or_installed().is_some() && args.data_dir.is_none();
        // The ports in the files may then be another program's.
        let runs_on_others = is_service && is_running && news.is_some();
        let see_why = "`systemctl status pipit` says why; `systemctl restart pipit` starts it anew";
        if runs_on_others {
            let found = "the service runs, but has not been ready with these settings";
            report.add("service", Level::Problem, found.to_owned(), see_why);
        } else if is_service && !is_running {
            report.add("service", Level::Problem, "the service does not run".to_owned(), see_why);
        }
        report.storage(&options.data_dir);
        report.clock();
        if !runs_on_others {
            for listener in options.all_listeners() {
                report.port(&listener.key("listen"), listener.address, is_running);
            }
            if options.secret.is_some() {
                report.port("cluster.listen", options.peer_listen, is_running);
            }
        }
        report.certificates(&options);
        report.secrets(&options, &paths);
        report.limits(&options);
        report.seeds(&options);
        if is_running && !runs_on_others {
            report.members(&options, &args.credentials);
        }
    }
    print_report(args.json, &report, show)?;
    match report.findings.iter().filter(|finding| finding.level == Level::Problem).count() {
        0 => Ok(()),
        count => Err(Failure::failed(format!("found {}", counted(count as u64, "problem")))),
    }
}

fn show(report: &Report) -> Vec<String> {
    let lines = report.findings.iter().flat_map(|Finding { check, level, found, advice }| {
        let level = ["ok", "warning", "PROBLEM"][*level as usize];
        let advice = advice.as_ref().map(|advice| format!("{:19}-> {advice}", ""));
        [format!("{level:7}  {check:8}  {found}")].into_iter().chain(advice)
    });
    lines.collect()
}

impl Report {
    fn fine(&mut self, check: &'static str, found: String) {
        self.findings.push(Finding { check, level: Level::Ok, found, advice: None });
    }

    fn add(&mut self, check: &'static str, level: Level, found: String, advice: &str) {
        let advice = (level != Level::Ok).then(|| advice.to_owned());
        self.findings.push(Finding { check, level, found, advice });
    }

    fn warn_if(&mut self, is_bad: bool, check: &'static str, found: String, advice: &str) {
        self.add(check, if is_bad { Level::Warning } else { Level::Ok }, found, advice);
    }

    fn settings(&mut self, args: &Args) -> Option<Settled<Config>> {
        let flags = args.data_dir.iter().map(|folder| config::Given {
            key: "node.data_dir".into(),
            value: folder.clone(),
            origin: "--data-dir".into(),
        });
        let (environment, flags) = (settings::environment(), flags.collect());
        let overrides = Overrides { environment, flags, found: false };
        let load = |files: &Files| config::load(files, &overrides).map_err(Failure::usage);
        let settled = match args.source.system_or_installed() {
            Some(system) => {
                let last_good = LastGood::in_folder(&system.state(), Keeper::Broker);
                settings::with_fallback(&system, &last_good, load)
            }
            None => settings::with_file(args.source.config.as_deref(), load),
        };
        match &settled {
            Ok(Settled { rejected: Some(cause), .. }) => {
                let advice = "mend that and restart the service; until then it runs on its last good settings";
                self.add("settings", Level::Problem, cause.clone(), advice);
            }
            Ok(Settled { paths, .. }) if paths.is_empty() => {
                self.fine("settings", "no file is read".to_owned())
            }
            Ok(Settled { paths, .. }) => {
                let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
                self.fine("settings", format!("no mistake in {}", names.join(", ")));
            }
            Err(failure) => {
                let advice = "mend that, and run this again; the service's files need sudo";
                self.add("settings", Level::Problem, failure.message.clone(), advice);
            }
        }
        settled.ok()
    }

    fn storage(&mut self, data_dir: &Path) {
        let whole = std::path::absolute(data_dir).unwrap_or_default();
        // A folder that is not there yet will be made in the nearest that is.
        let (shown, folder) =
            (whole.display(), whole.ancestors().find(|at| at.exists()).unwrap_or(&whole));
        let unusable = "set node.data_dir to a folder that can be written; for the service's, run this with sudo";
        let volume = match Volume::of(folder) {
            Ok(volume) => volume,
            Err(error) => {
                return self.add(
                    "folder",
                    Level::Problem,
                    format!("cannot look at {shown}: {error}"),
                    unusable,
                );
            }
        };
        match volume.danger() {
            Some((what, cure)) => {
                self.add("folder", Level::Problem, format!("{shown} {what}"), cure)
            }
            None => self.fine("folder", format!("{shown} outlasts a reboot")),
        }
        let Volume { free_bytes: free, total_bytes: total, .. } = volume;
        let level = match free {
            ..FREE_BYTES_MIN => Level::Problem,
            _ if free < total / 10 => Level::Warning,
            _ => Level::Ok,
        };
        let found = format!("{} of {} MiB are free", free / MIB, total / MIB);
        self.add(
            "space",
            level,
            found,
            "delete other files there, lower storage.max_size, or use a larger card",
        );
        match probes::time_flushes(folder) {
            Ok(times) => {
                let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
                let found = format!(
                    "a flush takes {median:.1?}; the longest of {} took {longest:.1?}",
                    times.len()
                );
                let advice = "every acks=all write waits that long; stop what else writes there, or use a faster card (class A1) or an SSD";
                self.warn_if(median > SLOW_FLUSH, "flush", found, advice);
            }
            Err(error) => {
                let found = format!("cannot write in {}: {error}", folder.display());
                self.add("flush", Level::Problem, found, unusable);
            }
        }
    }

    fn clock(&mut self) {
        if runtime::date::is_synchronised() {
            return self.fine("clock", "the kernel calls the date synchronised".to_owned());
        }
        let found =
            "the date is not synchronised, so time switched off does not count towards retention";
        let advice = "pipit needs no date; if records must expire by the calendar, give the gateway a time server";
        self.add("clock", Level::Warning, found.to_owned(), advice);
    }

    fn port(&mut self, key: &str, address: SocketAddr, is_running: bool) {
        let reach =
            if address.ip().is_loopback() { ", which only this gateway reaches" } else { "" };
        let place = format!("{address} ({key}{reach})");
        match TcpListener::bind(address).map_err(|error| (error.kind(), error)) {
            Ok(_) if is_running => {
                let found = format!("the running broker does not listen at {place}");
                self.add("ports", Level::Warning, found, "restart it if its settings have changed");
            }
            Ok(_) => self.fine("ports", format!("{place} is free")),
            Err((ErrorKind::AddrInUse, _)) if is_running => {
                self.fine("ports", format!("the broker listens at {place}"))
            }
            Err((ErrorKind::AddrNotAvailable, _)) => {
                let advice = format!(
                    "check the network, or set {key} to 0.0.0.0; the broker starts regardless"
                );
                self.add(
                    "ports",
                    Level::Warning,
                    format!("no interface has the address of {place}"),
                    &advice,
                );
            }
            Err((_, error)) => {
                let advice =
                    format!("stop the program that has the port (see `ss -ltnp`), or change {key}");
                self.add(
                    "ports",
                    Level::Problem,
                    format!("cannot listen at {place}: {error}"),
                    &advice,
                );
            }
        }
    }

    fn limits(&mut self, options: &Options) {
        let (wanted, allowed) =
            (options.broker.limits.connections, runtime::descriptors_for_clients());
        let found = format!("open files allow {} of {wanted} connections", allowed.min(wanted));
        let advice = "raise the hard limit (`ulimit -Hn`, or LimitNOFILE in the unit), or lower kafka.max_connections";
        self.warn_if(allowed < wanted, "limits", found, advice);
        if let Some(available) = probes::available_memory_bytes() {
            let is_short = available < WORKING_BYTES + options.limits().request_bytes as u64;
            let found = format!("{} MiB of memory are available", available / MIB);
            self.warn_if(
                is_short,
                "limits",
                found,
                "stop other programs, or lower kafka.max_request_size",
            );
        }
    }

    fn seeds(&mut self, options: &Options) {
        let Some(secret) = &options.secret else {
            return self
                .fine("peers", "there is no cluster.secret, so this node stands alone".to_owned());
        };
        let ClusterSettings { seeds, discovers, size, .. } = &options.broker.cluster;
        if *discovers && seeds.is_empty() && *size != Some(1) {
            let others = runtime::mdns::browse(LinkKey::from_secret(secret)).len() as u64;
            let found = format!("mDNS shows {} of this site", super::counted(others, "other node"));
            let advice = "start the others; if they run, the network blocks multicast, so list them in cluster.join";
            self.warn_if(others == 0, "peers", found, advice);
        }
        for (address, reach) in seeds.iter().zip(probes::reach_peers(secret, seeds)) {
            match reach {
                Reach::SameSecret => {
                    self.fine("peers", format!("{address} answers, with the same secret"))
                }
                Reach::OtherSecret => {
                    let advice = "give every node the same cluster.secret; after `pipit cluster change-secret`, put the new one in these settings";
                    self.add(
                        "peers",
                        Level::Problem,
                        format!("{address} has another secret"),
                        advice,
                    );
                }
                Reach::Unreachable(error) => {
                    let advice =
                        "check that pipit runs there, the cable and any firewall, and cluster.join";
                    self.add(
                        "peers",
                        Level::Warning,
                        format!("cannot reach {address}: {error}"),
                        advice,
                    );
                }
            }
        }
    }

    fn members(&mut self, options: &Options, credentials: &Credentials) {
        let easiest = options.listeners.iter().min_by_key(|it| security::hurdles(it));
        let Some(listener) = easiest else { return };
        let asked = security::connect(options, listener, credentials)
            .and_then(|mut cluster| cluster.ask::<Status>(&Question::Status));
        let Status { controller, nodes, .. } = match asked {
            Ok(status) => status,
            Err(failure)
                if failure.exit != Exit::Unreachable && security::hurdles(listener) > 0 =>
            {
                let advice =
                    "to have its cluster checked, give an administrator's --login or --certificate";
                return self.add("peers", Level::Warning, failure.message, advice);
            }
            Err(_) => {
                let advice = "it may still wait to join its cluster; see `systemctl status pipit`";
                let found = "the running broker does not answer".to_owned();
                return self.add("peers", Level::Problem, found, advice);
            }
        };
        let has_seeds = !options.broker.cluster.seeds.is_empty();
        let up = nodes.iter().filter(|node| node.live).count();
        let found = format!("nodes that are up: {up} of {}", nodes.len());
        if controller.is_none() {
            let advice = "start most of the voters, or see `pipit cluster recover`";
            self.add(
                "peers",
                Level::Problem,
                format!("{found}, and no controller is in reach"),
                advice,
            );
        } else if has_seeds && nodes.len() == 1 {
            let found = "cluster.join is set, but this node is a cluster of its own".to_owned();
            let advice = "start the others if this is the first; else see `systemctl status pipit`";
            self.add("peers", Level::Warning, found, advice);
        } else {
            let advice = "start or replace the others; `pipit cluster status` lists them";
            self.warn_if(up < nodes.len(), "peers", found, advice);
        }
    }
}
