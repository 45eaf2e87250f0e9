//! The addresses at which mDNS has shown nodes with this cluster's key. They are only places to
//! dial: who is there is settled by the link.

use std::net::SocketAddrV4;
use std::time::Duration;

use super::Cluster;
use super::links::Target;

/// Any one member will do, and founding takes fewer.
const NEIGHBOURS_MAX: usize = 32;
/// Several queries long.
const FORGET_AFTER: Duration = Duration::from_secs(60);

pub struct Neighbour {
    address: SocketAddrV4,
    run: u32,
    heard_at: Duration,
}

impl Cluster {
    /// Whether there is anyone for this node to find.
    pub fn is_looking(&self, now: Duration) -> bool {
        let Some(image) = self.image() else { return true };
        let is_short = image.members.len() < self.settings.size.unwrap_or(0).into()
            || image.members.values().any(|member| !member.is_live);
        self.leaderless_since.is_some()
            || is_short && self.controller.is_some()
            || self.has_rival(now)
    }

    /// `run` changes when another process has that address.
    pub fn neighbour_seen(&mut self, now: Duration, run: u32, address: SocketAddrV4) {
        let known = self.neighbours.iter().position(|it| it.address == address);
        let gone = known.or((self.neighbours.len() >= NEIGHBOURS_MAX).then_some(0));
        if let Some(old) = gone
            .map(|place| self.neighbours.remove(place))
            .filter(|it| it.run != run || known.is_none())
        {
            self.links.forget(Target::Neighbour(old.address));
        }
        self.neighbours.push(Neighbour { address, run, heard_at: now });
    }

    pub(super) fn dial_neighbours(&mut self, now: Duration) {
        for old in self.neighbours.extract_if(.., |it| now >= it.heard_at + FORGET_AFTER) {
            self.links.forget(Target::Neighbour(old.address));
        }
        // A controller has links to all members anyway, so any other is news.
        if !self.neighbours.is_empty() && (self.controller.is_some() || self.is_looking(now)) {
            for Neighbour { address, .. } in &self.neighbours {
                self.links.want(
                    now,
                    Target::Neighbour(*address),
                    &address.to_string(),
                    self.identity.store,
                );
            }
        }
    }
}
