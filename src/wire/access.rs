//! Users, ACLs and quotas, as the cluster's metadata holds them and as they go between nodes.

use serde::{Deserialize, Serialize};

use super::kafka::{AclBinding, DescribeAclsRequest};

/// As a resource's name, a user's or a host, it stands for all.
pub const WILDCARD: &str = "*";
pub const USER_PREFIX: &str = "User:";
/// The one resource of its kind.
pub const CLUSTER_NAME: &str = "kafka-cluster";
/// The user of a client that has not logged in.
pub const ANONYMOUS: &str = "ANONYMOUS";
/// In a filter.
pub const ANY: i8 = 1;
/// In a filter: every pattern that covers the name.
pub const MATCH: i8 = 2;

/// Enums with Kafka's numbers, and with the names that people type.
macro_rules! coded {
    ($(enum $type:ident { $($variant:ident = $code:literal $name:literal,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $type {
            $($variant = $code,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|&it| it as i8 == code)
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    )*};
}

// Tokens and two-phase commit are not served, but tools that copy ACLs may bring theirs.
coded! {
    enum ResourceKind {
        Topic = 2 "topic",
        Group = 3 "group",
        Cluster = 4 "cluster",
        TransactionalId = 5 "transactional-id",
        DelegationToken = 6 "delegation-token",
        User = 7 "user",
    }

    enum PatternKind {
        Literal = 3 "literal",
        Prefixed = 4 "prefixed",
    }

    enum Operation {
        All = 2 "all",
        Read = 3 "read",
        Write = 4 "write",
        Create = 5 "create",
        Delete = 6 "delete",
        Alter = 7 "alter",
        Describe = 8 "describe",
        ClusterAction = 9 "cluster-action",
        DescribeConfigs = 10 "describe-configs",
        AlterConfigs = 11 "alter-configs",
        IdempotentWrite = 12 "idempotent-write",
        CreateTokens = 13 "create-tokens",
        DescribeTokens = 14 "describe-tokens",
        TwoPhaseCommit = 15 "two-phase-commit",
    }

    enum Permission {
        Deny = 2 "deny",
        Allow = 3 "allow",
    }

    enum Hash {
        Sha256 = 1 "SCRAM-SHA-256",
        Sha512 = 2 "SCRAM-SHA-512",
    }
}

impl ResourceKind {
    /// Those that mean something for it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe],
            Self::DelegationToken | Self::User => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// With its prefix, such as `User:alice`.
    pub principal: String,
    pub kind: ResourceKind,
    pub name: String,
    pub pattern: PatternKind,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// `None` if a number is not one that an ACL can have.
    pub fn from_binding(binding: &AclBinding<'_>) -> Option<Self> {
        Some(Self {
            principal: binding.principal.into(),
            kind: ResourceKind::from_code(binding.resource_type)?,
            name: binding.resource_name.into(),
            pattern: PatternKind::from_code(binding.pattern_type)?,
            host: binding.host.into(),
            operation: Operation::from_code(binding.operation)?,
            permission: Permission::from_code(binding.permission_type)?,
        })
    }

    pub fn binding(&self) -> AclBinding<'_> {
        AclBinding {
            resource_type: self.kind as i8,
            resource_name: &self.name,
            pattern_type: self.pattern as i8,
            principal: &self.principal,
            host: &self.host,
            operation: self.operation as i8,
            permission_type: self.permission as i8,
        }
    }

    pub fn covers(&self, name: &str) -> bool {
        match self.pattern {
            PatternKind::Literal => self.name == name || self.name == WILDCARD,
            PatternKind::Prefixed => name.starts_with(&self.name),
        }
    }

    pub fn passes(&self, filter: &DescribeAclsRequest<'_>) -> bool {
        let is = |wanted: i8, own: i8| wanted == ANY || wanted == own;
        let is_named = |wanted: Option<&str>, own: &str| wanted.is_none_or(|it| it == own);
        let has_name = match filter.pattern_type {
            MATCH => filter.resource_name.is_none_or(|name| self.covers(name)),
            wanted => is(wanted, self.pattern as i8) && is_named(filter.resource_name, &self.name),
        };
        has_name
            && is(filter.resource_type, self.kind as i8)
            && is_named(filter.principal, &self.principal)
            && is_named(filter.host, &self.host)
            && is(filter.operation, self.operation as i8)
            && is(filter.permission_type, self.permission as i8)
    }
}

/// What SCRAM keeps of a password (RFC 5802). It is not enough to log in with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Hash,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub is_admin: bool,
    /// At most one for each hash. A user who has only a certificate has none.
    pub credentials: Vec<Credential>,
}

impl User {
    pub fn credential(&self, hash: Hash) -> Option<&Credential> {
        self.credentials.iter().find(|it| it.hash == hash)
    }
}

/// Each may be made twice without harm, since calls are repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UserEdit {
    Set(Credential),
    Unset(Hash),
    Admin(bool),
}

/// One half of a quota's entity. The more particular sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Whose {
    Named(String),
    /// Each has a quota of its own.
    Default,
    /// All share one.
    Absent,
}

/// A user and a client id.
pub type Entity = [Whose; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Direction {
    Produce,
    Fetch,
}
