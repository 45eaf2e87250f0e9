//! Changing passwords and ACLs, through Kafka's own requests.

use super::Cluster;
use super::manage::{check, patience};
use crate::auth::scram;
use crate::cli::Failure;
use crate::runtime::random;
use crate::wire::access::{Acl, Hash};
use crate::wire::kafka::{
    AclBinding, AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest,
    DescribeAclsRequest, ScramCredentialUpsertion,
};

impl Cluster {
    /// For every mechanism. The password itself is not sent.
    pub fn set_password(&mut self, name: &str, password: &[u8]) -> Result<(), Failure> {
        let iterations = *scram::ITERATIONS.start();
        let mut secrets = Vec::new();
        for &hash in Hash::ALL {
            let salt: [u8; scram::SALT_BYTES] = random().map_err(Failure::failed)?;
            secrets.push((hash, salt, scram::salted_password(hash, password, &salt, iterations)));
        }
        let upsertions = secrets.iter().map(|(hash, salt, salted)| ScramCredentialUpsertion {
            name,
            mechanism: *hash as i8,
            iterations: iterations as i32,
            salt,
            salted_password: salted,
        });
        let request = AlterUserScramCredentialsRequest {
            deletions: vec![],
            upsertions: upsertions.collect(),
        };
        let action = format!("set the password of {name:?}");
        patience().retry(|| {
            let results = self.ask_any(&request)?.results;
            results.iter().try_for_each(|it| check(&action, it.error_code, &it.error_message))
        })
    }

    pub fn create_acls(&mut self, acls: &[Acl]) -> Result<(), Failure> {
        let request = CreateAclsRequest { creations: acls.iter().map(Acl::binding).collect() };
        patience().retry(|| {
            let results = self.ask_any(&request)?.results;
            results.iter().try_for_each(|it| check("add ACLs", it.error_code, &it.error_message))
        })
    }

    /// Gives those that there were.
    pub fn delete_acls(&mut self, request: &DeleteAclsRequest<'_>) -> Result<Vec<Acl>, Failure> {
        let mut deleted = Vec::new();
        patience().retry(|| {
            for result in self.ask_any(request)?.filter_results {
                check("remove ACLs", result.error_code, &result.error_message)?;
                for acl in result.matching_acls {
                    check("remove ACLs", acl.error_code, &acl.error_message)?;
                    deleted.extend(Acl::from_binding(&AclBinding {
                        resource_type: acl.resource_type,
                        resource_name: acl.resource_name,
                        pattern_type: acl.pattern_type,
                        principal: acl.principal,
                        host: acl.host,
                        operation: acl.operation,
                        permission_type: acl.permission_type,
                    }));
                }
            }
            Ok(())
        })?;
        Ok(deleted)
    }

    pub fn acls(&mut self, principal: Option<&str>) -> Result<Vec<Acl>, Failure> {
        let request = DescribeAclsRequest { principal, ..Default::default() };
        patience().retry(|| {
            let response = self.ask_any(&request)?;
            check("list ACLs", response.error_code, &response.error_message)?;
            let mut acls = Vec::new();
            for resource in &response.resources {
                acls.extend(resource.acls.iter().filter_map(|acl| {
                    Acl::from_binding(&AclBinding {
                        resource_type: resource.resource_type,
                        resource_name: resource.resource_name,
                        pattern_type: resource.pattern_type,
                        principal: acl.principal,
                        host: acl.host,
                        operation: acl.operation,
                        permission_type: acl.permission_type,
                    })
                }));
            }
            Ok(acls)
        })
    }
}
