//! The topics, users and ACLs in a node's file. The cluster applies each revision once and no older
//! one, so a stale card undoes nothing. Nothing is ever deleted.

use std::time::Duration;

use super::draft::Draft;
use super::image::Change;
use super::placement::default_partitions;
use super::topics::Limits;
use super::{Cluster, could_delete};
use crate::wire::access::User;
use crate::wire::ids::TopicId;
use crate::wire::peer::{Edit, NewTopic, Refusal, Request};
use crate::wire::site::{Applied, Declaration, Edition};

/// For the rest of a new site to join, so that its topics are spread over all.
const GATHER_FOR: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const LEFT_OUT_MAX: usize = 8;

impl Cluster {
    /// This node's, if the cluster has yet to apply it.
    pub(super) fn unapplied(&self) -> Option<Edition> {
        self.edition
            .filter(|own| self.image().is_some_and(|it| it.applied.edition.revision < own.revision))
    }

    pub fn edition(&self) -> Option<Edition> {
        self.edition
    }

    pub(super) fn declare(&mut self, now: Duration) {
        let Some(edition) = self.unapplied().filter(|_| self.is_registered()) else { return };
        let live =
            self.image().map_or(0, |image| image.members.values().filter(|it| it.is_live).count());
        let size = usize::from(self.settings.size.unwrap_or(0));
        let has_gathered =
            live >= size || now >= *self.gather_until.get_or_insert(now + GATHER_FOR);
        if has_gathered && now >= self.declare_at {
            self.declare_at = now + CALL_TIMEOUT;
            let mut declaration = Box::new(self.settings.declaration.clone());
            for topic in &mut declaration.topics {
                topic.id = TopicId::random(&mut self.rng);
            }
            let usual = self
                .settings
                .default_partitions
                .unwrap_or(default_partitions(live.max(size)) as u32);
            self.tell(
                Request::Declare { edition, declaration, default_partitions: usual },
                self.declare_at,
            );
        }
    }
}

impl Draft {
    pub fn declare(
        &mut self,
        edition: Edition,
        declaration: &Declaration,
        default_partitions: u32,
        limits: &Limits,
    ) {
        if edition.revision <= self.image.applied.edition.revision {
            return;
        }
        let mut left_out = Vec::new();
        for topic in &declaration.topics {
            let outcome = match self.image.topic_named(&topic.name) {
                None => {
                    // Without a number it gains replicas as the missing gateways come.
                    let factor =
                        topic.factor.filter(|&it| usize::from(it) <= self.image.brokers().count());
                    let partitions = topic.partitions.or(Some(default_partitions));
                    if factor != topic.factor && topic.factor > Some(3) {
                        left_out.push(format!(
                            "topic {:?} gets three replicas at most, for lack of brokers",
                            topic.name
                        ));
                    }
                    self.create_topic(&NewTopic { factor, partitions, ..topic.clone() }, limits)
                        .map(drop)
                }
                Some(_) => self.update_topic(topic, limits, &mut left_out),
            };
            left_out.extend(outcome.err().map(|it| it.message));
        }
        for (name, edits) in &declaration.users {
            left_out
                .extend(self.edit_user(name, &User::default(), edits).err().map(|it| it.message));
        }
        for acl in &declaration.acls {
            left_out.extend(self.create_acl(acl).err().map(|it| it.message));
        }
        left_out.dedup();
        left_out.truncate(LEFT_OUT_MAX);
        log::info!("applying revision {} of the site's topics and users", edition.revision);
        left_out.iter().for_each(|reason| log::warn!("not applied: {reason}"));
        self.apply(Change::Applied(Applied { edition, left_out }));
    }

    fn update_topic(
        &mut self,
        new: &NewTopic,
        limits: &Limits,
        left_out: &mut Vec<String>,
    ) -> Result<(), Refusal> {
        let name = &new.name;
        let Some((_, old)) = self.image.topic_named(name) else { return Ok(()) };
        let mut keep = |what: &str| left_out.push(format!("topic {name:?} keeps its {what}"));
        let (had, mut edits) = (old.partitions.len() as u32, Vec::new());
        for (setting, value) in &new.settings {
            match could_delete(setting, old.settings.value(setting), Some(value)) {
                true => keep(&format!("{setting}, since {value} could delete records")),
                false => edits.push((setting.clone(), Edit::Set(value.clone()))),
            }
        }
        if new.partitions.is_some_and(|count| count < had) {
            keep(&format!("{had} partitions"));
        }
        if new.factor.is_some_and(|factor| {
            old.partitions.iter().any(|it| it.target().len() != usize::from(factor))
        }) {
            keep("number of replicas");
        }
        self.alter_settings(name, &edits, false)?;
        match new.partitions.filter(|&count| count > had) {
            Some(count) => self.add_partitions(name, count as usize, None, limits).map(drop),
            None => Ok(()),
        }
    }
}
