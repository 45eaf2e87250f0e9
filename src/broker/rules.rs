//! The right that each API needs, as in Kafka. The match has no catch-all, so that a new API does
//! not compile without a rule.

use super::Broker;
use crate::auth::Resource::{Cluster, Group, Transaction};
use crate::auth::Rights;
use crate::wire::access::Operation::{
    Delete, Describe, DescribeConfigs, IdempotentWrite, Read, Write,
};
use crate::wire::kafka::*;

/// The answer of one that is refused as a whole, with any fields that are not their defaults.
macro_rules! refused {
    ($check:expr, $response:ident $(, $field:ident: $value:expr)*) => {
        $check.err().map(|error_code| $response { error_code, $($field: $value,)* ..Default::default() })
    };
}

/// `Some` is the frame that refuses the request. Otherwise its handler takes it.
fn refusal(
    rights: &Rights,
    to: ReplyTo,
    header: &RequestHeader<'_>,
    body: &[u8],
) -> Result<Option<Vec<u8>>, Malformed> {
    fn frame(to: ReplyTo, response: Option<impl Response>) -> Option<Vec<u8>> {
        response.map(|response| to.frame(&response))
    }
    let member = |group_id| rights.check(Read, Group(group_id));
    let producer = |id| rights.check(Write, Transaction(id));
    let operator = rights.check(Describe, Cluster);
    use ApiKey as Api;
    Ok(match header.api_key {
        // These tell nothing but the brokers' versions and addresses.
        Api::ApiVersions | Api::SaslHandshake | Api::SaslAuthenticate | Api::DescribeCluster => {
            None
        }

        Api::JoinGroup => {
            let request: JoinGroupRequest<'_> = header.body(body)?;
            frame(to, refused!(member(request.group_id), JoinGroupResponse))
        }
        Api::SyncGroup => {
            let request: SyncGroupRequest<'_> = header.body(body)?;
            frame(to, refused!(member(request.group_id), SyncGroupResponse))
        }
        Api::Heartbeat => {
            let request: HeartbeatRequest<'_> = header.body(body)?;
            frame(to, refused!(member(request.group_id), HeartbeatResponse))
        }
        Api::LeaveGroup => {
            let request: LeaveGroupRequest<'_> = header.body(body)?;
            frame(to, refused!(member(request.group_id), LeaveGroupResponse))
        }
        Api::ConsumerGroupHeartbeat => {
            let request: ConsumerGroupHeartbeatRequest<'_> = header.body(body)?;
            let mut topics = request.subscribed_topic_names.iter().flatten();
            let check = member(request.group_id).and_then(|()| {
                topics
                    .try_for_each(|name| rights.check(Describe, crate::auth::Resource::Topic(name)))
            });
            frame(to, refused!(check, ConsumerGroupHeartbeatResponse))
        }
        Api::OffsetDelete => {
            let request: OffsetDeleteRequest<'_> = header.body(body)?;
            frame(to, refused!(rights.check(Delete, Group(request.group_id)), OffsetDeleteResponse))
        }

        Api::InitProducerId => {
            let check = match header.body::<InitProducerIdRequest<'_>>(body)?.transactional_id {
                Some(id) => producer(id),
                None if rights.may_write_some_topic() => Ok(()),
                None => rights.check(IdempotentWrite, Cluster),
            };
            frame(to, refused!(check, InitProducerIdResponse, producer_epoch: -1))
        }
        Api::AddOffsetsToTxn => {
            let request: AddOffsetsToTxnRequest<'_> = header.body(body)?;
            let check = producer(request.transactional_id).and(member(request.group_id));
            frame(to, refused!(check, AddOffsetsToTxnResponse))
        }
        Api::EndTxn => {
            let request: EndTxnRequest<'_> = header.body(body)?;
            frame(to, refused!(producer(request.transactional_id), EndTxnResponse))
        }

        Api::DescribeLogDirs => frame(to, refused!(operator, DescribeLogDirsResponse)),
        Api::ListPartitionReassignments => {
            let request: ListPartitionReassignmentsRequest<'_> = header.body(body)?;
            let echo = |partition_index| OngoingPartitionReassignment {
                partition_index,
                ..Default::default()
            };
            let topics = request.topics.into_iter().flatten().map(|it| OngoingTopicReassignment {
                name: it.name,
                partitions: it.partition_indexes.into_iter().map(echo).collect(),
            });
            frame(
                to,
                refused!(operator, ListPartitionReassignmentsResponse, topics: topics.collect()),
            )
        }
        Api::DescribeQuorum => frame(to, refused!(operator, DescribeQuorumResponse)),
        Api::DescribeAcls => frame(to, refused!(operator, DescribeAclsResponse)),
        Api::DescribeClientQuotas => frame(
            to,
            refused!(rights.check(DescribeConfigs, Cluster), DescribeClientQuotasResponse),
        ),

        // Their handlers judge each topic...
        Api::Produce | Api::Fetch | Api::ListOffsets | Api::OffsetForLeaderEpoch => None,
        Api::Metadata | Api::DescribeTopicPartitions | Api::DescribeProducers => None,
        Api::CreateTopics | Api::DeleteTopics | Api::CreatePartitions | Api::DeleteRecords => None,
        Api::DescribeConfigs | Api::AlterConfigs | Api::IncrementalAlterConfigs => None,
        // ...or each group or transactional id, and its topics...
        Api::FindCoordinator | Api::OffsetCommit | Api::OffsetFetch | Api::TxnOffsetCommit => None,
        Api::ListGroups | Api::DescribeGroups | Api::ConsumerGroupDescribe | Api::DeleteGroups => {
            None
        }
        Api::AddPartitionsToTxn | Api::DescribeTransactions | Api::ListTransactions => None,
        // ...or need a right on the cluster, and say so for each item.
        Api::AlterPartitionReassignments | Api::ElectLeaders | Api::WriteTxnMarkers => None,
        Api::CreateAcls | Api::DeleteAcls | Api::AlterClientQuotas | Api::Manage => None,
        Api::DescribeUserScramCredentials | Api::AlterUserScramCredentials => None,
    })
}

impl Broker {
    /// Whether the request has been answered with a refusal. An error closes the connection.
    pub(super) fn refuses(
        &mut self,
        to: ReplyTo,
        header: &RequestHeader<'_>,
        body: &[u8],
    ) -> Result<bool, BadRequest> {
        use ApiKey::{ApiVersions, SaslAuthenticate, SaslHandshake};
        if matches!(header.api_key, ApiVersions | SaslHandshake | SaslAuthenticate) {
            return Ok(false);
        }
        self.check_session(to)?;
        let rights = self.rights(to);
        let frame = if rights.is_admin() { None } else { refusal(&rights, to, header, body)? };
        Ok(frame.map(|frame| self.connections.reply_frame(to, frame)).is_some())
    }
}
