//! The core's side of the uplink on the forwarder: becoming it, running its errands, and copying
//! its progress into the metadata. `uplink_source` is the other end of its messages.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::Broker;
use super::metadata::AUTO_CREATE_TIMEOUT;
use super::uplink_source::Source;
use crate::cluster::{Image, LinkId};
use crate::uplink::{self, Ledger, SharedLedger};
use crate::wire::ids::{LogId, NodeId};
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{Message, Request};
use crate::wire::uplink::{Chore, Uplink, UplinkChange, UplinkMessage};

/// For a change that must not wait: a new forwarder, or a new topic.
const SOON: Duration = Duration::from_millis(300);
/// Progress is noted once in so many of `uplink.interval`, since each note costs every card a flush.
const INTERVALS_IN_A_NOTE: u32 = 3;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Uplinking {
    /// `None` without `[uplink]` in this node's settings.
    ledger: Option<SharedLedger>,
    pub(super) source: Source,
    /// The metadata or the links have changed.
    is_stale: bool,
    noted_at: Option<Duration>,
    /// The metadata's lack of some change is no longer to be borne.
    is_urgent: bool,
    note_at: Option<Duration>,
    /// The link on which the forwarder's errand has gone.
    errand_link: Option<LinkId>,
    from_this_node: VecDeque<UplinkMessage>,
    /// The forwarder's thread has news.
    pub(super) stirs: bool,
}

impl Uplinking {
    pub fn new(settings: &uplink::Settings) -> Self {
        let ledger = (!settings.bootstrap.is_empty()).then(|| SharedLedger::new(settings.clone()));
        Self { ledger, ..Self::default() }
    }

    pub fn stir(&mut self) {
        (self.is_stale, self.source.owes_all) = (true, true);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.note_at.into_iter().chain(self.source.next_deadline()).min()
    }
}

/// A forwarder keeps its place for as long as it is live.
fn is_vacant(image: &Image) -> bool {
    !image.uplink.forwarder.is_some_and(|node| image.is_live(node))
}

impl Broker {
    /// For a [`uplink::Forwarder`], which the caller must run if there is one.
    pub fn uplink_ledger(&self) -> Option<SharedLedger> {
        self.uplink.ledger.clone()
    }

    pub(super) fn poll_uplink(&mut self) {
        let is_stale = std::mem::take(&mut self.uplink.is_stale);
        if let Some(shared) = self.uplink.ledger.clone() {
            self.serve_forwarder(&mut shared.lock(), is_stale);
        } else {
            self.note_progress(None);
        }
        self.tell_extents();
        while let Some(message) = self.uplink.from_this_node.pop_front() {
            self.uplink_message(None, message);
        }
    }

    fn serve_forwarder(&mut self, ledger: &mut Ledger, is_stale: bool) {
        // Before it is registered, its metadata may be from before the last start.
        let (now, view) =
            (self.clock.now, self.cluster.view().filter(|_| self.cluster.is_registered()));
        if is_stale {
            let was_forwarder = ledger.is_forwarder;
            self.uplink.is_urgent |= ledger.review(view);
            self.uplink.stirs |= was_forwarder != ledger.is_forwarder;
        }
        let is_sure = self.cluster.is_surely_current(now);
        self.uplink.stirs |= is_sure && !ledger.is_sure && ledger.is_forwarder;
        (ledger.is_sure, ledger.is_cut_off) = (is_sure, self.cluster.is_cut_off(now));
        ledger.date_lead_ms = self.clock.wall_ms - now.as_millis() as i64;
        self.note_progress(Some(ledger));
        if !ledger.is_forwarder {
            return;
        }
        self.watch_leaders(is_stale);
        let is_lost = |link: &mut LinkId| self.cluster.links.peer(*link).is_none();
        let mut outcome = match self.uplink.errand_link.take_if(is_lost) {
            Some(_) => Err(ErrorCode::NETWORK_EXCEPTION),
            None => Ok(()),
        };
        if let Some((log, chore)) = ledger.errand.take() {
            outcome = self.start_uplink_errand(ledger.errand_id, log, chore);
        }
        if let Err(code) = outcome {
            (ledger.answer, self.uplink.stirs) = (Some(Err(code)), true);
        }
    }

    /// Asks the controller for what this node wants the metadata to say of the uplink.
    fn note_progress(&mut self, ledger: Option<&mut Ledger>) {
        let now = self.clock.now;
        self.uplink.note_at = None;
        let Some((me, image)) = self.cluster.view().filter(|_| self.cluster.is_registered()) else {
            return;
        };
        let is_mine = image.uplink.forwarder == Some(me);
        let pause = match &ledger {
            Some(it) if is_mine && it.is_dirty && !self.uplink.is_urgent => {
                SOON.max(self.settings.uplink.interval * INTERVALS_IN_A_NOTE)
            }
            Some(it) if is_mine && it.is_dirty || is_vacant(image) => SOON,
            None if is_mine => SOON,
            _ => return,
        };
        let due = self.uplink.noted_at.map_or(now, |at| at + pause);
        if now < due || self.cluster.controller_node().is_none() {
            self.uplink.note_at = Some(due).filter(|&due| due > now);
            return;
        }
        let change = match ledger {
            Some(ledger) if is_mine => ledger.change_from(image),
            Some(ledger) => ledger.claim(me, image),
            // The positions stay, in case it comes back.
            None => {
                log::warn!(
                    "this node was the forwarder, and has no [uplink] now; unless another node \
                     has, records that are not yet forwarded expire like any others"
                );
                let (version, old) = (image.uplink.version + 1, (*image.uplink).clone());
                let uplink = Uplink { version, forwarder: None, ..old };
                Some(UplinkChange { uplink, topics: Vec::new() })
            }
        };
        self.uplink.is_urgent = false;
        if let Some(change) = change {
            self.cluster.tell(Request::ChangeUplink(Box::new(change)), now + CALL_TIMEOUT);
            (self.uplink.noted_at, self.wants_poll) = (Some(now), true);
        }
    }

    /// The link to a member, which is dialled if there is none. No link means this node.
    fn way_to(&mut self, node: NodeId) -> Option<Option<LinkId>> {
        let (me, image, links) = self.cluster.view_and_links()?;
        if node == me {
            return Some(None);
        }
        let member = image.members.get(&node).filter(|member| member.is_live)?;
        links.want_store(self.clock.now, member.store, &member.endpoints.peer);
        let (link, _) = links.to(member.store).filter(|(_, hello)| hello.cluster.is_some())?;
        Some(Some(link))
    }

    fn watch_leaders(&mut self, asks: bool) {
        let members = self.cluster.image().into_iter().flat_map(|image| image.members.keys());
        for node in members.copied().collect::<Vec<_>>() {
            if let Some(link) = self.way_to(node).filter(|_| asks) {
                self.send_uplink(link, UplinkMessage::Watch);
            }
        }
    }

    fn start_uplink_errand(
        &mut self,
        id: u64,
        log: Option<LogId>,
        chore: Chore,
    ) -> Result<(), ErrorCode> {
        let log = log.map_or_else(|| self.dead_letter_log(), Ok)?;
        let leader = self.cluster.image().and_then(|image| image.partition(log)?.leader);
        let link =
            leader.and_then(|node| self.way_to(node)).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
        self.uplink.errand_link = link;
        self.send_uplink(link, UplinkMessage::Ask { id, log, chore });
        Ok(())
    }

    /// Has the topic made if it is missing, for the next try.
    fn dead_letter_log(&mut self) -> Result<LogId, ErrorCode> {
        let name = self.settings.uplink.dead_letter_topic.clone().unwrap_or_default();
        self.log_named(&name, 0).inspect_err(|_| {
            let mut request = self.default_topic(&name);
            if let Request::CreateTopic(new) = &mut request {
                // Nobody may look for weeks.
                (new.partitions, new.settings) =
                    (Some(1), vec![("retention.ms".into(), "-1".into())]);
            }
            self.cluster.tell(request, self.clock.now + AUTO_CREATE_TIMEOUT);
        })
    }

    pub(super) fn send_uplink(&mut self, link: Option<LinkId>, message: UplinkMessage) {
        match link {
            Some(link) => self.cluster.links.send_on(link, &Message::Uplink(message)),
            None => self.uplink.from_this_node.push_back(message),
        }
        self.wants_poll |= link.is_none();
    }

    pub(super) fn uplink_message(&mut self, link: Option<LinkId>, message: UplinkMessage) {
        let (now, shared) = (self.clock.now, self.uplink.ledger.clone());
        let ledger = shared.as_ref().map(SharedLedger::lock).filter(|it| it.is_forwarder);
        match (message, ledger) {
            (UplinkMessage::Watch, _) => self.watched_by(link),
            (UplinkMessage::Ask { id, log, chore }, _) => self.do_chore((link, id), log, chore),
            (UplinkMessage::Extents(extents), Some(mut ledger)) => {
                extents.into_iter().for_each(|(log, extent)| ledger.set_extent(log, extent, now));
                self.uplink.stirs = true;
            }
            (UplinkMessage::Answer { id, result }, Some(mut ledger)) if id == ledger.errand_id => {
                // The forwarder may have given it up, and have the next one ready.
                ledger.answer = ledger.errand.is_none().then_some(result.map_err(ErrorCode));
                (self.uplink.errand_link, self.uplink.stirs) = (None, true);
            }
            _ => {}
        }
    }

    /// As JSON, if this node is the forwarder.
    pub(super) fn uplink_report(&self) -> Option<Bytes> {
        let ledger = Some(self.uplink.ledger.as_ref()?.lock()).filter(|it| it.is_forwarder)?;
        serde_json::to_vec(&ledger.report(self.clock.now)).ok().map(Bytes::from)
    }
}
