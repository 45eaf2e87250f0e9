//! How identical blank cards found one cluster, and never two.
//!
//! A node founds once a majority of the site's size, itself included, stands behind one round of
//! its own. The others flush their pledge before they give it, and take it back only when that very
//! node tells them of a later round, which a founder never does. Any two majorities share a card.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Cluster;
use crate::store::Logs;
use crate::wire::ids::StoreId;
use crate::wire::peer::Message;
use crate::wire::site::{Pledge, Stance};

/// Time for a member to answer, when the network has only just come up and two cards are new.
const LISTEN_FOR: Duration = Duration::from_secs(3);
const TELL_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Founding {
    /// Of the blank nodes that are linked.
    stances: BTreeMap<StoreId, Stance>,
    majority_since: Option<Duration>,
    rounds: u32,
    is_standing: bool,
    told: Option<Stance>,
    tell_at: Duration,
}

impl Cluster {
    pub(super) fn stance_received(&mut self, from: StoreId, stance: Stance) {
        // A founder whose power failed before its flush is blank again.
        self.joining.met_member.take_if(|member| *member == from);
        if Some(stance.size) == self.settings.size {
            self.founding.stances.insert(from, stance);
        }
    }

    /// True once this node is to found.
    pub(super) fn poll_founding(&mut self, now: Duration, logs: &mut Logs) -> bool {
        let is_blank = self.identity.cluster.is_none() && self.joining.met_member.is_none();
        let Some(size) = self.settings.size.filter(|_| is_blank) else { return false };
        let (founding, me, majority) =
            (&mut self.founding, self.identity.store, usize::from(size) / 2 + 1);
        founding.stances.retain(|&store, _| self.links.to(store).is_some());
        let has_majority = founding.stances.len() + 1 >= majority;
        founding.majority_since = has_majority.then(|| founding.majority_since.unwrap_or(now));

        let is_over = |pledge: &Pledge| {
            founding.stances.get(&pledge.founder).is_some_and(|it| it.round > pledge.round)
        };
        // Of two that stand, the higher gives way.
        let first = founding.stances.iter().find(|(_, stance)| stance.is_standing);
        let first = first.filter(|&(&store, _)| !founding.is_standing || store < me);
        let offered = first.map(|(&founder, stance)| Pledge { founder, round: stance.round });
        let pledge = self.identity.pledge.filter(|it| !is_over(it)).or(offered);
        let has_listened = founding.majority_since.is_some_and(|since| now >= since + LISTEN_FOR);
        let stands = pledge.is_none() && has_listened && !self.settings.is_witness;
        founding.rounds += u32::from(founding.is_standing && !stands);
        founding.is_standing = stands;
        // Without a flushed identity, a founder that restarts could not free those who wait for it.
        if pledge != self.identity.pledge || stands && self.joining.identity_written.is_none() {
            self.identity.pledge = pledge;
            self.joining.identity_written = Some(self.identity.write(logs));
        }
        if self.joining.identity_written.is_some_and(|ticket| !logs.is_flushed(ticket)) {
            return false;
        }

        let round = (self.boot.id, founding.rounds);
        let stance = Stance { size, round, is_standing: stands, pledge };
        if founding.told.replace(stance) != Some(stance) || now >= founding.tell_at {
            founding.tell_at = now + TELL_EVERY;
            for store in self.links.peers().map(|peer| peer.store).collect::<Vec<_>>() {
                self.links.send(store, &Message::Stance(stance));
            }
        }
        let backers =
            founding.stances.values().filter(|it| it.pledge == Some(Pledge { founder: me, round }));
        // Spares make more cards than the site's size.
        stands && backers.count() + 1 >= majority.max(founding.stances.len().div_ceil(2) + 1)
    }

    /// While no member answers.
    pub(super) fn reason_not_to_found(&self) -> Option<String> {
        let size = self.settings.size?;
        if self.identity.cluster.is_some() || self.joining.met_member.is_some() {
            return Some("it has met the site's cluster, and no member answers now; start one, or flash this card anew if all are gone for good".to_owned());
        }
        let (here, majority) = (self.founding.stances.len() + 1, size / 2 + 1);
        Some(match self.identity.pledge {
            Some(pledge) if self.links.to(pledge.founder).is_none() => {
                "the gateway that was about to found the site has gone silent; switch it on, or flash the site's cards anew".to_owned()
            }
            _ => format!(
                "founding the site takes {majority} blank gateways with cluster.size = {size}, and this one sees {here}, itself included; start the others, or list them in cluster.join if the network blocks multicast"
            ),
        })
    }
}
