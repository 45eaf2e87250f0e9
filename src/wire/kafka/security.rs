//! Messages that log in, and those that manage users, ACLs and quotas.

use super::{ErrorCode, ErrorMessage, messages};

messages! {
    struct SaslHandshakeRequest<'a> {
        mechanism: &'a str,
    }

    struct SaslHandshakeResponse<'a> {
        error_code: ErrorCode,
        mechanisms: Vec<&'a str>,
    }

    struct SaslAuthenticateRequest<'a> {
        auth_bytes: &'a [u8],
    }

    struct SaslAuthenticateResponse<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        auth_bytes: &'a [u8],
        /// Within which the client must log in again. 0 for never.
        session_lifetime_ms: i64 [1..],
    }
}

// The numbers in these are those of `wire::access`.
messages! {
    struct AclBinding<'a> {
        resource_type: i8,
        resource_name: &'a str,
        pattern_type: i8,
        principal: &'a str,
        host: &'a str,
        operation: i8,
        permission_type: i8,
    }

    /// A filter, also in DeleteAcls. A null or a 1 stands for any.
    struct DescribeAclsRequest<'a> {
        resource_type: i8 = 1,
        resource_name: Option<&'a str>,
        pattern_type: i8 = 1,
        principal: Option<&'a str>,
        host: Option<&'a str>,
        operation: i8 = 1,
        permission_type: i8 = 1,
    }

    struct DescribeAclsResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        resources: Vec<AclsOfResource<'a>>,
    }

    struct AclsOfResource<'a> {
        resource_type: i8,
        resource_name: &'a str,
        pattern_type: i8,
        acls: Vec<AclEntry<'a>>,
    }

    struct AclEntry<'a> {
        principal: &'a str,
        host: &'a str,
        operation: i8,
        permission_type: i8,
    }

    struct CreateAclsRequest<'a> {
        creations: Vec<AclBinding<'a>>,
    }

    struct CreateAclsResponse<'a> {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult<'a>>,
    }

    struct AclCreationResult<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
    }

    struct DeleteAclsRequest<'a> {
        filters: Vec<DescribeAclsRequest<'a>>,
    }

    struct DeleteAclsResponse<'a> {
        throttle_time_ms: i32,
        filter_results: Vec<DeleteAclsFilterResult<'a>>,
    }

    struct DeleteAclsFilterResult<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        matching_acls: Vec<DeletedAcl<'a>>,
    }

    struct DeletedAcl<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        resource_type: i8,
        resource_name: &'a str,
        pattern_type: i8,
        principal: &'a str,
        host: &'a str,
        operation: i8,
        permission_type: i8,
    }
}

messages! {
    struct DescribeUserScramCredentialsRequest<'a> {
        /// `None` asks for all, and so does an empty list.
        users: Option<Vec<UserName<'a>>>,
    }

    struct UserName<'a> {
        name: &'a str,
    }

    struct DescribeUserScramCredentialsResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        results: Vec<DescribedUser<'a>>,
    }

    struct DescribedUser<'a> {
        user: &'a str,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        credential_infos: Vec<CredentialInfo>,
    }

    struct CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }

    struct AlterUserScramCredentialsRequest<'a> {
        deletions: Vec<ScramCredentialDeletion<'a>>,
        upsertions: Vec<ScramCredentialUpsertion<'a>>,
    }

    struct ScramCredentialDeletion<'a> {
        name: &'a str,
        mechanism: i8,
    }

    struct ScramCredentialUpsertion<'a> {
        name: &'a str,
        mechanism: i8,
        iterations: i32,
        salt: &'a [u8],
        salted_password: &'a [u8],
    }

    struct AlterUserScramCredentialsResponse<'a> {
        throttle_time_ms: i32,
        results: Vec<AlteredUser<'a>>,
    }

    struct AlteredUser<'a> {
        user: &'a str,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
    }
}

messages! {
    struct DescribeClientQuotasRequest<'a> {
        components: Vec<QuotaFilter<'a>>,
        /// Leaves out entities that have a part which no component names.
        strict: bool,
    }

    struct QuotaFilter<'a> {
        entity_type: &'a str,
        /// 0 for this name, 1 for the default, 2 for any.
        match_type: i8,
        name: Option<&'a str>,
    }

    struct DescribeClientQuotasResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        entries: Option<Vec<DescribedQuota<'a>>>,
    }

    struct DescribedQuota<'a> {
        entity: Vec<EntityPart<'a>>,
        values: Vec<QuotaValue<'a>>,
    }

    struct EntityPart<'a> {
        entity_type: &'a str,
        /// `None` for the default.
        entity_name: Option<&'a str>,
    }

    struct QuotaValue<'a> {
        key: &'a str,
        value: f64,
    }

    struct AlterClientQuotasRequest<'a> {
        entries: Vec<QuotaAlteration<'a>>,
        validate_only: bool,
    }

    struct QuotaAlteration<'a> {
        entity: Vec<EntityPart<'a>>,
        ops: Vec<QuotaOperation<'a>>,
    }

    struct QuotaOperation<'a> {
        key: &'a str,
        value: f64,
        remove: bool,
    }

    struct AlterClientQuotasResponse<'a> {
        throttle_time_ms: i32,
        entries: Vec<AlteredQuota<'a>>,
    }

    struct AlteredQuota<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        entity: Vec<EntityPart<'a>>,
    }
}
