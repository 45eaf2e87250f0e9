//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::BTreeMap;

use super::Broker;
use super::topics::{ADMIN_TIMEOUT, invalid_request, verdict};
use crate::auth::Resource;
use crate::wire::access::*;
use crate::wire::kafka::*;
use crate::wire::peer::{self, Done, Outcome, Refusal};

fn new_acl(binding: &AclBinding<'_>) -> Result<Acl, Refusal> {
    let flaw = match Acl::from_binding(binding) {
        None => "an ACL needs a definite kind of resource, pattern, operation and permission",
        Some(acl) if acl.name.is_empty() || acl.host.is_empty() => {
            "the resource's name or the host is empty"
        }
        Some(acl) if acl.kind == ResourceKind::Cluster && acl.name != CLUSTER_NAME => {
            "the cluster's name is kafka-cluster"
        }
        Some(acl) if !acl.principal.contains(':') => "write the principal as User:NAME",
        Some(acl)
            if [&acl.name, &acl.principal, &acl.host]
                .iter()
                .any(|it| it.len() > NAME_BYTES_MAX) =>
        {
            "a name in an ACL has at most 255 bytes; use a prefix"
        }
        Some(acl) => return Ok(acl),
    };
    invalid_request(flaw)
}

fn filter_of(request: &DescribeAclsRequest<'_>) -> Result<AclFilter, Refusal> {
    AclFilter::of(request).map_or_else(
        || {
            invalid_request(
                "the filter has an unknown kind of resource, pattern, operation or permission",
            )
        },
        Ok,
    )
}

impl Broker {
    pub(super) fn describe_acls(&mut self, to: ReplyTo, request: &DescribeAclsRequest<'_>) {
        let Some(image) = self.cluster.image() else { return };
        let (filter, mut by_resource) = (filter_of(request), BTreeMap::<_, Vec<_>>::new());
        for acl in
            image.access.all_acls().filter(|acl| filter.as_ref().is_ok_and(|it| it.passes(acl)))
        {
            let AclBinding { principal, host, operation, permission_type, .. } = acl.binding();
            let entries =
                by_resource.entry((acl.kind as i8, &*acl.name, acl.pattern as i8)).or_default();
            entries.push(AclEntry { principal, host, operation, permission_type });
        }
        let resources =
            by_resource.into_iter().map(|((resource_type, resource_name, pattern_type), acls)| {
                AclsOfResource { resource_type, resource_name, pattern_type, acls }
            });
        let (error_code, error_message) = verdict(&filter);
        let resources = resources.collect();
        self.connections.reply(
            to,
            &DescribeAclsResponse { throttle_time_ms: 0, error_code, error_message, resources },
        );
    }

    pub(super) fn create_acls(
        &mut self,
        to: ReplyTo,
        request: &CreateAclsRequest<'_>,
        body: &[u8],
    ) {
        let allowed = self.rights(to).require(Operation::Alter, Resource::Cluster);
        let item =
            |binding| allowed.clone().and_then(|()| new_acl(binding)).map(peer::Request::CreateAcl);
        let items = request.creations.iter().map(item).collect();
        self.call_controller(ApiKey::CreateAcls, to, body, items, ADMIN_TIMEOUT);
    }

    pub(super) fn answer_create_acls(&mut self, to: ReplyTo, outcomes: &[Outcome]) {
        let results = outcomes.iter().map(verdict);
        let results = results
            .map(|(error_code, error_message)| AclCreationResult { error_code, error_message });
        self.connections
            .reply(to, &CreateAclsResponse { throttle_time_ms: 0, results: results.collect() });
    }

    pub(super) fn delete_acls(
        &mut self,
        to: ReplyTo,
        request: &DeleteAclsRequest<'_>,
        body: &[u8],
    ) {
        let allowed = self.rights(to).require(Operation::Alter, Resource::Cluster);
        let item = |filter| {
            allowed.clone().and_then(|()| filter_of(filter)).map(peer::Request::DeleteAcls)
        };
        let items = request.filters.iter().map(item).collect();
        self.call_controller(ApiKey::DeleteAcls, to, body, items, ADMIN_TIMEOUT);
    }

    pub(super) fn answer_delete_acls(&mut self, to: ReplyTo, outcomes: &[Outcome]) {
        let results = outcomes.iter().map(|outcome| {
            let deleted = if let Ok(Done::Acls(acls)) = outcome { &acls[..] } else { &[] };
            let matching_acls = deleted.iter().map(Acl::binding).map(|it| DeletedAcl {
                resource_type: it.resource_type,
                resource_name: it.resource_name,
                pattern_type: it.pattern_type,
                principal: it.principal,
                host: it.host,
                operation: it.operation,
                permission_type: it.permission_type,
                ..Default::default()
            });
            let (error_code, error_message) = verdict(outcome);
            DeleteAclsFilterResult {
                error_code,
                error_message,
                matching_acls: matching_acls.collect(),
            }
        });
        self.connections.reply(
            to,
            &DeleteAclsResponse { throttle_time_ms: 0, filter_results: results.collect() },
        );
    }
}
