//! Reaching a group's coordinator, and the positions that it keeps.

use std::time::Duration;

use super::{Cluster, Positions};
use crate::cli::Failure;
use crate::client::{Address, REPLY_TIMEOUT, Setback, Topic};
use crate::wire::kafka::{
    ErrorCode, FindCoordinatorRequest, OffsetCommitRequest, OffsetCommitRequestPartition,
    OffsetCommitRequestTopic, OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic,
    Request,
};

/// The broker that coordinates a group, found again whenever it is lost.
pub struct Coordinator {
    pub cluster: Cluster,
    pub(super) group: String,
    pub(super) address: Option<Address>,
}

impl Coordinator {
    pub fn new(cluster: Cluster, group: &str) -> Self {
        Self { cluster, group: group.to_owned(), address: None }
    }

    pub(super) fn call<R: Request>(
        &mut self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response<'_>, Setback> {
        // Put back only by an answer, so that any error leads to a new search.
        let address = match self.address.take() {
            Some(address) => address,
            None => self.find().inspect_err(|_| self.cluster.try_another_contact())?,
        };
        if let Err(setback) = self.cluster.connection(&address) {
            self.cluster.try_another_contact();
            return Err(setback);
        }
        let response = self.cluster.in_use(&address).call(request, timeout)?;
        self.address = Some(address);
        Ok(response)
    }

    fn find(&mut self) -> Result<Address, Setback> {
        let key = &*self.group;
        let request = FindCoordinatorRequest { key, key_type: 0, coordinator_keys: vec![key] };
        let response = self.cluster.ask_any(&request)?;
        let (code, host, port) = match response.coordinators.first() {
            Some(found) => (found.error_code, found.host, found.port),
            None => (response.error_code, response.host, response.port),
        };
        Setback::unless_ok(format_args!("use group {key:?}"), code)?;
        Ok(Address::advertised(host, port))
    }

    pub(super) fn check(&mut self, action: &str, code: ErrorCode) -> Result<(), Setback> {
        if matches!(code, ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE) {
            self.address = None;
            self.cluster.try_another_contact();
        }
        Setback::unless_ok(format_args!("{action} group {:?}", self.group), code).map_err(|it| {
            if ends_generation(code) { Setback::Passing(it.into_failure()) } else { it }
        })
    }

    /// The group's saved positions by topic: those that are asked for, or else all. Only the first
    /// waits for transactions that are about to move them.
    pub fn positions(
        &mut self,
        asked: Option<OffsetFetchRequestTopic<'_>>,
    ) -> Result<Vec<(String, Positions)>, Failure> {
        let (group_id, require_stable) = (&*self.group.clone(), asked.is_some());
        let topics = asked.map(|topic| vec![topic]);
        let group =
            OffsetFetchRequestGroup { group_id, topics: topics.clone(), ..Default::default() };
        let request = OffsetFetchRequest { group_id, topics, groups: vec![group], require_stable };
        self.cluster.patience().retry(|| {
            let response = self.call(&request, REPLY_TIMEOUT)?;
            let (mut code, topics) = match response.groups.first() {
                Some(group) => (group.error_code, &group.topics),
                None => (response.error_code, &response.topics),
            };
            let mut all = Vec::new();
            for topic in topics {
                let mut positions = Positions::new();
                for answer in &topic.partitions {
                    if answer.error_code.is_error() {
                        code = answer.error_code;
                    } else if answer.committed_offset >= 0 {
                        positions.insert(answer.partition_index, answer.committed_offset);
                    }
                }
                all.push((topic.name.to_owned(), positions));
            }
            self.check("read the position of", code).map(|()| all)
        })
    }

    /// False if the group is not in this generation. An idle group's is -1, with no member id.
    pub fn commit(
        &mut self,
        member_id: &str,
        generation: i32,
        topic: &Topic,
        positions: &Positions,
    ) -> Result<bool, Failure> {
        let partitions = positions.iter().map(|(&partition_index, &committed_offset)| {
            OffsetCommitRequestPartition { partition_index, committed_offset, ..Default::default() }
        });
        let (name, topic_id, partitions) = (&topic.name, topic.id, partitions.collect());
        let request = OffsetCommitRequest {
            group_id: &self.group.clone(),
            generation_id_or_member_epoch: generation,
            member_id,
            topics: vec![OffsetCommitRequestTopic { name, topic_id, partitions }],
            ..Default::default()
        };
        self.cluster.patience().retry(|| {
            let response = self.call(&request, REPLY_TIMEOUT)?;
            let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
            match answers.map(|answer| answer.error_code).find(|code| code.is_error()) {
                Some(code) if ends_generation(code) => Ok(false),
                code => self.check("save the position of", code.unwrap_or_default()).map(|()| true),
            }
        })
    }
}

fn ends_generation(code: ErrorCode) -> bool {
    use ErrorCode as E;
    [E::REBALANCE_IN_PROGRESS, E::ILLEGAL_GENERATION, E::UNKNOWN_MEMBER_ID, E::GROUP_ID_NOT_FOUND]
        .contains(&code)
}
