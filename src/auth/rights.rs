//! What a client may do, by the rules of Kafka's standard authorizer: a denial beats everything
//! else, and what no ACL allows is denied.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use crate::cluster::Access;
use crate::wire::access::{Acl, CLUSTER_NAME, Operation, Permission, ResourceKind, WILDCARD};
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{Interface, Refusal};

const EVERYONE: &str = "User:*";

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Transaction(&'a str),
    Cluster,
}

/// For one request, since it holds on to the ACLs of its moment.
#[derive(Clone)]
pub struct Rights(Option<Limited>);

#[derive(Clone)]
struct Limited {
    principal: Arc<str>,
    host: IpAddr,
    access: Arc<Access>,
}

impl<'a> Resource<'a> {
    fn parts(self) -> (ResourceKind, &'a str, ErrorCode) {
        match self {
            Self::Topic(name) => (ResourceKind::Topic, name, ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            Self::Group(id) => (ResourceKind::Group, id, ErrorCode::GROUP_AUTHORIZATION_FAILED),
            Self::Transaction(id) => (
                ResourceKind::TransactionalId,
                id,
                ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            ),
            Self::Cluster => {
                (ResourceKind::Cluster, CLUSTER_NAME, ErrorCode::CLUSTER_AUTHORIZATION_FAILED)
            }
        }
    }
}

fn is_about(acl: &Acl, asked: Operation) -> bool {
    use Operation::*;
    let is_implied = matches!(
        (acl.operation, asked),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    );
    [asked, All].contains(&acl.operation) || is_implied && acl.permission == Permission::Allow
}

/// `host` is the wildcard, an address, or a network such as `192.0.2.0/24`.
fn is_at(host: &str, client: IpAddr) -> bool {
    let (address, bits) = host.split_once('/').unzip();
    host == WILDCARD
        || address.unwrap_or(host).parse().is_ok_and(|address| match bits.map(str::parse) {
            Some(Ok(prefix_bits)) => Interface { address, prefix_bits }.is_on_network_of(client),
            Some(Err(_)) => false,
            None => address == client,
        })
}

impl Limited {
    fn acls(&self, kind: ResourceKind, operation: Operation) -> impl Iterator<Item = &Acl> {
        let own = [&*self.principal, EVERYONE].map(|it| self.access.acls.get(it));
        let of_kind = own.into_iter().flatten().flatten().filter(move |acl| acl.kind == kind);
        of_kind.filter(move |acl| is_about(acl, operation) && is_at(&acl.host, self.host))
    }
}

impl Rights {
    /// An administrator's.
    pub const ALL: Self = Self(None);

    pub fn by_acls(principal: Arc<str>, host: IpAddr, access: Arc<Access>) -> Self {
        Self(Some(Limited { principal, host, access }))
    }

    pub fn none() -> Self {
        Self::by_acls("".into(), Ipv4Addr::UNSPECIFIED.into(), Arc::default())
    }

    pub fn is_admin(&self) -> bool {
        self.0.is_none()
    }

    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let ((kind, name, _), Some(limited)) = (resource.parts(), &self.0) else { return true };
        let covering = limited.acls(kind, operation).filter(|acl| acl.covers(name));
        covering.map(|acl| acl.permission).min() == Some(Permission::Allow)
    }

    pub fn sees_topic(&self, name: &str) -> bool {
        self.allows(Operation::Describe, Resource::Topic(name))
    }

    pub fn may_create_topic(&self, name: &str) -> bool {
        [Resource::Cluster, Resource::Topic(name)]
            .iter()
            .any(|&it| self.allows(Operation::Create, it))
    }

    pub fn may_write_some_topic(&self) -> bool {
        self.0.as_ref().is_none_or(|limited| {
            let mut acls = limited.acls(ResourceKind::Topic, Operation::Write);
            acls.any(|acl| self.allows(Operation::Write, Resource::Topic(&acl.name)))
        })
    }

    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ErrorCode> {
        if self.allows(operation, resource) { Ok(()) } else { Err(resource.parts().2) }
    }

    /// The same, for answers that have room for a reason.
    pub fn require(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Refusal> {
        self.check(operation, resource).map_err(|code| {
            let (operation, kind) = (operation.name(), resource.parts().0.name());
            Refusal::new(code, format!("no ACL allows this user {operation} on the {kind}"))
        })
    }

    /// Those that are allowed, as bits numbered by Kafka's codes.
    pub fn operations(&self, resource: Resource<'_>) -> i32 {
        let allowed =
            resource.parts().0.operations().iter().filter(|&&it| self.allows(it, resource));
        allowed.fold(0, |bits, &operation| bits | 1 << operation as i8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_an_address_or_a_network() {
        let client = "192.0.2.7".parse().unwrap();
        assert!(["*", "192.0.2.7", "192.0.2.0/29"].iter().all(|host| is_at(host, client)));
        let others = ["", "192.0.2.70", "192.0.2.0/30", "192.0.2.7/", "192.0.2.7/33", "::/0"];
        assert!(!others.iter().any(|host| is_at(host, client)));
    }
}
