//! The groups as the site's status shows them.

use super::layout::OffsetKey;
use super::membership::Group;
use super::offsets::Offsets;
use super::{Groups, Topics};
use crate::wire::census::GroupFacts;
use crate::wire::ids::{LogId, TopicId};

/// These keep the network thread's share of a status to milliseconds.
const GROUPS_MAX: usize = 1000;
const OFFSETS_MAX: usize = 20_000;
const CLIENT_IDS_MAX: usize = 5;

impl Groups {
    /// Also says how many are left out.
    pub fn facts(&self, topics: &dyn Topics) -> (Vec<GroupFacts>, u32) {
        let (mut all, mut offsets, mut left_out) = (Vec::new(), 0, 0);
        for coordinator in self.coordinators.active.values() {
            for group in coordinator.groups() {
                if all.len() < GROUPS_MAX && offsets < OFFSETS_MAX {
                    offsets +=
                        all.push_mut(group.facts(&coordinator.offsets, topics)).offsets.len();
                } else {
                    left_out += 1;
                }
            }
        }
        (all, left_out)
    }
}

impl Group {
    fn facts(&self, table: &Offsets, topics: &dyn Topics) -> GroupFacts {
        let mut offsets = Vec::new();
        for (topic, partitions) in table.topics_of(&self.id) {
            let Some((id, _)) = topics.find(topic) else { continue };
            offsets.extend(partitions.filter_map(|partition| {
                let committed =
                    table.replicated(&OffsetKey { group: &self.id, topic, partition })?;
                let counts = committed.offset >= 0 && [id, [0; 16]].contains(&committed.topic_id);
                counts.then_some((LogId { topic: TopicId(id), partition }, committed.offset))
            }));
        }
        let classic = self.members.values().map(|member| &*member.client_id);
        let mut client_ids = classic.chain(self.consumers.iter().flat_map(|it| it.client_ids()));
        let first: Vec<_> =
            client_ids.by_ref().take(CLIENT_IDS_MAX).map(|it| format!("{it:.100}")).collect();
        let (name, state) = (self.id.clone(), self.state().to_owned());
        GroupFacts {
            name,
            state,
            members: (first.len() + client_ids.count()) as u32,
            client_ids: first,
            offsets,
        }
    }
}
