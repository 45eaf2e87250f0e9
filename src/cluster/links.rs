//! The links to other nodes: at most one for each peer, dialled when it is needed.
//!
//! The runtime connects, encrypts and authenticates. Frames on a link arrive in order or the link
//! closes. Each has two lanes, so that heartbeats are not queued behind records.

use std::collections::BTreeMap;
use std::net::{SocketAddr, SocketAddrV4};
use std::time::Duration;

use crate::store::{Buffer, Pool};
use crate::wire::ids::StoreId;
use crate::wire::peer::{
    self, Hello, Listener, Message, PROTOCOL_VERSION, Progress, ReplicaMessage,
};
use crate::wire::secret::LinkKey;

const PING_AFTER: Duration = Duration::from_secs(1);
/// Four pings in a row. It also bounds a dial and the exchange of hellos.
const SILENCE_MAX: Duration = Duration::from_secs(4);
const REDIAL_AFTER: Duration = Duration::from_millis(250);
/// A frame is sent when it reaches this size, which bounds a heartbeat's wait behind one.
const FRAME_BYTES: usize = 128 << 10;
const LINKS_MAX: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Control,
    Bulk,
}

pub enum LinkOutput {
    /// To be answered by `link_opened` or `link_closed`. The address may be a host name.
    Dial {
        link: LinkId,
        address: String,
    },
    Send {
        link: LinkId,
        lane: Lane,
        frame: Buffer,
    },
    /// After what has been sent so far.
    Close(LinkId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Store(StoreId),
    /// A place in the list of addresses to join.
    Seed(usize),
    /// Where mDNS has shown a node.
    Neighbour(SocketAddrV4),
}

struct Link {
    dialled: Option<Target>,
    /// The one that both ends have proved to hold, once the link is open.
    key: Option<LinkKey>,
    peer: Option<Hello>,
    /// The other end is of an earlier incarnation, and may only object to this one.
    is_outdated: bool,
    heard_at: Duration,
    pinged_at: Duration,
    /// What the last ping in each direction said.
    told: Option<Progress>,
    heard: Option<Progress>,
    /// Since the last ping was due.
    has_sent: bool,
    /// The frame being filled in each lane.
    filling: [Option<Buffer>; 2],
}

#[derive(Default)]
struct Dialling {
    attempts: usize,
    not_before: Duration,
    link: Option<LinkId>,
    /// Whom a seed turned out to be.
    leads_to: Option<StoreId>,
}

pub struct Links {
    links: BTreeMap<LinkId, Link>,
    by_store: BTreeMap<StoreId, LinkId>,
    dialling: BTreeMap<Target, Dialling>,
    next_id: u64,
    pool: Pool,
    outputs: Vec<LinkOutput>,
    /// Stores whose link has closed or been replaced since this was last taken.
    pub lost: Vec<StoreId>,
}

impl Links {
    pub fn new(pool: Pool) -> Self {
        let (links, by_store, dialling) = Default::default();
        Self { links, by_store, dialling, next_id: 0, pool, outputs: Vec::new(), lost: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn peer(&self, link: LinkId) -> Option<&Hello> {
        self.links.get(&link)?.peer.as_ref()
    }

    pub fn to(&self, store: StoreId) -> Option<(LinkId, &Hello)> {
        let link = *self.by_store.get(&store)?;
        Some((link, self.peer(link)?))
    }

    pub fn peers(&self) -> impl Iterator<Item = &Hello> {
        self.by_store.values().filter_map(|&link| self.peer(link))
    }

    pub fn is_outdated(&self, link: LinkId) -> bool {
        self.links.get(&link).is_some_and(|link| link.is_outdated)
    }

    pub fn mark_outdated(&mut self, link: LinkId) {
        self.links.entry(link).and_modify(|link| link.is_outdated = true);
    }

    pub fn dialled(&self, link: LinkId) -> Option<Target> {
        self.links.get(&link)?.dialled
    }

    /// `None` if there are too many.
    pub fn add(&mut self, now: Duration, dialled: Option<Target>) -> Option<LinkId> {
        (self.links.len() < LINKS_MAX).then(|| {
            self.next_id += 1;
            let link = Link {
                dialled,
                key: None,
                peer: None,
                is_outdated: false,
                heard_at: now,
                pinged_at: now,
                told: None,
                heard: None,
                has_sent: false,
                filling: [None, None],
            };
            self.links.insert(LinkId(self.next_id), link);
            LinkId(self.next_id)
        })
    }

    /// Dials a member unless it is linked, trying its addresses in turn.
    pub fn want_store(&mut self, now: Duration, store: StoreId, listener: &Listener) {
        if !self.by_store.contains_key(&store) && !listener.interfaces.is_empty() {
            self.dial(now, Target::Store(store), |attempt| {
                let interface = listener.interfaces[attempt % listener.interfaces.len()];
                SocketAddr::new(interface.address, listener.port).to_string()
            });
        }
    }

    /// Dials an address unless it leads to this node or to one that is linked.
    pub fn want(&mut self, now: Duration, target: Target, address: &str, me: StoreId) {
        let known = self.dialling.get(&target).and_then(|dialling| dialling.leads_to);
        if !known.is_some_and(|store| store == me || self.by_store.contains_key(&store)) {
            self.dial(now, target, |_| address.to_owned());
        }
    }

    pub fn forget(&mut self, target: Target) {
        self.dialling.remove(&target);
    }

    fn dial(&mut self, now: Duration, target: Target, address: impl FnOnce(usize) -> String) {
        if self
            .dialling
            .get(&target)
            .is_some_and(|dialling| dialling.link.is_some() || now < dialling.not_before)
        {
            return;
        }
        let Some(link) = self.add(now, Some(target)) else { return };
        let dialling = self.dialling.entry(target).or_default();
        self.outputs.push(LinkOutput::Dial { link, address: address(dialling.attempts) });
        dialling.attempts = dialling.attempts.wrapping_add(1);
        (dialling.link, dialling.not_before) = (Some(link), now + REDIAL_AFTER);
    }

    /// Keeps a target from being dialled for a while.
    pub fn postpone(&mut self, link: LinkId, until: Duration) {
        if let Some(dialling) = self.dialled(link).and_then(|target| self.dialling.get_mut(&target))
        {
            dialling.not_before = until;
        }
    }

    /// Each open link with its key, and its peer if that has said hello.
    pub fn keys(&self) -> impl Iterator<Item = (LinkId, LinkKey, Option<StoreId>)> {
        self.links
            .iter()
            .filter_map(|(&id, it)| Some((id, it.key?, it.peer.map(|peer| peer.store))))
    }

    pub fn key(&self, link: LinkId) -> Option<LinkKey> {
        self.links.get(&link)?.key
    }

    pub fn greet(&mut self, link: LinkId, key: LinkKey, hello: &Hello) {
        let Some(open) = self.links.get_mut(&link) else {
            return self.outputs.push(LinkOutput::Close(link));
        };
        open.key = Some(key);
        let mut frame = self.pool.take(0);
        peer::encode_into(&(PROTOCOL_VERSION, hello), &mut frame);
        self.outputs.push(LinkOutput::Send { link, lane: Lane::Control, frame });
    }

    /// Whether a store has a link, and has not missed two pings on it.
    pub fn hears(&self, now: Duration, store: StoreId) -> bool {
        let link = self.by_store.get(&store).and_then(|link| self.links.get(link));
        link.is_some_and(|link| now < link.heard_at + SILENCE_MAX * 5 / 8)
    }

    /// False if the link is closed already.
    pub fn heard(&mut self, now: Duration, link: LinkId) -> bool {
        self.links.get_mut(&link).map(|link| link.heard_at = now).is_some()
    }

    pub fn pinged(&mut self, link: LinkId, progress: Progress) {
        self.links.entry(link).and_modify(|link| link.heard = Some(progress));
    }

    /// `None` also for the first second of a link.
    pub fn progress_of(&self, store: StoreId) -> Option<Progress> {
        self.links.get(self.by_store.get(&store)?)?.heard
    }

    /// Makes `id` the link to its peer, or closes it if there is a better one.
    pub fn establish(&mut self, id: LinkId, peer: Hello, me: StoreId) {
        let dialled = self.dialled(id);
        if let Some(dialling) = dialled.and_then(|target| self.dialling.get_mut(&target)) {
            dialling.leads_to = Some(peer.store);
            // The address that worked is the first to try next time.
            dialling.attempts = dialling
                .attempts
                .wrapping_sub(usize::from(dialled == Some(Target::Store(peer.store))));
        }
        // When both ends dial at once, both keep the link that the lower store id dialled.
        let is_preferred = |dialled: Option<Target>| dialled.is_some() == (me < peer.store);
        let old = self.to(peer.store).map(|(old, hello)| (old, *hello));
        let keeps_old = old.is_some_and(|(old, hello)| {
            hello == peer && is_preferred(self.dialled(old)) && !is_preferred(dialled)
        });
        if keeps_old || peer.store == me {
            return self.close(id);
        }
        if let Some((old, _)) = old {
            self.close(old);
        }
        if let Some(link) = self.links.get_mut(&id) {
            link.peer = Some(peer);
            self.by_store.insert(peer.store, id);
            // An address that answered for another store must not block dialling the one it was for.
            if let Some(dialling) = link.dialled.and_then(|target| self.dialling.get_mut(&target)) {
                dialling.link = None;
                dialling.not_before += SILENCE_MAX
                    * u32::from(
                        matches!(dialled, Some(Target::Store(store)) if store != peer.store),
                    );
            }
        }
    }

    pub fn close(&mut self, id: LinkId) {
        let Some(mut link) = self.links.remove(&id) else { return };
        Self::flush(id, &mut link, &mut self.outputs);
        self.outputs.push(LinkOutput::Close(id));
        if let Some(peer) = link.peer {
            self.by_store.remove(&peer.store);
            self.lost.push(peer.store);
        }
        if let Some(dialling) = link.dialled.and_then(|target| self.dialling.get_mut(&target)) {
            dialling.link.take_if(|link| *link == id);
        }
    }

    pub fn close_all(&mut self) {
        while let Some((&id, _)) = self.links.first_key_value() {
            self.close(id);
        }
        self.dialling.clear();
    }

    /// Says whether there was a link to send on.
    pub fn send(&mut self, store: StoreId, message: &Message<'_>) -> bool {
        self.by_store.get(&store).copied().inspect(|&link| self.send_on(link, message)).is_some()
    }

    pub fn send_on(&mut self, id: LinkId, message: &Message<'_>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (lane, payload) = match message {
            Message::Replica(
                ReplicaMessage::Records { batches, .. } | ReplicaMessage::Patch { batches, .. },
            ) => (Lane::Bulk, batches.len()),
            Message::Replica(_) | Message::Uplink(_) | Message::Census(_) => (Lane::Bulk, 0),
            _ => (Lane::Control, 0),
        };
        link.has_sent |= lane == Lane::Control && !matches!(message, Message::Ping(_));
        let filling = &mut link.filling[lane as usize];
        if let Some(frame) = filling.take_if(|frame| frame.len() + payload > FRAME_BYTES) {
            self.outputs.push(LinkOutput::Send { link: id, lane, frame });
        }
        peer::encode_into(message, filling.get_or_insert_with(|| self.pool.take(payload + 256)));
    }

    pub fn tick(&mut self, now: Duration, progress: Progress) {
        let ids: Vec<LinkId> = self.links.keys().copied().collect();
        for id in ids {
            let Some(link) = self.links.get_mut(&id) else { continue };
            if now >= link.heard_at + SILENCE_MAX {
                self.close(id);
            } else if link.peer.is_some() && now >= link.pinged_at + PING_AFTER {
                link.pinged_at = now;
                // Heartbeats keep a link open as well, and an idle store has nothing new to tell.
                let is_news = link.told.replace(progress) != Some(progress);
                if !std::mem::take(&mut link.has_sent) || is_news {
                    self.send_on(id, &Message::Ping(progress));
                }
            }
        }
    }

    fn flush(id: LinkId, link: &mut Link, outputs: &mut Vec<LinkOutput>) {
        for lane in [Lane::Control, Lane::Bulk] {
            outputs.extend(link.filling[lane as usize].take().map(|frame| LinkOutput::Send {
                link: id,
                lane,
                frame,
            }));
        }
    }

    pub fn take_outputs(&mut self) -> Vec<LinkOutput> {
        self.links.iter_mut().for_each(|(&id, link)| Self::flush(id, link, &mut self.outputs));
        std::mem::take(&mut self.outputs)
    }
}
