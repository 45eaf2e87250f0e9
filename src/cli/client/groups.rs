//! Listing, describing and deleting consumer groups of either protocol.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Cluster, Coordinator};
use crate::cli::Failure;
use crate::client::{REPLY_TIMEOUT, Setback};
use crate::wire::kafka::{
    CONSUMER_PROTOCOL_TYPE, ConsumerAssignment, ConsumerGroupDescribeRequest, DeleteGroupsRequest,
    DescribeGroupsRequest, ErrorCode, ListGroupsRequest, read_versioned,
};

pub struct Group {
    pub state: String,
    pub members: Vec<Reader>,
}

#[derive(Serialize)]
pub struct Reader {
    pub id: String,
    pub client_id: String,
    pub host: String,
    #[serde(skip)]
    pub partitions: Vec<(String, Vec<i32>)>,
}

impl Reader {
    fn new([id, client_id, host]: [&str; 3], partitions: Vec<(String, Vec<i32>)>) -> Self {
        let host = host.trim_start_matches('/').to_owned();
        Self { id: id.to_owned(), client_id: client_id.to_owned(), host, partitions }
    }
}

impl Cluster {
    /// Each broker knows its own. The second value says why some may be missing.
    pub fn group_names(&mut self) -> Result<(BTreeSet<String>, Option<Failure>), Failure> {
        self.meet_the_rest()?;
        let (mut names, mut failure) = (BTreeSet::new(), None);
        for address in self.addresses() {
            let outcome = self.connection(&address).and_then(|connection| {
                let response = connection.call(&ListGroupsRequest::default(), REPLY_TIMEOUT)?;
                names.extend(response.groups.iter().map(|it| it.group_id.to_owned()));
                Setback::unless_ok("list groups", response.error_code)
            });
            failure = failure.or(outcome.err().map(Setback::into_failure));
        }
        Ok((names, failure))
    }
}

impl Coordinator {
    pub fn turn_to(&mut self, group: &str) {
        (self.group, self.address) = (group.to_owned(), None);
    }

    /// `None` if there is no such group.
    pub fn describe(&mut self) -> Result<Option<Group>, Failure> {
        self.cluster.patience().retry(|| match self.describe_classic()? {
            None => self.describe_newer(),
            found => Ok(found),
        })
    }

    fn describe_classic(&mut self) -> Result<Option<Group>, Setback> {
        let name = self.group.clone();
        let request = DescribeGroupsRequest { groups: vec![&name], ..Default::default() };
        let found = self.call(&request, REPLY_TIMEOUT)?.groups.pop().unwrap_or_default();
        let members = found.members.iter().map(|it| {
            let assignment = read_versioned::<ConsumerAssignment<'_>>(it.member_assignment).ok();
            let topics = assignment.filter(|_| found.protocol_type == CONSUMER_PROTOCOL_TYPE);
            let topics = topics.unwrap_or_default().assigned_partitions.into_iter();
            let partitions = topics.map(|it| (it.topic.to_owned(), it.partitions)).collect();
            Reader::new([it.member_id, it.client_id, it.client_host], partitions)
        });
        let group = Group { state: found.group_state.to_owned(), members: members.collect() };
        let code = found.error_code;
        self.unless_missing(code, group)
    }

    fn describe_newer(&mut self) -> Result<Option<Group>, Setback> {
        let name = self.group.clone();
        let request = ConsumerGroupDescribeRequest { group_ids: vec![&name], ..Default::default() };
        let found = match self.call(&request, REPLY_TIMEOUT) {
            // A Kafka before 4.0 has no such groups.
            Err(Setback::Final(_)) => return Ok(None),
            response => response?.groups.pop().unwrap_or_default(),
        };
        let members = found.members.into_iter().map(|it| {
            let topics = it.assignment.topic_partitions.into_iter();
            let partitions = topics.map(|it| (it.topic_name.to_owned(), it.partitions)).collect();
            Reader::new([it.member_id, it.client_id, it.client_host], partitions)
        });
        let group = Group { state: found.group_state.to_owned(), members: members.collect() };
        let code = found.error_code;
        self.unless_missing(code, group)
    }

    fn unless_missing(&mut self, code: ErrorCode, group: Group) -> Result<Option<Group>, Setback> {
        if code == ErrorCode::GROUP_ID_NOT_FOUND || group.state == "Dead" {
            return Ok(None);
        }
        self.check("describe", code).map(|()| Some(group))
    }

    pub fn delete(&mut self) -> Result<(), Failure> {
        let name = self.group.clone();
        let request = DeleteGroupsRequest { groups_names: vec![&name] };
        self.cluster.patience().retry(|| {
            match self.call(&request, REPLY_TIMEOUT)?.results.pop().unwrap_or_default().error_code {
                // The caller has seen it, so an earlier try has worked.
                ErrorCode::GROUP_ID_NOT_FOUND => Ok(()),
                code => self.check("delete", code),
            }
        })
    }
}
