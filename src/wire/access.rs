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
/// Of a principal, a resource, a host or a client id.
pub const NAME_BYTES_MAX: usize = 255;
pub const USER_BYTES_MAX: usize = NAME_BYTES_MAX - USER_PREFIX.len();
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
}

/// `None` stands for any.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AclFilter {
    principal: Option<String>,
    kind: Option<ResourceKind>,
    name: Option<String>,
    pattern: Option<PatternKind>,
    /// Every pattern that covers `name` passes.
    by_cover: bool,
    host: Option<String>,
    operation: Option<Operation>,
    permission: Option<Permission>,
}

impl AclFilter {
    /// `None` if a number is not one that a filter can have.
    pub fn of(request: &DescribeAclsRequest<'_>) -> Option<Self> {
        fn coded<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Option<Option<T>> {
            if code == ANY { Some(None) } else { from_code(code).map(Some) }
        }
        let by_cover = request.pattern_type == MATCH;
        Some(Self {
            principal: request.principal.map(String::from),
            kind: coded(request.resource_type, ResourceKind::from_code)?,
            name: request.resource_name.map(String::from),
            pattern: coded(
                if by_cover { ANY } else { request.pattern_type },
                PatternKind::from_code,
            )?,
            by_cover,
            host: request.host.map(String::from),
            operation: coded(request.operation, Operation::from_code)?,
            permission: coded(request.permission_type, Permission::from_code)?,
        })
    }

    pub fn passes(&self, acl: &Acl) -> bool {
        fn is<T: PartialEq>(wanted: &Option<T>, own: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == own)
        }
        let is_covered = self.by_cover && self.name.as_ref().is_some_and(|name| acl.covers(name));
        (is(&self.name, &acl.name) || is_covered)
            && is(&self.pattern, &acl.pattern)
            && is(&self.kind, &acl.kind)
            && is(&self.principal, &acl.principal)
            && is(&self.host, &acl.host)
            && is(&self.operation, &acl.operation)
            && is(&self.permission, &acl.permission)
    }
}

/// What SCRAM keeps of a password (RFC 5802). It is not enough to log in with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Hash,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// A password can be guessed from the rest, so no log may have it.
impl std::fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.hash.name())
    }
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
