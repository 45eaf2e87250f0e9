//! Describe- and AlterClientQuotas, and holding clients to their byte rates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Broker;
use super::topics::{ADMIN_TIMEOUT, invalid_request, verdict};
use crate::auth::{Payer, Quotas, Resource};
use crate::wire::access::{Direction, Entity, NAME_BYTES_MAX, Operation, Whose};
use crate::wire::kafka::*;
use crate::wire::peer::{self, Outcome, Refusal};

const ENTITY_TYPES: [&str; 2] = ["user", "client-id"];
/// Kafka has quotas for these too, but none in bytes.
const ADDRESS_TYPE: &str = "ip";
const KEYS: [(&str, Direction); 2] =
    [("producer_byte_rate", Direction::Produce), ("consumer_byte_rate", Direction::Fetch)];
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const SPECIFIED: i8 = 2;

#[derive(Default)]
pub struct Throttles {
    quotas: Quotas,
    /// When each connection that is in debt may try again, unless it has been told so. It keeps its
    /// place until it is served, so that those which share a quota take turns.
    waiting: Vec<(u64, Option<Duration>)>,
}

impl Throttles {
    pub fn next_deadline(&self) -> Option<Duration> {
        self.waiting.iter().filter_map(|it| it.1).min()
    }

    pub fn forget(&mut self, connection: u64) {
        self.waiting.retain(|it| it.0 != connection);
    }

    /// A new quota holds from now on, whatever was owed under the old.
    pub fn forgive(&mut self) {
        self.quotas = Quotas::default();
        self.waiting.iter_mut().flat_map(|it| &mut it.1).for_each(|until| *until = Duration::ZERO);
    }
}

fn entity_of(parts: &[EntityPart<'_>]) -> Result<Entity, Refusal> {
    let mut entity = [Whose::Absent, Whose::Absent];
    for part in parts {
        let place = ENTITY_TYPES.iter().position(|&it| it == part.entity_type);
        let Some(place) = place.filter(|&place| entity[place] == Whose::Absent) else {
            return invalid_request("a quota in pipit is for a user, a client-id, or one of each");
        };
        entity[place] = match part.entity_name {
            Some(name) if !(1..=NAME_BYTES_MAX).contains(&name.len()) => {
                return invalid_request("a name has from 1 to 255 bytes");
            }
            Some(name) => Whose::Named(name.into()),
            None => Whose::Default,
        };
    }
    if parts.is_empty() { invalid_request("name a user or a client-id") } else { Ok(entity) }
}

fn rates_of(operations: &[QuotaOperation<'_>]) -> Result<Vec<(Direction, Option<f64>)>, Refusal> {
    let mut rates = BTreeMap::new();
    for &QuotaOperation { key, value, remove } in operations {
        let Some(&(_, direction)) = KEYS.iter().find(|(known, _)| *known == key) else {
            if remove {
                continue;
            }
            return invalid_request(
                "the quotas in pipit are producer_byte_rate and consumer_byte_rate",
            );
        };
        let is_sound = (1.0..=i64::MAX as f64).contains(&value) && value.fract() == 0.0;
        if !(remove || is_sound) {
            return invalid_request("a rate is a whole number of bytes a second, from 1 up");
        }
        if rates.insert(direction, (!remove).then_some(value)).is_some() {
            return invalid_request("the request names a rate twice");
        }
    }
    Ok(rates.into_iter().collect())
}

fn check_filter(components: &[QuotaFilter<'_>]) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    for &QuotaFilter { entity_type, match_type, name } in components {
        let is_sound = matches!((match_type, name), (EXACT, Some(_)) | (DEFAULT | SPECIFIED, None));
        if entity_type.is_empty() || !seen.insert(entity_type) {
            return invalid_request("the filter has an empty kind of entity, or one twice");
        } else if !ENTITY_TYPES.contains(&entity_type) && entity_type != ADDRESS_TYPE {
            return Err(Refusal::new(
                ErrorCode::UNSUPPORTED_VERSION,
                "there is no such kind of entity",
            ));
        } else if !is_sound || entity_type == ADDRESS_TYPE && components.len() > 1 {
            return invalid_request("the filter's parts do not go together");
        }
    }
    Ok(())
}

fn parts_of(entity: &Entity) -> Vec<EntityPart<'_>> {
    let parts =
        ENTITY_TYPES.into_iter().zip(entity).filter_map(|(entity_type, whose)| match whose {
            Whose::Named(name) => Some(EntityPart { entity_type, entity_name: Some(name) }),
            Whose::Default => Some(EntityPart { entity_type, entity_name: None }),
            Whose::Absent => None,
        });
    parts.collect()
}

fn passes(request: &DescribeClientQuotasRequest<'_>, parts: &[EntityPart<'_>]) -> bool {
    let fits = |wanted: &QuotaFilter<'_>| {
        let part = parts.iter().find(|part| part.entity_type == wanted.entity_type);
        part.is_some_and(|part| wanted.match_type == SPECIFIED || part.entity_name == wanted.name)
    };
    request.components.iter().all(fits)
        && (!request.strict || parts.len() == request.components.len())
}

impl Broker {
    pub(super) fn describe_quotas(
        &mut self,
        to: ReplyTo,
        request: &DescribeClientQuotasRequest<'_>,
    ) {
        let Some(image) = self.cluster.image() else { return };
        let (checked, mut entries) =
            (check_filter(&request.components), Vec::<DescribedQuota<'_>>::new());
        for ((entity, direction), &value) in &image.access.quotas {
            let (entity, rate) =
                (parts_of(entity), QuotaValue { key: KEYS[*direction as usize].0, value });
            match entries.last_mut().filter(|last| last.entity == entity) {
                Some(last) => last.values.push(rate),
                None if passes(request, &entity) => {
                    entries.push(DescribedQuota { entity, values: vec![rate] })
                }
                None => {}
            }
        }
        let ((error_code, error_message), entries) =
            (verdict(&checked), checked.is_ok().then_some(entries));
        let response = DescribeClientQuotasResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            entries,
        };
        self.connections.reply(to, &response);
    }

    pub(super) fn alter_quotas(
        &mut self,
        to: ReplyTo,
        request: &AlterClientQuotasRequest<'_>,
        body: &[u8],
    ) {
        let allowed = self.rights(to).require(Operation::AlterConfigs, Resource::Cluster);
        let items = request.entries.iter().map(|entry| {
            allowed.clone()?;
            let (entity, rates) = (entity_of(&entry.entity)?, rates_of(&entry.ops)?);
            Ok((!request.validate_only).then_some(peer::Request::SetQuotas { entity, rates }))
        });
        self.call_controller_if(
            ApiKey::AlterClientQuotas,
            to,
            body,
            items.collect(),
            ADMIN_TIMEOUT,
        );
    }

    pub(super) fn answer_alter_quotas(
        &mut self,
        to: ReplyTo,
        request: AlterClientQuotasRequest<'_>,
        outcomes: &[Outcome],
    ) {
        let entries = request.entries.into_iter().zip(outcomes.iter().map(verdict));
        let entries = entries.map(|(it, (error_code, error_message))| AlteredQuota {
            error_code,
            error_message,
            entity: it.entity,
        });
        self.connections.reply(
            to,
            &AlterClientQuotasResponse { throttle_time_ms: 0, entries: entries.collect() },
        );
    }

    /// Notes whom a produce or a fetch counts against. If that is in debt, the request is taken
    /// back and must wait, so that a client gains nothing by ignoring its throttle time.
    pub(super) fn is_throttled(
        &mut self,
        to: ReplyTo,
        direction: Direction,
        client_id: &str,
    ) -> bool {
        let found = self.connections.get_mut(to.connection).zip(self.cluster.image());
        let Some((connection, image)) = found else { return false };
        connection.payers[direction as usize] =
            Payer::find(&image.access, direction, connection.session.user(), client_id)
                .map(Box::new);
        let delay = self.throttle(to, direction, 0);
        if delay.is_zero() {
            self.throttles.forget(to.connection);
            return false;
        }
        self.connections.take_back(to);
        let (waiting, until) = (&mut self.throttles.waiting, Some(self.clock.now + delay));
        match waiting.iter_mut().find(|it| it.0 == to.connection) {
            Some(known) => known.1 = until,
            None => waiting.push((to.connection, until)),
        }
        true
    }

    pub(super) fn payer(&self, to: ReplyTo, direction: Direction) -> Option<&Payer> {
        self.connections.get(to.connection)?.payers[direction as usize].as_deref()
    }

    /// Counts these bytes, and gives the time that the client should now hold back for.
    pub(super) fn throttle(&mut self, to: ReplyTo, direction: Direction, bytes: usize) -> Duration {
        let connection = self.connections.get(to.connection);
        let Some(payer) = connection.and_then(|it| it.payers[direction as usize].as_deref()) else {
            return Duration::ZERO;
        };
        if bytes > 0 {
            self.throttles.quotas.charge(self.clock.now, payer, bytes);
        }
        self.throttles.quotas.delay(self.clock.now, payer)
    }

    pub(super) fn throttle_time_ms(
        &mut self,
        to: ReplyTo,
        direction: Direction,
        bytes: usize,
    ) -> i32 {
        i32::try_from(self.throttle(to, direction, bytes).as_millis()).unwrap_or(i32::MAX)
    }

    pub(super) fn poll_throttles(&mut self) {
        let waiting = self.throttles.waiting.iter_mut();
        let due = waiting
            .filter_map(|(id, until)| until.take_if(|at| *at <= self.clock.now).and(Some(*id)));
        self.connections.resume(due);
    }
}
