//! Logins, users, ACLs and quotas, for seeds.

use pipit::auth::scram::{self, Attempt};
use pipit::wire::access::{Hash, Operation, PatternKind, Permission, ResourceKind};
use pipit::wire::kafka::*;

use super::clients::Client;
use super::node::{ADMIN, PASSWORD};
use super::session::CLIENT;

/// Clients whose listeners ask for a login, and judge anonymous ones by ACLs.
const STRANGER: u8 = 1;
pub const GUEST: u8 = 2;
const USER: &str = "sensor";

impl Client<'_> {
    fn greet(&mut self, mechanism: &str) {
        self.stage.session().step(CLIENT, &[STRANGER]);
        self.ask(&ApiVersionsRequest::default());
        assert_eq!(self.ask(&SaslHandshakeRequest { mechanism }).error_code, ErrorCode::NONE);
    }

    fn send_token(&mut self, auth_bytes: &[u8]) -> &'static [u8] {
        match self.version(ApiKey::SaslHandshake) {
            0 => self.send(auth_bytes),
            _ => self.ask(&SaslAuthenticateRequest { auth_bytes }).auth_bytes,
        }
    }

    pub fn log_in_as_admin(&mut self) {
        self.greet("PLAIN");
        self.send_token(&[b"", ADMIN.as_bytes(), PASSWORD].join(&0));
    }

    pub fn log_in_as_user(&mut self) {
        self.greet(Hash::Sha256.name());
        let (attempt, opening) = Attempt::new(Hash::Sha256, USER, b"random");
        let (proof, verifier) = attempt.prove(self.send_token(&opening), PASSWORD).unwrap();
        assert_eq!(self.send_token(&proof), verifier);
    }

    /// Everyone may use some of the topics, groups and transactional ids.
    pub fn admit_user(&mut self) {
        let (salt, iterations) = (b"salt", *scram::ITERATIONS.start());
        let salted_password = &scram::salted_password(Hash::Sha256, PASSWORD, salt, iterations);
        let iterations = iterations as i32;
        let user = ScramCredentialUpsertion {
            name: USER,
            mechanism: 1,
            iterations,
            salt,
            salted_password,
        };
        self.ask(&AlterUserScramCredentialsRequest {
            deletions: Vec::new(),
            upsertions: vec![user],
        });
        let allowed = [
            (ResourceKind::Topic, "read"),
            (ResourceKind::Group, "h"),
            (ResourceKind::TransactionalId, "c"),
        ];
        let creations = allowed.map(|(kind, resource_name)| AclBinding {
            resource_type: kind as i8,
            resource_name,
            pattern_type: PatternKind::Prefixed as i8,
            principal: "User:*",
            host: "*",
            operation: Operation::All as i8,
            permission_type: Permission::Allow as i8,
        });
        self.ask(&CreateAclsRequest { creations: creations.into() });
        self.set_quota("user", Some(USER));
    }

    fn set_quota(&mut self, entity_type: &str, entity_name: Option<&str>) {
        let ops = ["producer_byte_rate", "consumer_byte_rate"].map(|key| QuotaOperation {
            key,
            value: 100.0,
            remove: false,
        });
        let entries = vec![QuotaAlteration {
            entity: vec![EntityPart { entity_type, entity_name }],
            ops: ops.into(),
        }];
        self.ask(&AlterClientQuotasRequest { entries, validate_only: false });
    }

    pub fn alter_access(&mut self) {
        self.set_quota("client-id", None);
        let components = vec![QuotaFilter { entity_type: "user", match_type: 0, name: Some(USER) }];
        self.ask(&DescribeClientQuotasRequest { components, strict: false });
        self.ask(&DescribeAclsRequest::default());
        let filter = DescribeAclsRequest { resource_name: Some("read"), ..Default::default() };
        self.ask(&DeleteAclsRequest { filters: vec![filter] });
        self.ask(&DescribeUserScramCredentialsRequest::default());
        let deletions = vec![ScramCredentialDeletion { name: USER, mechanism: 1 }];
        self.ask(&AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() });
        for question in [
            r#"{"SetAdmin":{"user":"chief","is_admin":true}}"#,
            r#""Users""#,
            r#"{"DeleteUser":{"user":"chief"}}"#,
        ] {
            self.ask(&ManageRequest { question: question.as_bytes() });
        }
    }

    pub fn change_secret(&mut self) {
        let question = format!(r#"{{"ChangeSecret":{{"key":{:?},"only_asking":false}}}}"#, [1; 32]);
        self.ask(&ManageRequest { question: question.as_bytes() });
    }
}
