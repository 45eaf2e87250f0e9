//! Deciding, from its hello, whether a peer that holds the cluster's secret may have a link.

use std::time::Duration;

use super::Cluster;
use super::links::{LinkId, Target};
use super::rebirth::is_usurped;
use crate::store::Logs;
use crate::wire::peer::{Boot, FORMAT_LEVEL, Hello, Message, PROTOCOL_VERSION, Rejection};
use crate::wire::secret::LinkKey;

/// A peer that is refused for what it is will not have changed a moment later.
const REFUSED_FOR: Duration = Duration::from_secs(5);
/// Longer than such a peer takes to call again.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
pub const COMPLAIN_EVERY: Duration = Duration::from_secs(300);

/// Why a link ended, as far as the runtime can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closure {
    Lost,
    WrongSecret,
}

impl Cluster {
    /// A peer has connected and proved that it holds the secret.
    pub fn link_accepted(&mut self, now: Duration, key: LinkKey) -> Option<LinkId> {
        self.links.add(now, None).inspect(|&link| self.link_opened(link, key))
    }

    pub fn link_opened(&mut self, link: LinkId, key: LinkKey) {
        // The secret may have changed during the handshake.
        if !self.may_link(key, None) {
            return self.links.close(link);
        }
        let hello = Hello {
            store: self.identity.store,
            boot: self.boot,
            lineage: self.identity.lineage,
            cluster: self.image().map(|image| image.mark),
        };
        self.links.greet(link, key, &hello);
    }

    pub fn link_closed(&mut self, now: Duration, link: LinkId, closure: Closure) {
        match closure {
            Closure::Lost => self.links.close(link),
            Closure::WrongSecret => {
                self.refuse(now, link, "has another cluster secret; give every node the same cluster.secret (PIPIT_CLUSTER_SECRET)");
            }
        }
    }

    /// A node that is no member yet gives up when the address that it was told to join is refused.
    /// A member carries on, since the fault may be the other node's.
    fn refuse(&mut self, now: Duration, link: LinkId, reason: &str) {
        let (who, is_seed) = match self.links.dialled(link) {
            Some(Target::Seed(seed)) => {
                (self.seeds().nth(seed).map_or_else(String::new, |at| format!(" at {at}")), true)
            }
            Some(Target::Store(store)) => {
                let node = self.image().and_then(|image| image.node_of(store));
                (
                    node.map_or_else(String::new, |node| format!(" at the address of node {node}")),
                    false,
                )
            }
            Some(Target::Neighbour(address)) => (format!(" at {address}"), false),
            None => (" that connected".to_owned(), false),
        };
        if is_seed {
            self.seed_refusal = Some((now, format!("the node{who} {reason}")));
        }
        if is_seed && self.identity.cluster.is_none() {
            self.fail(format!("cannot join the cluster: the node{who} {reason}"));
        } else if now >= self.complain_at {
            self.complain_at = now + COMPLAIN_EVERY;
            log::warn!("the node{who} {reason}");
        }
        self.links.postpone(link, now + REFUSED_FOR);
        self.links.close(link);
    }

    pub fn has_rival(&self, now: Duration) -> bool {
        self.rival_met_at.is_some_and(|met_at| now < met_at + REMEMBERED_FOR)
    }

    /// Whether a card that was removed or replaced is running.
    pub fn hears_retired(&self, now: Duration) -> bool {
        self.retired_met_at.is_some_and(|met_at| now < met_at + REMEMBERED_FOR)
    }

    /// Why this node stands alone, although it was told to join others.
    pub fn reason_to_be_alone(&self, now: Duration) -> Option<&str> {
        let (refused_at, reason) = self.seed_refusal.as_ref()?;
        let is_alone = self.image()?.members.len() == 1;
        (is_alone && now < *refused_at + 4 * REFUSED_FOR).then_some(reason)
    }

    pub(super) fn hello_received(
        &mut self,
        now: Duration,
        link: LinkId,
        frame: &[u8],
        logs: &mut Logs,
    ) {
        if self.links.is_outdated(link) {
            match postcard::from_bytes(frame) {
                Ok(Message::Rejected(Rejection::Overruled)) => self.overruled(logs),
                Ok(Message::Rejected(Rejection::Retired)) => self.retire(),
                _ => {}
            }
            return self.links.close(link);
        }
        let Ok((PROTOCOL_VERSION, hello)) = postcard::from_bytes::<(u16, Hello)>(frame) else {
            return self.refuse(
                now,
                link,
                "speaks a newer version of the peer protocol; upgrade pipit here",
            );
        };
        if !self.links.key(link).is_some_and(|key| self.may_link(key, Some(hello.store))) {
            return self.refuse(
                now,
                link,
                "has only the old cluster secret, and was down when its change began",
            );
        }
        if let Some(reason) = self.objection(&hello) {
            if hello
                .cluster
                .zip(self.identity.cluster)
                .is_some_and(|(theirs, ours)| theirs.id != ours)
            {
                self.rival_met_at = Some(now);
            }
            return self.refuse(now, link, reason);
        }
        let is_retired = self.image().is_some_and(|image| image.retired.contains(&hello.store));
        if self.image().is_some_and(|image| image.is_gone(hello.store)) {
            self.retired_met_at = Some(now);
        }
        if let Some((theirs, image)) = hello.cluster.zip(self.image())
            && theirs.incarnation != image.mark.incarnation
        {
            if theirs.incarnation < image.mark.incarnation {
                // It has this node's hello, and closes the link when it has acted on that.
                self.links.mark_outdated(link);
            } else if is_retired {
                // It has recovered the cluster by itself, not knowing that its place was taken.
                self.links.send_on(link, &Message::Rejected(Rejection::Retired));
                self.links.close(link);
            } else if is_usurped(image, theirs) {
                self.links.send_on(link, &Message::Rejected(Rejection::Overruled));
                self.links.close(link);
            } else {
                self.outlived(logs);
            }
            return;
        }
        if let Some(rejection) = self.rejection(now, &hello) {
            self.links.send_on(link, &Message::Rejected(rejection));
            return self.links.close(link);
        }
        self.links.establish(link, hello, self.identity.store);
        self.remember(link, hello.boot.commits);
        self.peers_changed = true;
    }

    fn objection(&self, hello: &Hello) -> Option<&'static str> {
        let theirs = hello.cluster?;

        if self.identity.cluster.is_some_and(|id| id != theirs.id) {
            Some(
                "belongs to another cluster than this data folder; to join that one, start with a blank folder",
            )
        } else if theirs.format_level > FORMAT_LEVEL {
            Some("uses a newer format level; upgrade pipit here")
        } else {
            None
        }
    }

    fn rejection(&self, now: Duration, hello: &Hello) -> Option<Rejection> {
        let image = self.image().filter(|_| hello.cluster.is_some())?;
        if image.retired.contains(&hello.store) {
            return Some(Rejection::Retired);
        }
        let registered = image.node_of(hello.store).map(|node| image.members[&node].boot);
        if registered.is_some_and(|boot| boot.id == hello.boot.id) {
            return None;
        }
        // A copy made a moment ago has flushed as much as anyone knows of.
        let other_run = self.links.to(hello.store).filter(|(_, run)| run.boot.id != hello.boot.id);
        if other_run.is_some() && self.links.hears(now, hello.store) {
            return Some(Rejection::Cloned);
        }
        let mut known = registered.iter().chain(self.remembered.get(&hello.store));
        let has_flushed_less =
            known.any(|boot| boot.id != hello.boot.id && hello.boot.commits < boot.commits);
        // An old image that has run alone for a while has made up for its commits.
        let missed_a_run = registered.is_some_and(|boot| hello.lineage.excludes(boot.id));
        (has_flushed_less || missed_a_run).then_some(Rejection::WentBack)
    }

    /// A member that is removed hears no more from the quorum, so it is told.
    pub(super) fn dismiss_retired(&mut self) {
        let Some(image) = self.quorum.as_ref().map(|quorum| quorum.image()) else { return };
        let stores =
            self.links.peers().map(|peer| peer.store).filter(|store| image.retired.contains(store));
        for store in stores.collect::<Vec<_>>() {
            self.links.send(store, &Message::Rejected(Rejection::Retired));
        }
        if image.retired.contains(&self.identity.store) {
            self.retire();
        }
    }

    pub(super) fn retire(&mut self) {
        self.fail("this node was removed from the cluster, or its id went to another data folder; to use the gateway again, move this folder aside and join with a blank one".to_owned());
    }

    /// Notes how far a member's store has come.
    pub(super) fn remember(&mut self, link: LinkId, commits: u64) {
        let Some((peer, image)) =
            self.links.peer(link).zip(self.quorum.as_ref().map(|quorum| quorum.image()))
        else {
            return;
        };
        // What a clone flushes must not be held against the run that it was copied from.
        let is_own_run = |node| !image.is_live(node) || image.is_live_as(node, peer.boot.id);
        if image.node_of(peer.store).is_some_and(is_own_run) {
            let known = self.remembered.entry(peer.store).or_default();
            *known = Boot { id: peer.boot.id, commits: commits.max(known.commits) };
        }
        if self.remembered.len() > image.members.len() {
            self.remembered.retain(|&store, _| image.node_of(store).is_some());
        }
    }
}
