//! `pipit serve` and `pipit secret`.

use std::io::Write;

use super::Failure;
use super::settings::{self, Settled, Source};
use crate::config::{self, Files, Given, Host, Keeper, LastGood, Overrides};
use crate::runtime;

/// Run a broker
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit serve                                   a lone broker on 127.0.0.1:9092
  pipit serve --config /etc/pipit.toml --found  the first node of a cluster
  pipit serve --config /etc/pipit.toml --join 192.0.2.11

A setting comes from a flag, else the environment (cluster.secret is PIPIT_CLUSTER_SECRET), else \
the file, else its default.")]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Where to keep the data [default: ./pipit-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// This broker's id [default: given by the cluster]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    node_id: Option<String>,
    /// Where Kafka clients connect [default: 127.0.0.1:9092]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where other nodes connect, if there is a cluster secret [default: 0.0.0.0:9093]
    #[arg(long, value_name = "ADDR")]
    peer_listen: Option<String>,
    /// Serve the status page, /metrics and /healthz here [default: off]
    #[arg(long, value_name = "ADDR")]
    http_listen: Option<String>,
    /// Start a new cluster if the data folder is blank
    #[arg(long, conflicts_with = "join")]
    found: bool,
    /// Join the cluster of the node with this peer address
    #[arg(long, value_name = "ADDR", num_args = 1..)]
    join: Vec<String>,
    /// Give any setting, such as topics.auto_create=false
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Args {
    fn settings(&self) -> Result<Vec<Given>, Failure> {
        let given = |key: &str, value: &str, origin: &str| Given {
            key: key.trim().to_owned(),
            value: value.to_owned(),
            origin: origin.to_owned(),
        };
        let set = self.set.iter().map(|pair| {
            let malformed =
                || Failure::usage("--set takes KEY=VALUE, such as --set topics.auto_create=false");
            pair.split_once('=')
                .map(|(key, value)| given(key, value, "--set"))
                .ok_or_else(malformed)
        });
        let join = (!self.join.is_empty()).then(|| self.join.join(","));
        let named = [
            ("node.data_dir", &self.data_dir, "--data-dir"),
            ("node.id", &self.node_id, "--node-id"),
            ("kafka.listen", &self.listen, "--listen"),
            ("cluster.listen", &self.peer_listen, "--peer-listen"),
            ("http.listen", &self.http_listen, "--http-listen"),
            ("cluster.join", &join, "--join"),
        ];
        set.chain(
            named
                .into_iter()
                .filter_map(|(key, value, flag)| Some(Ok(given(key, value.as_ref()?, flag)))),
        )
        .collect()
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    serve(args).inspect_err(|failure| runtime::service::report_failure(&failure.message))
}

fn serve(args: &Args) -> Result<(), Failure> {
    let (environment, flags) = (settings::environment(), args.settings()?);
    let overrides = Overrides { environment, flags, found: args.found };
    let system = args.source.system();
    let start = |files: &Files| {
        let config = config::load(files, &overrides).map_err(Failure::usage)?;
        runtime::logging::start(config.log_level);
        let mut started = runtime::start(config.options).map_err(Failure::failed)?;
        if config.host != Host::default() && !system.as_ref().is_some_and(|it| it.is_the_image()) {
            let warning = "the [host] and [wifi] settings work only on pipit's own SD image";
            started.warnings.push(warning.to_owned());
        }
        Ok(started)
    };
    let last_good = system.as_ref().map(|it| LastGood::in_folder(&it.state(), Keeper::Broker));
    let Settled { value: mut started, rejected, news, .. } =
        match system.as_ref().zip(last_good.as_ref()) {
            Some((system, last_good)) => settings::with_fallback(system, last_good, start)?,
            None => settings::with_file(args.source.config.as_deref(), start)?,
        };
    started.warnings.extend(
        rejected.map(|cause| format!("running on the last good settings, because {cause}")),
    );
    let keep_settings = move || {
        if let Some(Err(error)) = last_good.zip(news).map(|(last_good, news)| last_good.save(&news))
        {
            log::warn!("{error}");
        }
    };
    started.run(keep_settings).map_err(Failure::failed)
}

/// 160 random bits, in characters that are safe in any shell or file and hard to mistake.
pub fn new_secret() -> Result<String, Failure> {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let random = runtime::random::<32>().map_err(Failure::failed)?;
    Ok(random.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}

pub fn print_secret() -> Result<(), Failure> {
    writeln!(std::io::stdout(), "{}", new_secret()?)
        .map_err(|error| Failure::failed(format!("cannot print the secret: {error}")))
}
