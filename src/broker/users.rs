//! Describe- and AlterUserScramCredentials, and the broker's side of `pipit user`.

use std::collections::BTreeMap;

use super::Broker;
use super::topics::{ADMIN_TIMEOUT, verdict};
use crate::auth::{Resource, scram};
use crate::wire::access::{ANONYMOUS, Hash, Operation, USER_BYTES_MAX, User, UserEdit, WILDCARD};
use crate::wire::kafka::*;
use crate::wire::manage::UserStatus;
use crate::wire::peer::{self, Outcome, Refusal};

const SALT_BYTES_MAX: usize = 256;

/// Each deletion with its mechanism, and each upsertion, by user.
type Alterations<'r, 'a> = BTreeMap<&'a str, Vec<Result<&'r ScramCredentialUpsertion<'a>, i8>>>;

fn unacceptable<T>(message: &str) -> Result<T, Refusal> {
    Err(Refusal::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, message))
}

fn hash_of(mechanism: i8) -> Result<Hash, Refusal> {
    let message = "the mechanisms are SCRAM-SHA-256 and SCRAM-SHA-512";
    Hash::from_code(mechanism)
        .ok_or_else(|| Refusal::new(ErrorCode::UNSUPPORTED_SASL_MECHANISM, message))
}

fn upsertion(given: &ScramCredentialUpsertion<'_>) -> Result<UserEdit, Refusal> {
    let (hash, iterations) = (hash_of(given.mechanism)?, given.iterations.max(0) as u32);
    if !scram::ITERATIONS.contains(&iterations) {
        unacceptable("give from 4096 to 16384 iterations")
    } else if given.salt.len() > SALT_BYTES_MAX {
        unacceptable("the salt is longer than 256 bytes")
    } else {
        Ok(UserEdit::Set(scram::credential(hash, given.salted_password, given.salt, iterations)))
    }
}

fn by_user<'r, 'a>(request: &'r AlterUserScramCredentialsRequest<'a>) -> Alterations<'r, 'a> {
    let deletions = request.deletions.iter().map(|it| (it.name, Err(it.mechanism)));
    let mut all = Alterations::new();
    for (name, alteration) in deletions.chain(request.upsertions.iter().map(|it| (it.name, Ok(it))))
    {
        all.entry(name).or_default().push(alteration);
    }
    all
}

impl Broker {
    fn user(&self, name: &str) -> Option<&User> {
        self.users()?.get(name).filter(|user| **user != User::default())
    }

    pub(super) fn list_users(&self) -> Vec<UserStatus> {
        let all = self.users().into_iter().flat_map(|users| users.all().map(move |it| (users, it)));
        all.map(|(users, (name, user))| UserStatus {
            name: name.into(),
            admin: user.is_admin,
            mechanisms: user.credentials.iter().map(|it| it.hash.name().into()).collect(),
            from_settings: users.of_settings().is_some_and(|(admin, _)| admin == name),
        })
        .collect()
    }

    pub(super) fn edit_user(
        &self,
        to: ReplyTo,
        name: &str,
        edits: Vec<UserEdit>,
    ) -> Result<peer::Request, Refusal> {
        if !(1..=USER_BYTES_MAX).contains(&name.len()) {
            return unacceptable("a user's name has from 1 to 250 bytes");
        }
        if [ANONYMOUS, WILDCARD].contains(&name) {
            return unacceptable("in ACLs that name stands for other clients; choose another");
        }
        let makes_admin = edits.iter().any(|edit| matches!(edit, UserEdit::Admin(true)));
        if (makes_admin || self.user(name).is_some_and(|it| it.is_admin))
            && !self.rights(to).is_admin()
        {
            let message = "only an administrator may make or change an administrator";
            return Err(Refusal::new(ErrorCode::CLUSTER_AUTHORIZATION_FAILED, message));
        }
        let admin = self.settings.auth.admin.as_ref().filter(|(admin, _)| admin == name);
        let mut initial = admin.map(|(_, user)| user.clone()).unwrap_or_default();
        // A new password for one mechanism must not leave the settings' for the other.
        initial.credentials.retain(|_| !edits.iter().any(|edit| matches!(edit, UserEdit::Set(_))));
        Ok(peer::Request::EditUser { name: name.into(), initial, edits })
    }

    pub(super) fn delete_user(&self, to: ReplyTo, name: &str) -> Result<peer::Request, Refusal> {
        let missing = || {
            Refusal::new(
                ErrorCode::RESOURCE_NOT_FOUND,
                "there is no such user; `pipit user list` shows them",
            )
        };
        self.user(name).ok_or_else(missing)?;
        let credentials = Hash::ALL.iter().map(|&hash| UserEdit::Unset(hash));
        self.edit_user(to, name, credentials.chain([UserEdit::Admin(false)]).collect())
    }

    pub(super) fn describe_credentials(
        &mut self,
        to: ReplyTo,
        request: &DescribeUserScramCredentialsRequest<'_>,
    ) {
        let Some(users) = self.users() else { return };
        let allowed = self.rights(to).require(Operation::Describe, Resource::Cluster);
        let (error_code, error_message) = verdict(&allowed);
        let (mut counts, mut results) = (BTreeMap::<&str, usize>::new(), Vec::new());
        let asked = request.users.as_deref().unwrap_or_default();
        if allowed.is_err() {
            results.resize(asked.len(), DescribedUser { error_code, ..Default::default() });
        } else if asked.is_empty() {
            counts.extend(
                users.all().filter(|(_, it)| !it.credentials.is_empty()).map(|(name, _)| (name, 1)),
            );
        } else {
            asked.iter().for_each(|user| *counts.entry(user.name).or_default() += 1);
        }
        results.extend(counts.into_iter().map(|(user, count)| {
            let credentials = users.get(user).into_iter().flat_map(|it| &it.credentials);
            let infos = credentials.map(|it| CredentialInfo {
                mechanism: it.hash as i8,
                iterations: it.iterations as i32,
            });
            let credential_infos: Vec<_> = infos.collect();
            let (error_code, message) = match count {
                2.. => (ErrorCode::DUPLICATE_RESOURCE, "the request names this user twice"),
                _ if credential_infos.is_empty() => {
                    (ErrorCode::RESOURCE_NOT_FOUND, "this user has no password")
                }
                _ => return DescribedUser { user, credential_infos, ..Default::default() },
            };
            DescribedUser {
                user,
                error_code,
                error_message: Some(message.into()),
                ..Default::default()
            }
        }));
        let response = DescribeUserScramCredentialsResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            results,
        };
        self.connections.reply_frame(to, to.frame(&response));
    }

    pub(super) fn alter_credentials(
        &mut self,
        to: ReplyTo,
        request: &AlterUserScramCredentialsRequest<'_>,
        body: &[u8],
    ) {
        let allowed = self.rights(to).require(Operation::Alter, Resource::Cluster);
        let items = by_user(request).into_iter().map(|(name, alterations)| {
            allowed.clone()?;
            let twice = || Refusal::new(ErrorCode::DUPLICATE_RESOURCE, "the request changes this user twice");
            let edit = |alteration: &Result<&ScramCredentialUpsertion<'_>, i8>| match *alteration {
                Ok(given) => upsertion(given),
                Err(mechanism) => hash_of(mechanism).map(UserEdit::Unset),
            };
            let edits = alterations.iter().map(edit).collect::<Result<Vec<_>, _>>()?;
            let request = self.edit_user(to, name, edits.clone())?;
            match &edits[..] {
                [UserEdit::Set(a), UserEdit::Set(b)] if a.hash != b.hash => {}
                [UserEdit::Unset(a), UserEdit::Unset(b)] if a != b => {}
                [_] => {}
                _ => return Err(twice()),
            }
            let is_missing = |edit: &UserEdit| {
                matches!(edit, UserEdit::Unset(hash) if self.user(name).and_then(|it| it.credential(*hash)).is_none())
            };
            if edits.iter().any(is_missing) {
                return Err(Refusal::new(ErrorCode::RESOURCE_NOT_FOUND, "the user has no such credential"));
            }
            Ok(request)
        });
        self.call_controller(
            ApiKey::AlterUserScramCredentials,
            to,
            body,
            items.collect(),
            ADMIN_TIMEOUT,
        );
    }

    pub(super) fn answer_alter_credentials(
        &mut self,
        to: ReplyTo,
        request: &AlterUserScramCredentialsRequest<'_>,
        outcomes: &[Outcome],
    ) {
        let results = by_user(request).into_keys().zip(outcomes.iter().map(verdict));
        let results = results.map(|(user, (error_code, error_message))| AlteredUser {
            user,
            error_code,
            error_message,
        });
        let response =
            AlterUserScramCredentialsResponse { throttle_time_ms: 0, results: results.collect() };
        self.connections.reply(to, &response);
    }
}
