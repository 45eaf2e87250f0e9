//! The controller's decisions on topics.

use std::sync::Arc;

use super::draft::Draft;
use super::election::default_min_in_sync;
use super::image::{Change, Partition, Topic};
use super::placement::{Placement, default_factor, default_partitions};
use super::topic_settings::TopicSettings;
use crate::wire::ids::{NodeId, TopicId};
use crate::wire::kafka::{ErrorCode, is_internal};
use crate::wire::peer::{Done, Edit, NewTopic, Nodes, Outcome, Refusal, TopicRef};

const NAME_BYTES_MAX: usize = 249;
/// Leaves room in a replica set to move three replicas at once.
const FACTOR_MAX: usize = 7;

/// Internal topics count against none of these.
#[derive(Clone, Debug)]
pub struct Limits {
    pub warn_replicas_per_broker: usize,
    pub max_replicas_per_broker: usize,
    pub max_partitions: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            warn_replicas_per_broker: 2000,
            max_replicas_per_broker: 4000,
            max_partitions: 20_000,
        }
    }
}

/// Kafka's rules for a topic's name.
pub fn check_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if matches!(name, "" | "." | "..") || name.len() > NAME_BYTES_MAX || !name.chars().all(is_legal)
    {
        let message = format!(
            "a topic's name must be 1 to {NAME_BYTES_MAX} letters, digits, '.', '_' or '-', and not \".\" or \"..\""
        );
        return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
    }
    Ok(())
}

fn unknown() -> Refusal {
    Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "there is no such topic")
}

fn described(id: TopicId, topic: &Topic) -> Done {
    let factor = topic.partitions.first().map_or(0, |partition| partition.replicas.len() as u16);
    Done::Topic {
        id,
        name: topic.name.to_string(),
        partitions: topic.partitions.len() as u32,
        factor,
    }
}

impl Draft {
    pub fn create_topic(&mut self, new: &NewTopic, limits: &Limits) -> Outcome {
        if let Some(topic) = self.image.topic(new.id) {
            return Ok(described(new.id, topic));
        }
        check_name(&new.name)?;
        let topic = self.plan_topic(new, limits).map_err(|refusal| Refusal {
            message: format!("cannot create topic {:?}: {}", new.name, refusal.message),
            ..refusal
        })?;
        let done = described(new.id, &topic);
        if !new.only_asking {
            self.apply(Change::Topic(new.id, Some(Arc::new(topic))));
        }
        Ok(done)
    }

    fn plan_topic(&self, new: &NewTopic, limits: &Limits) -> Result<Topic, Refusal> {
        self.check_name_is_free(&new.name)?;
        let settings =
            TopicSettings::of(new.settings.iter().map(|(name, value)| (&**name, &**value)))?;
        let mut placement = Placement::of(&self.image);
        let count = match new.assignments.len() {
            0 => new
                .partitions
                .map_or(default_partitions(placement.brokers()), |count| count as usize),
            assigned => assigned,
        };
        let is_limited = !is_internal(&new.name);
        self.check_partition_total(if is_limited { count } else { 0 }, count, limits)?;
        let assignments = if new.assignments.is_empty() {
            let factor = new.factor.map_or(default_factor(placement.brokers()), usize::from);
            check_factor(factor, placement.brokers())?;
            placement.place(count, factor)
        } else {
            self.check_assignments(&new.assignments, new.assignments[0].len())?;
            new.assignments.iter().for_each(|replicas| placement.count(replicas));
            new.assignments.clone()
        };
        if is_limited {
            check_fullest(&Placement::of(&self.image), &placement, limits)?;
        }
        let partition = |replicas| self.new_partition(replicas, &settings);
        Ok(Topic {
            name: new.name.as_str().into(),
            follows_default_factor: new.factor.is_none() && new.assignments.is_empty(),
            partitions: assignments.into_iter().map(partition).collect(),
            settings,
            tracking: None,
        })
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        if self.image.topic_named(name).is_some() {
            return Err(Refusal::new(ErrorCode::TOPIC_ALREADY_EXISTS, "it already exists"));
        }
        // Kafka refuses these because its metrics would confuse them, and an uplink must be able
        // to make the same topics there.
        let unify = |byte: u8| if byte == b'.' { b'_' } else { byte };
        match self
            .image
            .topics()
            .find(|(_, topic)| topic.name.bytes().map(unify).eq(name.bytes().map(unify)))
        {
            Some((_, other)) => {
                let message = format!(
                    "it differs from {:?} only in '.' and '_'; choose another name",
                    other.name
                );
                Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
            }
            None => Ok(()),
        }
    }

    fn check_partition_total(
        &self,
        counted: usize,
        count: usize,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        if count == 0 {
            return Err(Refusal::new(
                ErrorCode::INVALID_PARTITIONS,
                "it needs at least one partition",
            ));
        }
        let topics = self.image.topics().filter(|(_, topic)| !topic.is_internal());
        let total =
            topics.map(|(_, topic)| topic.partitions.len()).sum::<usize>().saturating_add(counted);
        if total.max(count) > limits.max_partitions {
            let message = format!(
                "the cluster would hold {} partitions, above the limit of {} (limits.max_partitions); use fewer partitions or a second cluster",
                total.max(count),
                limits.max_partitions
            );
            return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
        }
        Ok(())
    }

    fn check_assignments(&self, assignments: &[Nodes], factor: usize) -> Result<(), Refusal> {
        if assignments.iter().any(|replicas| replicas.len() != factor) {
            let message =
                format!("every partition needs the same number of replicas, here {factor}");
            return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
        assignments.iter().try_for_each(|replicas| self.check_replicas(replicas, &[]))
    }

    /// `held_by` may stay, whatever their standing.
    pub fn check_replicas(&self, replicas: &[NodeId], held_by: &[NodeId]) -> Result<(), Refusal> {
        let invalid =
            |message: String| Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        if !(1..=FACTOR_MAX).contains(&replicas.len()) {
            return invalid(format!("a partition has from 1 to {FACTOR_MAX} replicas"));
        }
        for (rank, node) in replicas.iter().enumerate() {
            if !held_by.contains(node) && !self.image.brokers().any(|broker| broker == *node) {
                return invalid(format!("the cluster has no broker {node} that takes partitions"));
            }
            if replicas[..rank].contains(node) {
                return invalid(format!("broker {node} is named twice for one partition"));
            }
        }
        Ok(())
    }

    pub fn add_partitions(
        &mut self,
        name: &str,
        count: usize,
        assignments: Option<&[Nodes]>,
        limits: &Limits,
    ) -> Outcome {
        let (id, old) = self.image.topic_named(name).ok_or_else(unknown)?;
        let (had, factor) =
            (old.partitions.len(), old.partitions.first().map_or(1, |it| it.target().len()));
        if old.is_internal() {
            return Err(Refusal::new(
                ErrorCode::INVALID_REQUEST,
                "groups or transactions would be lost if that topic gained partitions",
            ));
        }
        if count <= had {
            let message = format!("the topic has {had} partitions, and can only be given more");
            return Err(Refusal::new(ErrorCode::INVALID_PARTITIONS, message));
        }
        self.check_partition_total(count - had, count, limits)?;
        let before = Placement::of(&self.image);
        let mut placement = before.clone();
        let assignments = match assignments {
            Some(given) if given.len() != count - had => {
                let message =
                    format!("{} partitions are new, but {} are assigned", count - had, given.len());
                return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
            }
            Some(given) => {
                self.check_assignments(given, factor)?;
                given.iter().for_each(|replicas| placement.count(replicas));
                given.to_vec()
            }
            None => {
                check_factor(factor, placement.brokers())?;
                placement.place(count - had, factor)
            }
        };
        check_fullest(&before, &placement, limits)?;
        let mut topic = old.clone();
        topic.partitions.extend(
            assignments.into_iter().map(|replicas| self.new_partition(replicas, &old.settings)),
        );
        self.apply(Change::Topic(id, Some(Arc::new(topic))));
        Ok(Done::Nothing)
    }

    fn new_partition(&self, replicas: Nodes, settings: &TopicSettings) -> Partition {
        let min_in_sync = settings.min_in_sync().unwrap_or(default_min_in_sync(replicas.len()));
        Partition::new(replicas, min_in_sync, |node| self.image.is_live(node))
    }

    pub fn alter_settings(
        &mut self,
        name: &str,
        edits: &[(String, Edit)],
        replaces_all: bool,
    ) -> Outcome {
        let (id, old) = self.image.topic_named(name).ok_or_else(unknown)?;
        let kept = if replaces_all { TopicSettings::default() } else { old.settings.clone() };
        let settings = kept.edited(edits)?;
        if old.is_internal() && (settings.deletes() || !settings.compacts()) {
            return Err(Refusal::new(
                ErrorCode::INVALID_CONFIG,
                "groups or transactions would be lost unless that topic keeps cleanup.policy=compact",
            ));
        }
        if settings == old.settings {
            return Ok(Done::Nothing);
        }
        let mut topic = Topic { settings, ..old.clone() };
        let given = topic.settings.min_in_sync();
        for partition in topic.partitions.iter_mut().filter(|_| given != old.settings.min_in_sync())
        {
            // A replica that is still being added cannot be asked for yet.
            let origin = partition.moving.as_ref().map_or(usize::MAX, |it| it.origin.len());
            let factor = partition.target().len().min(origin);
            partition.min_in_sync = given.unwrap_or(default_min_in_sync(factor)).min(factor as u8);
            partition.settle_eligible();
            partition.version = partition.version.wrapping_add(1);
        }
        self.apply(Change::Topic(id, Some(Arc::new(topic))));
        Ok(Done::Nothing)
    }

    pub fn delete_topic(&mut self, which: &TopicRef) -> Outcome {
        let (id, topic) = match which {
            TopicRef::Id(id) => {
                self.image.topic(*id).map(|topic| (*id, topic)).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
            }
            TopicRef::Name(name) => {
                self.image.topic_named(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
            }
        }
        .map_err(|code| Refusal::new(code, "there is no such topic"))?;
        let done = described(id, topic);
        self.note_unwatched_deletion(id);
        self.apply(Change::Topic(id, None));
        Ok(done)
    }
}

pub fn check_factor(factor: usize, brokers: usize) -> Result<(), Refusal> {
    let message = if factor > brokers {
        format!(
            "{factor} replicas need {factor} brokers, and the cluster has {brokers}; use fewer replicas or add a broker"
        )
    } else if !(1..=FACTOR_MAX).contains(&factor) {
        format!("a partition has from 1 to {FACTOR_MAX} replicas, not {factor}")
    } else {
        return Ok(());
    };
    Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message))
}

/// A broker that is past a limit already may keep what it has.
pub fn check_fullest(
    before: &Placement,
    after: &Placement,
    limits: &Limits,
) -> Result<(), Refusal> {
    let Some((node, count)) = after.fullest_since(before) else { return Ok(()) };
    if count > limits.max_replicas_per_broker {
        let message = format!(
            "broker {node} would hold {count} partition replicas, above the limit of {} (limits.max_replicas_per_broker); use fewer partitions or add a broker",
            limits.max_replicas_per_broker
        );
        return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
    }
    if count > limits.warn_replicas_per_broker {
        log::warn!(
            "broker {node} will hold {count} partition replicas, above the {} that suit one gateway (limits.warn_replicas_per_broker); consider adding a broker",
            limits.warn_replicas_per_broker
        );
    }
    Ok(())
}
