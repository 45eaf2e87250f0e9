//! Multicast DNS over IPv4: announcing this node, finding the others, and answering for the site's
//! name. The port is shared, so Avahi and systemd-resolved go on working.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use smol::future::FutureExt;
use smol::{Async, Timer};

use super::listening::reachable_at;
use super::node::Node;
use crate::wire::mdns::{A, GROUP, PTR, Packet, Record, SERVICE};
use crate::wire::peer::Interface;
use crate::wire::secret::LinkKey;

const PACKET_BYTES: usize = 2048;
/// Also the least time between two multicasts of one record, by RFC 6762.
const SECOND: Duration = Duration::from_secs(1);
const QUERY_PAUSE_MAX: Duration = Duration::from_secs(16);
const IDLE_CHECK: Duration = Duration::from_secs(5);
const UNICASTS_PER_SECOND: u32 = 50;
/// One query for a name, of which there are a few.
const LOOK_UP_WAIT: Duration = Duration::from_millis(250);
const LOOK_UP_TRIES: usize = 3;
const FOUND_MAX: usize = 32;

/// What a node tells the network of itself.
pub struct Offer {
    pub run: u32,
    pub peer: Option<SocketAddr>,
    /// With `.local`, and the listener that it leads to.
    pub name: Option<(String, SocketAddr)>,
}

struct Responder {
    node: Rc<Node>,
    offer: Offer,
    networks: Vec<Network>,
    /// The second in which this many have gone.
    unicasts: (Instant, u32),
}

struct Network {
    interface: Interface,
    address: Ipv4Addr,
    /// Of the node's records, and of the name's.
    quiet_until: [Instant; 2],
}

fn own_networks() -> Vec<Network> {
    let all = reachable_at((Ipv4Addr::UNSPECIFIED, 0).into()).interfaces.into_iter();
    let network = |interface: Interface| match interface.address {
        IpAddr::V4(address) if !address.is_loopback() => {
            Some(Network { interface, address, quiet_until: [Instant::now(); 2] })
        }
        _ => None,
    };
    all.filter_map(network).collect()
}

/// Bound to the group, so that it takes no unicast meant for another responder.
fn join(networks: &[Network]) -> io::Result<Async<UdpSocket>> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &GROUP)?;
    let socket = UdpSocket::from(socket);
    socket.set_multicast_ttl_v4(255)?;
    socket.set_ttl(255)?;
    // A second address of one interface is refused, and needs no membership of its own.
    networks.iter().for_each(|it| _ = socket.join_multicast_v4(GROUP.ip(), &it.address));
    Async::new(socket)
}

/// A packet that cannot leave is as good as lost, and the next query makes up for it.
fn multicast(socket: &UdpSocket, from: Ipv4Addr, packet: &Packet) {
    if sockopt::set_ip_multicast_if(socket, &from).is_ok() {
        let _ = socket.send_to(&packet.write(), GROUP);
    }
}

pub async fn run(node: Rc<Node>, offer: Offer) {
    let mut responder =
        Responder { node, offer, networks: Vec::new(), unicasts: (Instant::now(), 0) };
    let mut has_complained = false;
    loop {
        responder.networks = own_networks();
        match join(&responder.networks) {
            Ok(socket) => responder.serve(&socket).await,
            Err(error) => {
                if !std::mem::replace(&mut has_complained, true) {
                    log::warn!(
                        "cannot use mDNS ({error}); let other programs share UDP port 5353, or set cluster.join"
                    );
                }
                Timer::after(IDLE_CHECK).await;
            }
        }
    }
}

impl Responder {
    /// Returns when the machine's addresses have changed.
    async fn serve(&mut self, socket: &Async<UdpSocket>) {
        let (mut buffer, mut check_at) = (vec![0; PACKET_BYTES], Instant::now());
        let (mut query_at, mut pause, mut announcements) = (check_at, SECOND, 2_u8);
        loop {
            if Instant::now() < check_at {
                let timeout = async {
                    Timer::at(check_at).await;
                    Err(io::ErrorKind::TimedOut.into())
                };
                if let Ok((length, from)) = socket.recv_from(&mut buffer).or(timeout).await
                    && let Some(packet) = Packet::read(&buffer[..length])
                {
                    self.received(socket.get_ref(), &packet, from);
                }
                smol::future::yield_now().await;
                continue;
            }
            if !own_networks()
                .iter()
                .map(|it| it.interface)
                .eq(self.networks.iter().map(|it| it.interface))
            {
                return;
            }
            let is_looking = self.offer.peer.is_some()
                && self.node.broker.borrow().cluster().is_looking(self.node.now());
            let (now, announces) = (Instant::now(), announcements > 0);
            announcements = announcements.saturating_sub(1);
            for Network { address, .. } in &self.networks {
                let records = self.own_records(*address);
                if announces && !records.is_empty() {
                    multicast(socket.get_ref(), *address, &Packet { records, ..Packet::default() });
                }
                if is_looking && now >= query_at {
                    multicast(socket.get_ref(), *address, &Packet::query(0, SERVICE, PTR));
                }
            }
            if !is_looking {
                (query_at, pause) = (now, SECOND);
            } else if now >= query_at {
                (query_at, pause) = (now + pause, (2 * pause).min(QUERY_PAUSE_MAX));
            }
            check_at = now + if is_looking || announces { SECOND } else { IDLE_CHECK };
        }
    }

    fn own_records(&self, address: Ipv4Addr) -> Vec<Record> {
        let Some(peer) = self.offer.peer.filter(|it| serves(*it, address)) else {
            return Vec::new();
        };
        let broker = self.node.broker.borrow();
        Record::of_node(
            broker.cluster().link_keys(),
            self.offer.run,
            SocketAddrV4::new(address, peer.port()),
        )
    }

    fn received(&mut self, socket: &UdpSocket, packet: &Packet, from: SocketAddr) {
        let keys = self.node.broker.borrow().cluster().link_keys().clone();
        for (run, address) in
            packet.peers(&keys).filter(|it| it.0 != self.offer.run && self.offer.peer.is_some())
        {
            self.node
                .input(|broker| broker.cluster_mut().neighbour_seen(self.node.now(), run, address));
        }
        // Nobody else could reach the address in the answer.
        let Some(place) =
            self.networks.iter().position(|it| it.interface.is_on_network_of(from.ip()))
        else {
            return;
        };
        let address = self.networks[place].address;
        if let Some(question) = packet.asks_for(SERVICE, PTR) {
            let records = self.own_records(address);
            self.answer(
                socket,
                (place, 0),
                from,
                Packet { id: packet.id, questions: vec![question.clone()], records },
            );
        }
        if let Some((name, listener)) = &self.offer.name
            && let Some(question) = packet.asks_for(name, A)
            && serves(*listener, address)
            && self.node.broker.borrow().cluster().answers_for_the_site(self.node.now())
        {
            let records = vec![Record::address(name, address)];
            self.answer(
                socket,
                (place, 1),
                from,
                Packet { id: packet.id, questions: vec![question.clone()], records },
            );
        }
    }

    /// One that asks from another port is a plain resolver, and is answered directly.
    fn answer(
        &mut self,
        socket: &UdpSocket,
        (place, which): (usize, usize),
        asker: SocketAddr,
        answer: Packet,
    ) {
        let (now, network) = (Instant::now(), &mut self.networks[place]);
        if answer.records.is_empty() {
            return;
        }
        if asker.port() != GROUP.port() {
            let (since, count) = self.unicasts;
            self.unicasts =
                if now >= since + SECOND { (now, 1) } else { (since, count.saturating_add(1)) };
            if self.unicasts.1 <= UNICASTS_PER_SECOND {
                let _ = socket.send_to(&answer.write(), asker);
            }
        } else if now >= network.quiet_until[which] {
            network.quiet_until[which] = now + SECOND;
            multicast(
                socket,
                network.address,
                &Packet { records: answer.records, ..Packet::default() },
            );
        }
    }
}

fn serves(listener: SocketAddr, address: Ipv4Addr) -> bool {
    listener.ip().is_unspecified() || listener.ip() == address
}

/// Asks as a plain resolver, and gives all that the first query with any answer brings.
fn ask<T: PartialEq>(name: &str, kind: u16, pick: &dyn Fn(&Packet) -> Vec<T>) -> Vec<T> {
    let (networks, mut found, mut buffer) = (own_networks(), Vec::new(), vec![0; PACKET_BYTES]);
    let (Ok(socket), Ok(id)) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)), super::random())
    else {
        return found;
    };
    let query = Packet::query(u16::from_le_bytes(id), name, kind);
    for _ in 0..LOOK_UP_TRIES {
        if !found.is_empty() || networks.is_empty() {
            break;
        }
        networks.iter().for_each(|it| multicast(&socket, it.address, &query));
        let end = Instant::now() + LOOK_UP_WAIT;
        while socket.set_read_timeout(Some(end.saturating_duration_since(Instant::now()))).is_ok()
            && let Ok(length) = socket.recv(&mut buffer)
        {
            for item in
                Packet::read(&buffer[..length]).filter(|it| it.id == query.id).iter().flat_map(pick)
            {
                if found.len() < FOUND_MAX && !found.contains(&item) {
                    found.push(item);
                }
            }
        }
    }
    found
}

/// For a name in `.local`, of which a static binary's own resolver knows nothing.
pub fn look_up(host: &str) -> Vec<Ipv4Addr> {
    let name = host.trim_end_matches('.').to_ascii_lowercase();
    match name.strip_suffix(".local").filter(|label| label.len() < 64 && !label.contains('.')) {
        Some(_) => ask(&name, A, &|packet| packet.addresses_of(&name).collect()),
        None => Vec::new(),
    }
}

/// The peer addresses of the site's nodes on other machines.
pub fn browse(key: LinkKey) -> Vec<SocketAddrV4> {
    let own = own_networks();
    let is_other = |it: &SocketAddrV4| own.iter().all(|network| network.address != *it.ip());
    ask(SERVICE, PTR, &|packet| packet.peers(&[key]).map(|it| it.1).filter(is_other).collect())
}
