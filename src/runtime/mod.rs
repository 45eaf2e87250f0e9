//! The only code that touches the world: sockets, TLS, threads, files, clocks and signals.
//!
//! One thread runs the broker and every connection. The card is touched only by other threads, so
//! a stall there delays acknowledgements and nothing else.

mod allocator;
mod clients;
pub mod date;
mod dialling;
mod direct;
mod files;
mod inbox;
mod listening;
pub mod logging;
pub mod mdns;
mod node;
mod options;
mod peer_tls;
mod peers;
pub mod probes;
mod readiness;
pub mod service;
mod signal;
mod stream;
pub mod tls;
mod turns;
mod uplink;
mod workers;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use allocator::Allocator;
use async_signal::{Signal as OsSignal, Signals};
pub use dialling::Dialler;
pub use files::Folder;
pub use options::{HTTP_PORT, KAFKA_PORT, Listening, Options};
use ring::rand::SecureRandom;
use rustix::process::{Resource, Rlimit};
use smol::Timer;
use smol::stream::StreamExt;
pub use uplink::UplinkAccess;

use self::node::Node;
use self::service::Service;
use self::tls::ServerTls;
use self::workers::Workers;
use crate::broker::Broker;
use crate::store::{Disk, Recovered, Store, StoreSettings};
use crate::wire::peer::{ClientEndpoint, Endpoints, Listener};

/// How soon a new address from DHCP is advertised.
const ADDRESS_CHECK: Duration = Duration::from_secs(5);
const DATE_CHECK: Duration = Duration::from_secs(20);
const CERTIFICATE_CHECK: Duration = Duration::from_secs(2);
const READ_PATIENCE: Duration = Duration::from_secs(30);
/// For SD cards and eMMC. `docs/wear.md` has what it means for their life.
const CARD_FLUSHES_PER_SECOND: u32 = 10;
/// Kept from clients, for the store and the peers.
const RESERVED_DESCRIPTORS: u64 = 192;
/// Lets the last replies and peer frames leave before the process ends.
const LAST_WORDS: Duration = Duration::from_millis(20);

pub fn random<const N: usize>() -> Result<[u8; N], String> {
    let mut bytes = [0; N];
    ring::rand::SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| "the kernel gives no random numbers")?;
    Ok(bytes)
}

/// Where this node listens.
#[derive(Clone)]
struct Bound {
    clients: Vec<Listening>,
    peer: Option<SocketAddr>,
}

impl Bound {
    fn endpoints(&self) -> Endpoints {
        let clients = self.clients.iter().filter(|it| !it.is_http).map(|it| ClientEndpoint {
            name: it.name.clone(),
            listener: listening::reachable_at(it.address),
            advertised: it.advertise.clone(),
        });
        let peer = self.peer.map_or_else(Listener::default, listening::reachable_at);
        Endpoints { clients: clients.collect(), peer }
    }
}

/// A broker that has its ports and its data folder, and has served nobody yet.
pub struct Started {
    node: Rc<Node>,
    workers: Workers,
    bound: Bound,
    folder: Arc<Folder>,
    /// What the operator should know for as long as it runs.
    pub warnings: Vec<String>,
}

/// After an error, which says what is wrong and what to do, nothing is held or changed.
pub fn start(mut options: Options) -> Result<Started, String> {
    let folder = Arc::new(Folder::create(&options.data_dir)?);
    let whole_path = std::path::absolute(&options.data_dir);
    options.broker.data_dir = whole_path.unwrap_or_default().display().to_string();
    options.broker.segment_bytes = options.store.segment_bytes;
    if options.store.flushes_per_second.is_none() && folder.is_on_a_card() {
        log::info!(
            "the data folder is on an SD card or eMMC; flushes are limited to {CARD_FLUSHES_PER_SECOND} a second (storage.flushes_per_second)"
        );
        options.store.flushes_per_second = Some(CARD_FLUSHES_PER_SECOND);
    }
    let danger = probes::Volume::of(&options.data_dir).ok().and_then(|volume| volume.danger());
    let shown = options.broker.data_dir.clone();
    let warnings = options.warnings().collect();
    let mut started =
        start_in(options, folder.clone()).inspect_err(|_| folder.remove_if_unused())?;
    started.warnings = warnings;
    started
        .warnings
        .extend(danger.map(|(what, cure)| format!("the data folder {shown} {what}; {cure}")));
    Ok(started)
}

impl Started {
    /// Serves until it is told to stop. `on_ready` gets a thread, so it may wait for the card.
    pub fn run(self, on_ready: impl FnOnce() + Send + 'static) -> Result<(), String> {
        let Self { node, workers, bound, folder, warnings } = self;
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        node.tell(|broker| broker.set_warnings(warnings.clone()));
        for it in bound.clients.iter().filter(|it| it.is_http) {
            log::info!(
                "the status page is at http{}://{}/",
                if it.has_tls { "s" } else { "" },
                it.address
            );
        }
        let (service, owner) =
            (Rc::new(Service::new(bound.clients[0].address, warnings)), node.clone());
        node.spawn(service.clone().supervise(node.clone(), workers.pulses.to_vec()));
        // As a task of its own, the poll takes its turn behind the connections that are ready.
        let driver = node.executor.spawn(async move {
            let mut errand = None;
            let ready = |broker: &Broker| {
                errand = workers::spawn("errand", on_ready).ok();
                announce(broker, &bound);
                service.report(broker, owner.now());
            };
            let result = owner.drive(&workers, ready).await;
            Timer::after(LAST_WORDS).await;
            let _ = errand.map(std::thread::JoinHandle::join);
            let flushed = workers.stop().map_err(|error| {
                format!("the last writes could not be flushed: {error}; check the card")
            });
            result.and(flushed)
        });
        smol::block_on(node.executor.run(driver)).inspect_err(|_| folder.remove_if_unused())
    }
}

fn start_in(mut options: Options, folder: Arc<Folder>) -> Result<Started, String> {
    let disk: Arc<dyn Disk> = folder.clone();
    let started = Instant::now();
    let failed = |error: std::io::Error| format!("cannot start: {error}");
    let signals = Signals::new([OsSignal::Term, OsSignal::Int]).map_err(failed)?;
    let mut bound = Bound { clients: options.all_listeners(), peer: None };
    let mut sockets = Vec::new();
    for it in &mut bound.clients {
        let socket = sockets.push_mut(listening::bind(it.address, &it.key("listen"))?);
        it.address = socket.get_ref().local_addr().map_err(failed)?;
    }
    let peer = options
        .secret
        .as_ref()
        .map(|_| listening::bind(options.peer_listen, "cluster.listen"))
        .transpose()?;
    bound.peer =
        peer.as_ref().map(|peer| peer.get_ref().local_addr()).transpose().map_err(failed)?;
    let offer = mdns::Offer {
        run: u32::from_le_bytes(random()?),
        peer: bound.peer.filter(|_| options.broker.cluster.discovers),
        name: options
            .site_name
            .as_ref()
            .map(|name| (format!("{name}.local"), bound.clients[0].address)),
    };
    let names = bound.clients.iter().filter_map(|it| Some(it.advertise.clone()?.0));
    let names = names.chain(offer.name.clone().map(|it| it.0)).collect();
    let tls = options
        .has_tls()
        .then(|| ServerTls::load(&options.tls, names).map(Arc::new))
        .transpose()?;
    let limits = options.limits();
    let auth = &mut options.broker.auth;
    (auth.doors, auth.entropy) = (bound.clients.iter().map(Listening::door).collect(), random()?);
    options
        .admin_password
        .iter()
        .for_each(|password| auth.set_admin(&options.admin_name, password));
    options.broker.limits = limits;
    let (store, recovered) = open_store(&disk, &options.store).map_err(|error| {
        format!("cannot open the data folder {}: {error}", options.data_dir.display())
    })?;
    let pool = folder.pool.clone();
    let broker = Broker::new(
        node::clock(started),
        options.broker,
        bound.endpoints(),
        recovered,
        pool.clone(),
        u64::from_le_bytes(random()?),
    )?;
    let mut workers = Workers::start(store, &disk, &pool, started).map_err(failed)?;
    if let Some(ledger) = broker.uplink_ledger() {
        let thread = uplink::start(ledger, options.uplink, workers.report.clone(), started);
        workers.uplink = Some(thread.map_err(failed)?);
    }
    let node = Rc::new(Node {
        broker: broker.into(),
        clients: Default::default(),
        sockets: readiness::Sockets::new().map_err(failed)?,
        links: Default::default(),
        executor: Default::default(),
        has_input: Default::default(),
        has_polled: Default::default(),
        pool,
        tls,
        started,
        limits,
        handshake_turn: Default::default(),
    });
    for (door, (socket, it)) in sockets.into_iter().zip(&bound.clients).enumerate() {
        let (tls, is_http) = (it.has_tls.then_some(it.client_certificates), it.is_http);
        node.spawn(clients::listen(node.clone(), socket, clients::Entrance { door, tls, is_http }));
    }
    node.spawn(readiness::wake_clients(node.clone()));
    if let Some(tls) = node.tls.clone() {
        workers::spawn("certificates", move || watch_certificates(&tls)).map_err(failed)?;
    }
    if let Some(peer) = peer {
        node.spawn(peers::listen(node.clone(), peer));
    }
    if options.uses_mdns && (offer.peer.is_some() || offer.name.is_some()) {
        node.spawn(mdns::run(node.clone(), offer));
    }
    node.spawn(stop_on_signal(node.clone(), signals));
    node.spawn(watch_date(node.clone()));
    if bound
        .clients
        .iter()
        .map(|it| it.address)
        .chain(bound.peer)
        .any(|it| it.ip().is_unspecified())
    {
        node.spawn(follow_addresses(node.clone(), bound.clone()));
    }
    Ok(Started { node, workers, bound, folder, warnings: Vec::new() })
}

/// Outwaits a card that refuses reads for a moment, since what is not read now is given up.
fn open_store(
    disk: &Arc<dyn Disk>,
    settings: &StoreSettings,
) -> Result<(Store, Recovered), String> {
    let give_up_at = Instant::now() + READ_PATIENCE;
    loop {
        let salt = u64::from_le_bytes(random()?);
        let opened =
            Store::open(disk.clone(), settings.clone(), salt).map_err(|it| it.to_string())?;
        if !opened.1.had_read_errors || Instant::now() >= give_up_at {
            return Ok(opened);
        }
        log::warn!("cannot read all of the journal; trying again");
        std::thread::sleep(READ_PATIENCE / 6);
    }
}

fn announce(broker: &Broker, bound: &Bound) {
    let Some((me, image)) = broker.cluster().view() else { return };
    let places = bound
        .clients
        .iter()
        .filter(|it| !it.is_http)
        .map(|it| format!("{}{}", it.address, if it.has_tls { " (TLS)" } else { "" }));
    let places = places.collect::<Vec<_>>().join(" and ");
    match bound.peer {
        Some(peer) => log::info!(
            "node {me} is ready: clients at {places}, peers at {peer}, in a cluster of {}",
            image.members.len()
        ),
        None => log::info!("node {me} is ready: clients at {places}"),
    }
    if broker.cluster().has_outdated_secret() {
        log::warn!(
            "cluster.secret is one that the cluster has given up, and is ignored; a blank card will need the new one"
        );
    }
}

async fn stop_on_signal(node: Rc<Node>, mut signals: Signals) {
    while signals.next().await.is_some() {
        log::info!("stopping");
        service::report_stopping();
        node.input(|broker| broker.cluster_mut().leave(node.now()));
    }
}

/// On a thread, since the files may be on a card that stalls.
fn watch_certificates(tls: &ServerTls) {
    loop {
        std::thread::sleep(CERTIFICATE_CHECK);
        tls.reload_if_changed();
    }
}

async fn watch_date(node: Rc<Node>) {
    loop {
        let is_synchronised = date::is_synchronised();
        node.input(|broker| broker.date_checked(is_synchronised));
        Timer::after(DATE_CHECK).await;
    }
}

async fn follow_addresses(node: Rc<Node>, bound: Bound) {
    loop {
        Timer::after(ADDRESS_CHECK).await;
        node.input(|broker| broker.cluster_mut().set_endpoints(bound.endpoints()));
    }
}

/// Raises the soft limit on descriptors as far as it goes.
pub fn descriptors_for_clients() -> usize {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let _ =
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2)).unwrap_or(usize::MAX)
}
